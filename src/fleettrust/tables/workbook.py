"""xlsx workbooks. Cells are read with their number format, which alone tells 45% from 0.45."""

import re
import warnings
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import chain, islice
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

import openpyxl
import polars as pl

from fleettrust.errors import InvalidInput
from fleettrust.tables.columns import HEADER_WITHIN, SURE_HEADER, Wanted, fold, header_index
from fleettrust.tables.grid import BATCH_ROWS, JOINT, LINE, ROW, Grid, pick_cells
from fleettrust.tables.source import quoted

MAX_UNPACKED = 1 << 30
MAX_ROWS = 1 << 20  # Excel's own
# openpyxl has no error of its own for a damaged file.
_DAMAGE = (
    *(BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(AttributeError, LookupError, OverflowError, SyntaxError, TypeError, ValueError),
)


def read_workbook(file: IO[bytes], name: str, wanted: Wanted, sheet: str | None) -> Grid:
    with _reading(name):
        unpacked = sum(part.file_size for part in ZipFile(file).infolist())
        if unpacked > MAX_UNPACKED:
            raise InvalidInput(f"{name} unpacks to over {MAX_UNPACKED >> 30} GiB", "Save the sheet as CSV")
        sheets = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False).worksheets
        readers = {each.title: _rows(each) for each in _candidates(sheets, name, sheet)}
        heads = {title: list(islice(rows, HEADER_WITHIN)) for title, rows in readers.items()}
    counts = {title: [wanted.count_in(row) for row in head] for title, head in heads.items()}
    title = _only_table(counts, name)
    where, head, index = f"{name}, sheet {quoted(title)}", heads[title], header_index(counts[title])
    if index is not None:
        headers, above = [cell.strip() for cell in head[index]], index + 1
    elif wanted.bare:
        headers, above = [wanted.bare], 0
    else:
        raise wanted.not_found(where, wanted.spellings, head)
    rows = enumerate(chain(head[above:], readers[title]), above + 1)
    return Grid(where, headers, partial(_batches, rows, name))


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of parts that we don't read
            yield
    except InvalidInput:
        raise
    except _DAMAGE as error:
        raise InvalidInput(
            f"{name} is damaged, or is not an xlsx workbook", "Save it again as xlsx or CSV"
        ) from error


def _candidates(sheets: list[Any], name: str, chosen: str | None) -> list[Any]:
    if chosen is None:
        found = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    else:
        found = [sheet for sheet in sheets if fold(sheet.title) == fold(chosen)]
    if not found:
        which = "visible sheet" if chosen is None else f"sheet {quoted(chosen)}"
        titles = ", ".join(quoted(sheet.title) for sheet in sheets)
        raise InvalidInput(f"{name} has no {which}", f"Its sheets are: {titles}")
    return found


def _only_table(counts: Mapping[str, list[int]], name: str) -> str:
    """The one sheet with a header. A sheet of notes may well name a single column."""
    best = {title: min(SURE_HEADER, max(found, default=0)) for title, found in counts.items()}
    enough = max(best.values())
    titles = [title for title, count in best.items() if count == enough]
    if enough and len(titles) > 1:
        raise InvalidInput(
            f"{name} has a table on each of the sheets {', '.join(map(quoted, titles))}",
            "Save the one you mean in a file of its own or, for a file to score, choose it with --sheet",
        )
    return titles[0]


def _rows(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # some writers state too small a size, which would cut rows off
    for number, row in enumerate(sheet.iter_rows()):
        if number == MAX_ROWS:
            raise ValueError("more rows than a sheet can hold")
        yield [_shown(cell) for cell in row]


def _shown(cell: Any) -> str:
    value = cell.value
    if type(value) not in (int, float):
        return "" if value is None else str(value)
    factor, digits, suffix = _style(cell.number_format)
    return format(value * factor, "d" if type(value) is int else ".15g").zfill(digits) + suffix


@lru_cache(maxsize=256)
def _style(number_format: str) -> tuple[int, int, str]:
    """What a format does to a number's meaning: a factor, leading zeros and a per cent sign."""
    if "%" in re.sub(r'"[^"]*"|[\\_*].', "", number_format):
        return 100, 0, "%"
    literal = "%" if "%" in re.sub(r"[_*].", "", number_format) else ""
    return 1, len(number_format) if set(number_format) == {"0"} else 0, literal


def _batches(
    rows: Iterator[tuple[int, list[str]]], name: str, positions: Mapping[str, int]
) -> Iterator[pl.DataFrame]:
    filled = ((number, JOINT.join(cells)) for number, cells in rows if "".join(cells).strip())
    while True:
        with _reading(name):
            batch = list(islice(filled, BATCH_ROWS))
        if not batch:
            return
        frame = pl.DataFrame(batch, {ROW: pl.UInt32, "cells": pl.String}, orient="row")
        frame = frame.with_columns(pl.col("cells").str.split(JOINT), pl.col(ROW).alias(LINE))
        yield pick_cells(frame, positions, pl.lit(None))

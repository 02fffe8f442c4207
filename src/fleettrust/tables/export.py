"""Writing rows for other programs. A spreadsheet must never run a user's text as a formula."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import polars as pl

# Also after a semicolon, a tab or a line break: some locales and import settings start a new cell there.
_FORMULA = r'(^|[;\t\r\n])((?:[^\S\t\r\n]|")*[=+@\-\uff1d\uff0b\uff20\uff0d])'
_ROWS_AT_ONCE = 1000


def inert(text: pl.Series) -> pl.Series:
    # Searching is several times quicker than replacing, and seldom finds anything.
    return text.str.replace_all(_FORMULA, "${1}'${2}") if text.str.contains(_FORMULA).any() else text


def csv_stream(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[bytes]:
    """UTF-8 CSV in pieces, for a file or an HTTP response. Numbers stay numbers, and None is empty."""
    safe = ([_inert_cell(cell) for cell in row] for row in chain([headers], rows))
    while piece := list(islice(safe, _ROWS_AT_ONCE)):
        text = io.StringIO()
        csv.writer(text).writerows(piece)
        yield text.getvalue().encode(errors="replace")


def _inert_cell(cell: object) -> object:
    if cell is None or isinstance(cell, int | float):
        return cell
    text = re.sub(_FORMULA, r"\1'\2", str(cell))
    return f"'{text}" if text.startswith(("\t", "\r")) else text

"""JSON Lines, or one JSON array of objects."""

import json
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import IO, Any

import msgspec
import polars as pl

from fleettrust.errors import InvalidInput
from fleettrust.tables.grid import BATCH_ROWS, FAULT, LINE, ROW, Grid
from fleettrust.tables.source import read_block

MAX_DOCUMENT = 1 << 28  # characters, for JSON that must be read whole
MAX_KEYS = 10_000

_Objects = Iterator[tuple[list[int], list[dict[str, Any]]]]  # batches, with each object's row number
_decode = msgspec.json.Decoder(dict[str, Any]).decode


def read_document(text: IO[str], name: str) -> Any:
    """A file that is one JSON value."""
    content = text.read(MAX_DOCUMENT)
    if text.read(1):
        raise InvalidInput(
            f"{name} is one JSON value of over {MAX_DOCUMENT >> 20} MiB", "Split it, or use JSON Lines"
        )
    return _parse(content, name, 1)


def read_json_rows(text: IO[str], name: str, is_array: bool) -> Grid:
    if is_array:
        objects = partial(_array_objects, read_document(text, name), name)
    else:
        objects = partial(_line_objects, text, name)
    # A key may first appear on the last line, and an absent column is not read like an empty one.
    keys: dict[str, Any] = {}
    for _, batch in objects():
        for item in batch:
            keys.update(item)
        if len(keys) > MAX_KEYS:
            raise InvalidInput(f"{name} has over {MAX_KEYS:,} different keys", "Give one object to a row")
    headers = list(keys)
    return Grid(name, [key.strip() for key in headers], partial(_batches, objects, headers))


def _parse(content: str, name: str, first_line: int) -> Any:
    try:
        value = json.loads(content)
        json.dumps(value, ensure_ascii=False).encode()  # half a surrogate pair is not text
    except json.JSONDecodeError as error:
        raise InvalidInput(
            f"{name}, line {first_line + error.lineno - 1}: not valid JSON ({error.msg})",
            "Check that the file is whole, and that JSON Lines has one object on each line",
        ) from error
    except (RecursionError, ValueError) as error:
        raise InvalidInput(
            f"{name}, from line {first_line}: the JSON is nested too deeply, or holds an unreadable value",
            "Export the file again",
        ) from error
    return value


def _as_object(value: Any, name: str, row: int) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InvalidInput(f"{name}, row {row}: not a JSON object", 'Write each row like {"cpu": 0.4}')
    return value


def _array_objects(items: list[Any], name: str) -> _Objects:
    for start in range(0, len(items), BATCH_ROWS):
        rows = list(range(start + 1, min(start + BATCH_ROWS, len(items)) + 1))
        yield rows, [_as_object(items[row - 1], name, row) for row in rows]


def _line_objects(text: IO[str], name: str) -> _Objects:
    text.seek(0)
    row = 0
    while block := read_block(text, name):
        rows, objects = [], []
        for line in block.removesuffix("\n").split("\n"):
            row += 1
            try:
                objects.append(_decode(line))
            except (msgspec.DecodeError, RecursionError):
                if not line.strip():
                    continue
                # The slower parser takes the NaN that Python writes, and says where a fault is.
                objects.append(_as_object(_parse(line, name, row), name, row))
            rows.append(row)
        yield rows, objects


def _batches(
    objects: Callable[[], _Objects], keys: list[str], positions: Mapping[str, int]
) -> Iterator[pl.DataFrame]:
    for rows, batch in objects():
        columns = {name: _cells([item.get(keys[at]) for item in batch]) for name, at in positions.items()}
        frame = pl.DataFrame({ROW: pl.Series(rows, dtype=pl.UInt32), **columns})
        yield frame.with_columns(pl.col(ROW).alias(LINE), pl.lit(None, pl.String).alias(FAULT))


def _cells(values: list[Any]) -> pl.Series:
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {float}:
        return pl.Series(values, dtype=pl.Float64).cast(pl.String)
    if kinds - {str}:
        values = [None if value is None else str(value) for value in values]
    return pl.Series(values, dtype=pl.String)

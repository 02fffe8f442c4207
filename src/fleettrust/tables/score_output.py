"""Scored batches as a table, CSV or JSON, delivered whole or not at all."""

import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO
from uuid import uuid4

import polars as pl

from fleettrust.errors import InvalidInput
from fleettrust.tables.export import inert

_USERS_TEXT = pl.col("^(device|profile)$")
_FIGURES = ("score", "low", "high")
_TWO_PLACES = pl.col(_FIGURES).cast(pl.Decimal(5, 2))
_WIDEST = 64  # a longer cell pushes its own line out, not every line


def write_csv(batches: Iterable[pl.DataFrame], file: IO[bytes]) -> None:
    for index, batch in enumerate(batches):
        safe = batch.with_columns(_TWO_PLACES, *map(inert, batch.select(_USERS_TEXT)))
        file.write(safe.write_csv(include_header=index == 0).encode())


def write_json(batches: Iterable[pl.DataFrame], file: IO[bytes]) -> None:
    """An array with one object to a line."""
    file.write(b"[")
    for index, batch in enumerate(batches):
        if "device" not in batch:
            batch = batch.select(pl.lit(None, pl.String).alias("device"), pl.all())
        lines = batch.with_columns(pl.col("missing").str.split(" ").fill_null([])).write_ndjson()
        file.write((",\n" if index else "\n").encode() + lines.rstrip("\n").replace("\n", ",\n").encode())
    file.write(b"\n]\n")


def write_table(batches: Iterable[pl.DataFrame], file: IO[bytes]) -> None:
    """Aligned columns, as wide as the first batch needs."""
    widths: dict[str, int] = {}
    for batch in batches:
        text = batch.with_columns(_TWO_PLACES).cast(pl.String).fill_null("")
        text = text.with_columns(_USERS_TEXT.str.replace_all(r"[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]", "\ufffd"))
        if not widths:
            text = pl.concat([pl.DataFrame({name: [name] for name in text.columns}), text])
            widths = text.select(pl.all().str.len_chars().max().clip(0, _WIDEST)).row(0, named=True)
        cells = (
            pl.col(name).str.pad_start(width) if name in _FIGURES else pl.col(name).str.pad_end(width)
            for name, width in widths.items()
        )
        lines = text.select(pl.concat_str(cells, separator="  ").str.strip_chars_end().str.join("\n"))
        file.write(f"{lines.item()}\n".encode())


WRITERS = {"table": write_table, "csv": write_csv, "json": write_json}


@contextmanager
def spooled(deliver: Callable[[IO[bytes]], object]) -> Iterator[IO[bytes]]:
    """A file that is handed to `deliver` only if the block ends without an error."""
    with tempfile.TemporaryFile() as spool:
        yield spool
        spool.seek(0)
        deliver(spool)


@contextmanager
def whole_file(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only if the block ends without an error."""
    if path.exists() and not path.is_file():  # a pipe or a device, which must not be replaced
        with path.open("wb") as pipe, spooled(lambda done: shutil.copyfileobj(done, pipe)) as spool:
            yield spool
        return
    target = path.resolve()
    scratch = target.with_name(f".{uuid4().hex}.part")
    try:
        file = scratch.open("xb")
    except OSError as error:
        raise InvalidInput(
            f"Cannot write {path}: {error.strerror}", "Choose a folder you can write to"
        ) from error
    try:
        with file:
            if target.exists():
                shutil.copymode(target, scratch)
            yield file
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)

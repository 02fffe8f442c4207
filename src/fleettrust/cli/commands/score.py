"""`fleettrust score`: score a file of devices, with no server."""

import os
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING

import click

from fleettrust.cli.options import OUTPUT_FILE
from fleettrust.cli.output import printable, working
from fleettrust.errors import InvalidInput

if TYPE_CHECKING:
    from fleettrust.tables.source import Source

_INPUT = click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)
_STANDARD = Path("-")
_FORMAT_OF_SUFFIX = {".csv": "csv", ".json": "json", ".txt": "table"}
_NOT_WRITTEN = (".xlsx", ".xls", ".ods", ".tsv", ".jsonl", ".ndjson", ".parquet")


def _parse_columns(ctx: click.Context, param: click.Parameter, values: Sequence[str]) -> dict[str, str]:
    headers: dict[str, str] = {}
    for value in values:
        name, equals, header = (part.strip() for part in value.partition("="))
        name = name.lower()
        if not equals:
            raise click.BadParameter(f"{value!r} is not NAME=HEADER, as in cpu='Processor load'")
        if name in headers or (header and header in headers.values()):
            raise click.BadParameter(f"{value!r} repeats a name or a header")
        headers[name] = header
    return headers


@click.command("score")
@click.argument("file", type=_INPUT)
@click.option(
    "--samples", type=_INPUT, help="Rows with a `trust` label from 0 to 100, to adapt the model on."
)
@click.option("--prior", type=_INPUT, help="A labelled history, or risk and reputation states, to train on.")
@click.option(
    "--base", type=click.Choice(["xgboost", "forest", "knn"]), default="xgboost", help="Base model."
)
@click.option("--adapter", type=click.Choice(["bayes", "blend"]), default="bayes", help="How to adapt.")
@click.option(
    "--column",
    "columns",
    metavar="NAME=HEADER",
    multiple=True,
    callback=_parse_columns,
    help="Read NAME from the column HEADER. May be repeated. With no HEADER, read no such column.",
)
@click.option("--sheet", help="The sheet of FILE to score, if several hold a table.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "csv", "json"]),
    help="By default a table or, with -o, what the file's name says.",
)
@click.option("--json", "form", flag_value="json", help="The same as --format json.")
@click.option("--reasons/--no-reasons", default=True, help="Name what moved each score most.")
@click.option("-o", "--output", type=OUTPUT_FILE, help="Write to this file, whole or not at all.")
def command(
    file: Path,
    samples: Path | None,
    prior: Path | None,
    base: str,
    adapter: str,
    columns: dict[str, str],
    sheet: str | None,
    form: str | None,
    reasons: bool,
    output: Path | None,
) -> None:
    """Score each device in FILE from 0 to 100, with no server.

    FILE is CSV, TSV, JSON Lines or xlsx, or - for standard input. Its columns, all optional:

    \b
      device, profile                    kept in the output
      cpu, ram, packet_loss              0 to 1, or marked with %
      security, risk, reputation         1 to 5
      os_freshness, package_freshness    1 to 5
      os_age_days, package_age_days      days, in place of freshness

    \b
    Examples:
      fleettrust score examples/devices.csv
      fleettrust score fleet.xlsx --samples labelled.csv -o scores.csv
    """
    from fleettrust.scoring.trust import TrustModel
    from fleettrust.tables.columns import Renames
    from fleettrust.tables.profiles import ProfileModels
    from fleettrust.tables.readings import open_readings
    from fleettrust.tables.samples import load_prior, read_samples
    from fleettrust.tables.score_output import WRITERS, spooled, whole_file
    from fleettrust.tables.scores import Scores

    output = None if output in (_STANDARD, Path("/dev/stdout")) else output
    _check_paths([path for path in (file, samples, prior) if path], output)
    write = WRITERS[form or _format_for(output)]
    renames = Renames(columns)
    with open_readings(_source(file), renames, labelled=False, sheet=sheet) as table:
        labelled = read_samples(_source(samples), renames) if samples else None
        with working("Preparing the model"):
            model = (
                load_prior(_source(prior), base=base, renames=renames)
                if prior
                else TrustModel.default(base=base)
            )
        renames.require_used()
        profiles = ProfileModels(model, labelled, adapter, table) if labelled else None
        scores = Scores(table, model, profiles, reasons)
        with whole_file(output) if output else spooled(_print) as destination, working("Scoring"):
            write(scores, destination)
    for note in scores.notes():
        click.echo(printable(note), err=True)


def _source(path: Path) -> "Source":
    from fleettrust.tables.source import Upload

    return Upload("standard input", sys.stdin.buffer) if path == _STANDARD else path


def _check_paths(inputs: list[Path], output: Path | None) -> None:
    if inputs.count(_STANDARD) > 1:
        raise InvalidInput("Standard input can be read only once", "Give the other tables as files")
    if output is None or not output.is_file():
        return
    for path in inputs:
        with suppress(OSError):  # standard input need not be a file
            status = os.fstat(sys.stdin.fileno()) if path == _STANDARD else path.stat()
            if os.path.samestat(status, output.stat()):
                raise InvalidInput(f"{output} is also an input, and would be lost", "Give -o another name")


def _format_for(output: Path | None) -> str:
    if output is None:
        return "table"
    if (suffix := output.suffix.lower()) in _NOT_WRITTEN:
        raise InvalidInput(f"Scores cannot be written as {suffix}", "End the name with .csv, .json or .txt")
    return _FORMAT_OF_SUFFIX.get(suffix, "csv")


def _print(file: IO[bytes]) -> None:
    if sys.stdout.isatty():  # CSV and JSON keep characters that a terminal would obey
        for line in file:
            click.echo(printable(line.decode().removesuffix("\n")))
    else:
        shutil.copyfileobj(file, sys.stdout.buffer)
        sys.stdout.buffer.flush()

"""Options that many commands share."""

from pathlib import Path

import click
from platformdirs import user_data_path

FOLDER = click.Path(file_okay=False, path_type=Path)
INPUT_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT_FILE = click.Path(dir_okay=False, path_type=Path)

home_option = click.option(
    "--home",
    type=FOLDER,
    envvar="FLEETTRUST_HOME",
    show_envvar=True,
    default=user_data_path("fleettrust") / "server",
    help="The deployment's folder.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

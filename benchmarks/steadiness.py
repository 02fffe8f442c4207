"""Changes of decision on real CPU series, with and without the window and the hysteresis."""

from pathlib import Path

import click

from fleettrust.cli.output import print_table
from fleettrust.evaluation.steadiness import read_series, replay
from fleettrust.scoring.trust import TrustModel

SETTINGS = [(1, 1), (1, 2), (1, 3), (5, 1), (3, 3), (5, 2), (7, 3), (5, 5)]


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(folder: Path) -> None:
    results = replay(TrustModel.default(), read_series(folder), SETTINGS)
    click.echo(f"{results[0].devices} devices. Rates are per 1,000 device-days, and delays are in reports.")
    print_table(
        (
            "window",
            "confirm",
            "changes",
            "losses of trust",
            "lasting spells",
            "median delay",
            "longest delay",
        ),
        (
            (
                r.window,
                r.confirm,
                round(r.changes),
                round(r.cut_offs),
                r.lasting,
                r.median_delay,
                r.longest_delay,
            )
            for r in results
        ),
    )


if __name__ == "__main__":
    main()

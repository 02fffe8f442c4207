"""`fleettrust demo`."""

import shlex
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click
from platformdirs import user_data_path

from fleettrust.cli.options import FOLDER, json_option
from fleettrust.cli.output import log_to_stderr, print_json, print_table, working

if TYPE_CHECKING:
    from fleettrust.evaluation.demo.play import Played


@click.command()
@click.option(
    "--broker", type=click.Choice(["embedded", "mosquitto"]), default="embedded", help="Which broker."
)
@click.option(
    "--ledger", type=click.Choice(["embedded", "fabric"]), default="embedded", help="fabric needs FABRIC_BIN."
)
@click.option(
    "--home",
    type=FOLDER,
    envvar="FLEETTRUST_HOME",
    default=user_data_path("fleettrust") / "demo",
    help="The demo's folder. An earlier demo in it is replaced; any other deployment is left alone.",
)
@json_option
def command(broker: str, ledger: str, home: Path, as_json: bool) -> None:
    """Onboard this machine and 50 simulated devices, over MQTT with TLS on loopback."""
    from fleettrust.device.telemetry import measure

    log_to_stderr("WARNING")
    telemetry = measure()  # before the demo itself loads this machine
    with working("Running the demo"):
        from fleettrust.evaluation.demo.play import play
        from fleettrust.evaluation.demo.stage import stage

        with stage(home, mosquitto=broker == "mosquitto", fabric=ledger == "fabric") as server:
            played = play(server, telemetry)
    if as_json:
        print_json(played)
    else:
        _print(played)


def _print(played: "Played") -> None:
    _heading("Devices: this machine with its own readings, and a simulated fleet with synthetic ones")
    print_table(
        ("device", "simulated", "score", "90% interval", "decision", "main reasons"),
        (
            (
                d.name,
                "yes" if d.simulated else "no",
                f"{d.score:.1f}",
                f"{d.low:.1f} to {d.high:.1f}",
                d.decision,
                d.reasons,
            )
            for d in played.devices
        ),
    )
    decisions = [device.decision for device in played.devices]
    click.echo(", ".join(f"{decisions.count(name)} {name}" for name in ("trusted", "probation", "untrusted")))

    _heading("Refused")
    print_table(
        ("what", "code", "cause"), ((turned.what, turned.code, turned.cause) for turned in played.refused)
    )

    _heading("Latency, median: each stage of a batch, then end to end with the TLS handshake")
    print_table(("stage", "ms"), ((stage, f"{taken:.1f}") for stage, taken in played.latency_ms.items()))

    _heading("Ledger")
    click.echo(f"Verified: {played.ledger.summary}. Each device checked its own receipt.")

    _heading("Try next")
    program, home = shlex.quote(_program()), f"--home {shlex.quote(played.home)}"
    click.echo(f"{program} devices show this-machine {home}")
    if played.ledger.on_fabric is not None:
        click.echo(f"{program} fabric up {home}")
    click.echo(f"{program} ledger verify {home}")
    click.echo(f"{program} init    # a deployment of your own; the README goes on from there")


def _heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True, underline=True)


def _program() -> str:
    """As it was called, since `make demo` leaves it off the PATH."""
    return (
        sys.argv[0]
        if Path(sys.argv[0]).stem == "fleettrust" and not shutil.which("fleettrust")
        else "fleettrust"
    )

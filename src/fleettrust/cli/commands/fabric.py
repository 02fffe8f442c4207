from pathlib import Path

import click

from fleettrust.cli.options import FOLDER, home_option, json_option
from fleettrust.cli.output import print_json, print_table


@click.group()
def command() -> None:
    """Run a local Hyperledger Fabric network."""


@command.command()
@home_option
@click.option(
    "--bin",
    "programs",
    type=FOLDER,
    envvar="FABRIC_BIN",
    show_envvar=True,
    help="The folder with Fabric's programs: bin in its release archive.",
)
@json_option
def up(home: Path, programs: Path | None, as_json: bool) -> None:
    """Start the network, and print its section for config.toml.

    The first run makes keys, creates the channel and deploys the chaincode, which needs Node.js and npm.
    An orderer, a peer and the chaincode then listen on loopback until `fleettrust fabric down`.
    """
    import msgspec
    import tomlkit

    from fleettrust.ledger.fabric.local.network import LocalNetwork

    settings = LocalNetwork(home, programs).up(lambda step: click.echo(step, err=True))
    if as_json:
        print_json(settings)
    else:
        click.echo(f"Fabric is up. To use it, add this to {home / 'config.toml'}:\n", err=True)
        click.echo(tomlkit.dumps({"fabric": msgspec.to_builtins(settings)}), nl=False)


@command.command()
@home_option
@json_option
def down(home: Path, as_json: bool) -> None:
    """Stop the network. Its ledger stays for the next `up`."""
    from fleettrust.ledger.fabric.local.network import LocalNetwork

    network = LocalNetwork(home)
    network.down()
    services = network.status()
    if as_json:
        print_json(services)
    else:
        click.echo(f"Fabric is down. Its ledger stays in {network.folder}")


@command.command()
@home_option
@json_option
def status(home: Path, as_json: bool) -> None:
    """Show the network's processes. Exits with 1 unless all are running."""
    from fleettrust.ledger.fabric.local.network import LocalNetwork

    services = LocalNetwork(home).status()
    if as_json:
        print_json(services)
    else:
        rows = [(s.name, "running" if s.pid else "stopped", s.pid, s.port, s.log) for s in services]
        print_table(("service", "state", "pid", "port", "log"), rows)
    if not all(service.pid for service in services):
        raise click.exceptions.Exit(1)

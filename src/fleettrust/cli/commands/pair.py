"""`fleettrust pair`."""

from pathlib import Path
from typing import Any

import click

from fleettrust.cli.options import BY_CLI, INPUT_FILE, Duration, home_option, json_option, open_deployment
from fleettrust.cli.output import print_json, working
from fleettrust.cli.terms import owner_option, terms_options


@click.command()
@click.argument("dids", nargs=-1, metavar="[DID]...")
@click.option(
    "--file", type=INPUT_FILE, help="A list of DIDs, or a table with did, name and profile columns."
)
@terms_options
@click.option("--expires", type=Duration(), default="90d", help="How long the devices have to onboard.")
@owner_option
@home_option
@json_option
def command(
    dids: tuple[str, ...],
    file: Path | None,
    expires: int,
    owner: str | None,
    home: Path,
    as_json: bool,
    **given: Any,
) -> None:
    """Sign devices' DIDs as their owner, and print the address that they onboard with.

    A device prints its DID with `fleettrust device id`. The address holds no secret.
    """
    from fleettrust.server.ssi.invitations import address_card, pair, terms_for

    deployment = open_deployment(home)
    listed: list[tuple[str, dict[str, str | None]]] = [(did, {}) for did in dids]
    if file:
        from fleettrust.tables.dids import read_dids

        listed += [(row.did, {"name": row.name, "profile": row.profile}) for row in read_dids(file)]
    if not listed:
        raise click.UsageError("Give a DID, or a --file of them.")
    if len(listed) > 1 and (given["name"] or given["replaces"]):
        raise click.UsageError("--name and --replaces are for one device.")
    card = address_card(deployment)
    devices = [
        (did, terms_for(deployment, **given | {k: v for k, v in own.items() if v})) for did, own in listed
    ]
    with working("Signing"):
        pair(deployment, devices, by=BY_CLI, owner=owner, seconds=expires)
    if as_json:
        print_json({"paired": len(devices), "address": str(card)})
        return
    click.echo(card)
    click.echo(f"Paired {len(devices)}. On each device, run: fleettrust device onboard ADDRESS", err=True)

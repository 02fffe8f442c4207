"""`fleettrust owner sign`: what an owner signs on a machine of their own, with no access to the home."""

import functools
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from fleettrust.cli.options import OUTPUT_FILE, Duration, json_option
from fleettrust.cli.output import print_json, working
from fleettrust.cli.terms import (
    Command,
    as_option,
    check_one_device,
    dids_option,
    key_option,
    listed_devices,
    read_invitation,
    read_key,
    terms_options,
)

if TYPE_CHECKING:
    from fleettrust.protocol.invitation import Invitation
    from fleettrust.protocol.pairing import OwnerKey


class Signing(NamedTuple):
    key: "OwnerKey"
    address: "Invitation"
    expires: int


def print_signed(tokens: list[str], as_json: bool) -> None:
    print_json({"signatures": tokens}) if as_json else click.echo("\n".join(tokens))


def with_signing(lifetime: str) -> Callable[[Command], Command]:
    """Turns the options that all of these commands have into their first argument."""

    def decorate(run: Command) -> Command:
        @key_option
        @as_option
        @click.option("--server", required=True, metavar="ADDRESS", help="From `fleettrust owner address`.")
        @click.option("--expires", type=Duration(), default=lifetime, help="How long it stays valid.")
        @json_option
        @functools.wraps(run)
        def wrapped(key: Path, did: str | None, server: str, expires: int, **options: Any) -> None:
            run(Signing(read_key(key, did), read_invitation(server), int(time.time()) + expires), **options)

        return wrapped

    return decorate


@click.group()
def sign() -> None:
    """Sign with a key of your own, for the operator to submit. Needs no home."""


@sign.command()
@click.argument("dids", nargs=-1, metavar="[DID]...")
@dids_option
@terms_options
@with_signing("90d")
def pairing(signing: Signing, dids: tuple[str, ...], file: Path | None, as_json: bool, **given: Any) -> None:
    """Claim devices by their DIDs. --replaces takes a whole device id."""
    from fleettrust.protocol.pairing import checked_terms

    devices = [(did, checked_terms(**own)) for did, own in listed_devices(dids, file, given)]
    with working("Signing"):
        tokens = signing.key.pairings(signing.address.server, "device", devices, signing.expires)
    print_signed(tokens, as_json)


@sign.command()
@click.option(
    "--out", type=OUTPUT_FILE, required=True, help="A new file for the operator. It holds no secret."
)
@click.option("--count", type=click.IntRange(1, 200_000), default=1, help="How many, one on each line.")
@terms_options
@with_signing("24h")
def invitation(signing: Signing, out: Path, count: int, as_json: bool, **given: Any) -> None:
    """Print secret invitations, which work once the operator has submitted --out."""
    from fleettrust.protocol.pairing import checked_terms

    check_one_device(count, given)
    with working("Signing"):
        made, tokens = signing.key.invitations(
            signing.address, [checked_terms(**given)] * count, signing.expires
        )
    with out.open("x") as file:
        file.writelines(f"{token}\n" for token in tokens)
    texts = list(map(str, made))
    if as_json:
        print_json({"invitations": texts, "expires": signing.expires})
    else:
        click.echo("\n".join(texts))


@sign.command()
@click.argument("maker", metavar="DID")
@click.option("--level", type=click.IntRange(1, 4), default=2, help="The highest that its vouchers earn.")
@click.option("--profile", help="Their kind, whatever a voucher says.")
@with_signing("3650d")
def manufacturer(signing: Signing, maker: str, as_json: bool, **given: Any) -> None:
    """Claim every device that a manufacturer vouches for, for `fleettrust trust manufacturer --signed`."""
    from fleettrust.protocol.pairing import checked_terms

    subjects = [(maker.strip(), checked_terms(**given))]
    print_signed(
        signing.key.pairings(signing.address.server, "manufacturer", subjects, signing.expires), as_json
    )


@sign.command()
@click.argument("devices", nargs=-1, required=True, metavar="ID...")
@click.option("--to", required=True, metavar="DID", help="The new owner.")
@with_signing("7d")
def transfer(signing: Signing, devices: tuple[str, ...], to: str, as_json: bool) -> None:
    """Offer your devices, by their whole ids, for the new owner to countersign."""
    from fleettrust.protocol.transfer import draft_transfer, sign_transfer

    drafted = draft_transfer(signing.address.server, devices, signing.key.did, to.strip(), signing.expires)
    print_signed([sign_transfer(signing.key, drafted)], as_json)

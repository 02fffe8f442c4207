"""Owners' pairings: single-use invitations, and signatures on named DIDs."""

import ssl
from collections.abc import Sequence
from typing import Any, Literal

import msgspec
from sqlalchemy import Connection, select

from fleettrust.errors import InvalidInput
from fleettrust.identity import jws
from fleettrust.identity.encoding import b64, digest
from fleettrust.identity.public_key import PublicKey
from fleettrust.identity.signer import SeedSigner
from fleettrust.protocol.invitation import Invitation
from fleettrust.protocol.pairing import PAIRING_TYPE, Pairing, Terms
from fleettrust.server.deployment import Change, Deployment
from fleettrust.server.judging.standing import DAY
from fleettrust.server.onboarding.ownership import verify_pairing
from fleettrust.server.ssi.owners import find_owner
from fleettrust.server.store.database import in_chunks, upsert
from fleettrust.server.store.devices import find_device
from fleettrust.server.store.log import read_head
from fleettrust.server.store.schema import pairings
from fleettrust.server.store.settings import read_setting, write_setting

INVITATION_SECONDS = DAY
PAIRING_SECONDS = 90 * DAY
MOST_AT_ONCE = 200_000
_PEM_END = "-----END CERTIFICATE-----"


def terms_for(deployment: Deployment, replaces: str | None = None, **fields: Any) -> Terms:
    """Checked terms. What is None takes its default or, with `replaces`, stays as that device has it."""
    given = {name: value for name, value in fields.items() if value is not None}
    if replaces:
        with deployment.database.read() as connection:
            old = find_device(connection, replaces)
        given = {"replaces": old.id, "profile": old.profile, "level": old.vouched_level} | given
    try:
        return msgspec.convert(given, Terms)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"The pairing is wrong: {str(error).replace('$.', '')}") from None


def invite(
    deployment: Deployment,
    terms: Sequence[Terms],
    *,
    by: str,
    owner: str | None = None,
    seconds: int = INVITATION_SECONDS,
) -> list[Invitation]:
    """One invitation for each of `terms`. Their secrets are returned and never stored."""
    card = address_card(deployment)
    keys = [SeedSigner() for _ in terms]
    subjects = [(key.did, each) for key, each in zip(keys, terms, strict=True)]
    submit(deployment, sign_pairings(deployment, "invitation", subjects, owner, seconds), by=by)
    return [msgspec.structs.replace(card, secret=b64(key.seed)) for key in keys]


def pair(
    deployment: Deployment,
    devices: Sequence[tuple[str, Terms]],
    *,
    by: str,
    owner: str | None = None,
    seconds: int = PAIRING_SECONDS,
) -> None:
    """Sign these DIDs as their owner. One already onboarded takes the new terms at its next report."""
    submit(deployment, sign_pairings(deployment, "device", devices, owner, seconds), by=by)


def sign_pairings(
    deployment: Deployment,
    kind: Literal["device", "invitation", "manufacturer"],
    subjects: Sequence[tuple[str, Terms]],
    owner: str | None,
    seconds: int,
) -> list[str]:
    if len(subjects) > MOST_AT_ONCE:
        raise InvalidInput(f"That is {len(subjects)} pairings, and the limit is {MOST_AT_ONCE} at once")
    with deployment.database.read() as connection:
        head = read_head(connection)
        signer = deployment.home.signer(find_owner(deployment.trusted(connection, head), owner).did)
    expires = int(deployment.clock()) + seconds
    return [
        jws.sign(signer, PAIRING_TYPE, Pairing(1, head.signer, kind, did, expires, terms))
        for did, terms in subjects
    ]


def submit(deployment: Deployment, tokens: Sequence[str], *, by: str) -> list[Pairing]:
    """Store pairings that owners have signed, all or none."""
    with deployment.database.read() as connection:
        trusted = deployment.trusted(connection, read_head(connection))
    verified = [verify_pairing(token, trusted, int(deployment.clock())) for token in tokens]
    rows = {
        pairing.sub: {
            "subject": pairing.sub,
            "kind": pairing.kind,
            "owner": owner,
            "token": token,
            "expires": pairing.exp,
            "used_by": None,
        }
        for token, (owner, pairing) in zip(tokens, verified, strict=True)
    }
    for _, pairing in verified:
        if pairing.kind != "manufacturer":
            PublicKey.from_did(pairing.sub)
    with deployment.change(by) as change:
        _check_against_records(change, verified)
        _check_not_taken(change.connection, rows, change.now)
        upsert(change.connection, pairings, list(rows.values()))
        kinds = " and ".join(sorted({pairing.kind for _, pairing in verified}))
        change.record(
            "pairing",
            f"{len(rows)} paired by {kinds}",
            evidence={"tokens": digest("\n".join(tokens).encode())},
        )
    return [pairing for _, pairing in verified]


def address_card(deployment: Deployment) -> Invitation:
    """An invitation without a secret: what a device needs whose DID is already paired."""
    mqtt = deployment.config.mqtt
    with deployment.database.read() as connection:
        head = read_head(connection)
        authorities = deployment.trusted(connection, head).authorities
        configured, listening = read_setting(connection, "listening", tuple[int, int], (0, 0))
    port = listening if listening and configured == mqtt.port else mqtt.port
    if not port:
        raise InvalidInput("The server picks its port when it starts", "Start it, then invite.")
    present_ca = authorities[: authorities.index(_PEM_END)] + _PEM_END
    return Invitation(1, mqtt.host.strip("[]"), port, head.signer, b64(ssl.PEM_cert_to_DER_cert(present_ca)))


def note_listening_port(deployment: Deployment, port: int) -> None:
    """Invitations name the running server's port, which `--mqtt-port` may have set. 0 is for none."""
    with deployment.database.write() as connection:
        write_setting(connection, "listening", (deployment.config.mqtt.port, port))


def _check_against_records(change: Change, verified: Sequence[tuple[str, Pairing]]) -> None:
    known = {device.did: device for device in change.devices.having("did", (p.sub for _, p in verified))}
    for owner, pairing in verified:
        replaced = pairing.terms.replaces
        device = change.devices.find(replaced) if replaced else known.get(pairing.sub)
        if device and device.revoked_at is not None:
            raise InvalidInput(f"Device {device.id} is revoked", "A revocation is final.")
        if device and device.owner != owner:
            raise InvalidInput(f"Device {device.id} has another owner", "Both owners must sign a transfer.")
        if device and known.get(pairing.sub, device) is not device:
            raise InvalidInput(f"{pairing.sub} is already onboarded as another device")


def _check_not_taken(connection: Connection, rows: dict[str, dict[str, Any]], now: int) -> None:
    """Submitting again must neither make a used pairing new nor displace another owner's."""
    for subjects in in_chunks(list(rows)):
        for stored in connection.execute(select(pairings).where(pairings.c.subject.in_(subjects))):
            row = rows[stored.subject]
            if stored.used_by and (stored.kind == "invitation" or stored.token == row["token"]):
                row.update(stored._mapping)
            elif not stored.used_by and stored.owner != row["owner"] and stored.expires > now:
                raise InvalidInput(f"Another owner has already paired {stored.subject}")

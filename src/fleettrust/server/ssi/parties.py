"""What owners and manufacturers have in common: a name, a DID, and keys that a did:web may change."""

import logging
from dataclasses import replace
from pathlib import Path
from time import monotonic

from fleettrust.errors import FleettrustError, InvalidInput
from fleettrust.identity.public_key import PublicKey
from fleettrust.server.deployment import Change, Deployment, Trusted
from fleettrust.server.ssi.did_resolver import resolve_keys
from fleettrust.server.store.log import read_head
from fleettrust.server.store.parties import Party, Role, read_parties, write_party
from fleettrust.server.store.schema import parties
from fleettrust.server.store.settings import read_setting, write_setting

logger = logging.getLogger(__name__)

REFRESH_SECONDS = 3600
_LONGEST = 200
_CA_FILES = "did_web_ca_files"


def read_trusted(deployment: Deployment) -> Trusted:
    with deployment.database.read() as connection:
        return deployment.trusted(connection, read_head(connection))


def resolved(deployment: Deployment, name: str, did: str, role: Role, ca_file: Path | None = None) -> Party:
    """A party with its present keys. For a did:web this uses the network, so hold no transaction."""
    if not name.strip() or len(name) > _LONGEST or not name.isprintable():
        raise InvalidInput(f"A name has 1 to {_LONGEST} printable characters")
    if len(did) > _LONGEST:
        raise InvalidInput(f"The DID is longer than {_LONGEST} characters")
    return Party(name.strip(), did, role, resolve_keys(did, ca_file=ca_file), int(deployment.clock()))


def enrol(change: Change, party: Party, ca_file: Path | None = None) -> None:
    for other in read_parties(change.connection):
        if party.did == other.did:
            raise InvalidInput(f"{party.did} is already the {other.role} {other.name!r}")
        if {party.name, party.did} & {other.name, other.did}:
            raise InvalidInput(f"The name {party.name!r} is taken")
    if party.did in change.trusted.server_dids:
        raise InvalidInput(f"{party.did} is the server's own key", f"Give the {party.role} a key of its own.")
    write_party(change.connection, party)
    note_ca_file(change, party.did, ca_file)
    _record(change, party, "was added")


def dismiss(change: Change, party: Party) -> None:
    change.connection.execute(parties.delete().where(parties.c.did == party.did))
    note_ca_file(change, party.did, None)
    _record(change, party, "was removed")


def note_ca_file(change: Change, did: str, ca_file: Path | None) -> None:
    files = read_setting(change.connection, _CA_FILES, dict[str, str], {})
    if files.pop(did, None) or ca_file:
        write_setting(
            change.connection, _CA_FILES, files | ({did: str(ca_file.absolute())} if ca_file else {})
        )


def web_dids(deployment: Deployment) -> list[str]:
    trusted = read_trusted(deployment)
    return [did for did in (*trusted.owners, *trusted.manufacturers) if did.startswith("did:web:")]


def refresh_keys(deployment: Deployment, did: str, *, by: str | None = None) -> bool:
    """Fetch a registered did:web again, and say whether its keys changed. A failure changes nothing."""
    if did not in web_dids(deployment):
        return False
    with deployment.database.read() as connection:
        ca_file = read_setting(connection, _CA_FILES, dict[str, str], {}).get(did)
    keys = resolve_keys(did, ca_file=ca_file)
    with deployment.change(by) as change:
        return take_keys(change, did, keys)


def take_keys(change: Change, did: str, keys: dict[str, PublicKey]) -> bool:
    party = next((party for party in read_parties(change.connection) if party.did == did), None)
    if party is None or party.keys == keys:
        return False
    party = replace(party, keys=keys)
    write_party(change.connection, party)
    _record(change, party, "published other keys")
    return True


class KeyRefresh:
    """Fetches one document a tick, so that slow hosts never hold the server's shutdown for long."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._due: dict[str, float] = {}

    def tick(self) -> None:
        self._due = {did: self._due.get(did, 0.0) for did in web_dids(self._deployment)}
        did = min(self._due, key=self._due.__getitem__, default=None)
        if did and self._due[did] <= monotonic():
            self._due[did] = monotonic() + REFRESH_SECONDS
            try:
                refresh_keys(self._deployment, did)
            except FleettrustError as error:
                logger.warning("%s keeps the keys that it had. %s", did, error)


def _record(change: Change, party: Party, what: str) -> None:
    change.trust_changed()
    evidence = {party.role: party.did, "keys": {kid: key.jwk for kid, key in party.keys.items()}}
    change.record(party.role, f"{party.role} {party.name} {what}", evidence=evidence)

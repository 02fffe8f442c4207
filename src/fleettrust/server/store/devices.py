"""A device's record, and loading and saving many at once."""

import hashlib
from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import Any, Literal

import msgspec
from msgspec.structs import astuple
from sqlalchemy import ColumnElement, Connection, select

from fleettrust.errors import InvalidInput, NotFound
from fleettrust.protocol.messages import Decision
from fleettrust.protocol.pairing import ATTESTED_LEVEL, DEFAULT_LEVEL, DEFAULT_PROFILE
from fleettrust.scoring.features import NEWCOMER
from fleettrust.server.store.bulk import insert_rows, update_rows
from fleettrust.server.store.database import in_chunks
from fleettrust.server.store.schema import devices, retired_keys

_SHORTEST_PREFIX = 4


class Device(msgspec.Struct, gc=False):
    """One row of `devices`, with its fields in the table's order."""

    id: str
    """Stays the same when the DID changes."""
    did: str
    owner: str
    registered_at: int
    name: str = ""
    profile: str = DEFAULT_PROFILE
    simulated: bool = False
    root: str = ""
    vouched_level: int = DEFAULT_LEVEL
    attested: bool = False
    link_key: str = ""

    status_index: int = 0
    credential_serial: int = 0
    credential_issued: int = 0
    credential_expires: int = 0

    seq: int = 0
    last_request: str = ""
    last_answer: str = ""
    last_seen: int = 0
    seen_clock: float = 0.0
    """`Head.clock` at the last report."""
    rate_mark: float = 0.0
    resynced_at: int | None = None

    reports: int = 0
    recent: str = "[]"
    """The window of reports that the score follows, as JSON."""
    os_updated: int | None = None
    packages_updated: int | None = None
    risk: int = int(NEWCOMER["risk"])
    reputation: int = int(NEWCOMER["reputation"])
    review_at: int | None = None
    """When time alone will next move risk or reputation."""

    score: float = 0.0
    low: float = 0.0
    high: float = 0.0
    scored: Decision = "untrusted"
    """What the score alone decides."""
    reasons: str = ""
    missing: str = ""
    model: int = 0
    streak: int = 0
    """How many reports in a row have disagreed with `scored`."""
    held: bool = False
    """A demotion waits for an operator."""
    stale: bool = False
    override: Literal["trusted", "untrusted"] | None = None
    override_until: int | None = None
    revoked_at: int | None = None
    flag: str = ""

    decision: Decision = "untrusted"
    """What is enforced: `scored`, unless the device is revoked, overridden or stale."""
    decided_at: int = 0
    entry: int = 0
    """Where the ledger records `decision`; 0 before the first."""
    awaits_size: int = 0
    """Access begins once Fabric holds this many entries."""

    @property
    def level(self) -> int:
        return ATTESTED_LEVEL if self.attested else self.vouched_level


def device_id(first_did: str) -> str:
    return hashlib.sha256(first_did.encode()).hexdigest()[:20]


def find_device(connection: Connection, reference: str) -> Device:
    """The device with this DID (present or past), id or name, or whose id begins so."""
    reference = reference.strip()
    past = select(retired_keys.c.device).where(retired_keys.c.did == reference)
    searches: list[ColumnElement[bool]] = [
        (devices.c.id == reference) | (devices.c.did == reference),
        devices.c.id.in_(past),
    ]
    if reference:
        searches.append(devices.c.name == reference)
    if len(reference) >= _SHORTEST_PREFIX:
        searches.append(devices.c.id.startswith(reference.lower(), autoescape=True))
    for condition in searches:
        found = [Device(*row) for row in connection.execute(select(devices).where(condition).limit(2))]
        if len(found) > 1:
            raise InvalidInput(f"More than one device matches {reference!r}", "Give its whole id or its DID.")
        if found:
            return found[0]
    raise NotFound(f"No device matches {reference[:80]!r}", "`fleettrust devices list` shows them all.")


class DeviceSet:
    """The devices that one transaction has loaded. Whatever changed in them is saved at its end."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._loaded: dict[str, Device] = {}
        self._as_stored: dict[str, tuple[Any, ...]] = {}

    def where(self, *conditions: ColumnElement[bool]) -> list[Device]:
        """Conditions see the rows as last saved."""
        rows = self._connection.execute(select(devices).where(*conditions)).all()
        return [self._track(Device(*row)) for row in rows]

    def having(self, column: Literal["id", "did"], values: Iterable[str]) -> Iterator[Device]:
        for chunk in in_chunks(list(values)):
            yield from self.where(devices.c[column].in_(chunk))

    def find(self, reference: str) -> Device:
        return self._track(find_device(self._connection, reference))

    def add(self, device: Device) -> None:
        self._loaded[device.id] = device

    def save(self) -> None:
        new, were, altered = [], [], []
        for device in self._loaded.values():
            before, now = self._as_stored.get(device.id), astuple(device)
            if before is None:
                new.append(now)
            elif before != now:
                were.append(before)
                altered.append(now)
            self._as_stored[device.id] = now
        if altered:
            # Naming only the changed columns spares the database its indexes on the others.
            columns = zip(zip(*were, strict=True), zip(*altered, strict=True), strict=True)
            changed = [position for position, (old, values) in enumerate(columns) if old != values]
            names = tuple(Device.__struct_fields__[position] for position in changed)
            update_rows(self._connection, devices, names, list(map(itemgetter(*changed, 0), altered)))
        insert_rows(self._connection, devices, new)

    def _track(self, device: Device) -> Device:
        if device.id not in self._loaded:
            self._loaded[device.id] = device
            self._as_stored[device.id] = astuple(device)
        return self._loaded[device.id]

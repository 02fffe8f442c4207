"""Which device had an address at a time, as the operator or the broker says. A device has no say."""

import ipaddress
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, select

from fleettrust.errors import InvalidInput, NotFound
from fleettrust.server.deployment import Change, Deployment
from fleettrust.server.store.database import in_chunks, upsert
from fleettrust.server.store.devices import find_device
from fleettrust.server.store.schema import addresses, devices
from fleettrust.tables.columns import Wanted
from fleettrust.tables.evidence_records import normal_address
from fleettrust.tables.source import Source
from fleettrust.tables.table import rows_of

_NO_END = 2**53
_LEASE_SECONDS = 3600
_COLUMNS = Wanted(
    {"device": ("did", "device did", "device id", "device name", "name"), "address": ("ip", "ip address")}
)


class Address(msgspec.Struct):
    address: str
    device: str
    name: str
    source: str
    since: int | None
    until: int | None
    """For the broker's, the first and the last login from there."""


class _Tenure(NamedTuple):
    device: str
    by_operator: bool
    since: float
    until: float


class AddressBook:
    """The holders of some addresses, over time."""

    def __init__(self, connection: Connection, wanted: Iterable[str]) -> None:
        self._tenures: dict[str, list[_Tenure]] = defaultdict(list)
        for chunk in in_chunks(list(wanted)):
            holders = select(addresses.c.device).where(addresses.c.address.in_(chunk))
            query = select(addresses, devices.c.last_seen.label("reported"))
            query = query.join(devices, devices.c.id == addresses.c.device).where(devices.c.id.in_(holders))
            logins, asked = defaultdict(list), set(chunk)
            for row in connection.execute(query):
                if row.source == "broker":
                    logins[row.device].append(row)
                elif row.address in asked:
                    self._tenures[row.address].append(
                        _Tenure(row.device, True, row.first_seen, row.last_seen)
                    )
            for rows in logins.values():
                for row in rows:
                    if row.address not in asked or ipaddress.ip_address(row.address).is_loopback:
                        continue  # every program on a host, and all behind a local proxy, have its loopback
                    # A connection outlasts its login: until the device turns up elsewhere, or falls silent.
                    moves = [max(o.first_seen, row.last_seen) for o in rows if o.last_seen > row.last_seen]
                    until = min([max(row.reported, row.last_seen) + _LEASE_SECONDS, *moves])
                    self._tenures[row.address].append(_Tenure(row.device, False, row.first_seen, until))

    def holders(self, address: str, time: float) -> list[str]:
        """The operator's word comes before the broker's. Several holders means that it was shared."""
        then = [tenure for tenure in self._tenures.get(address, ()) if tenure.since <= time < tenure.until]
        return [t.device for t in then if t.by_operator] or [t.device for t in then]


def read_addresses(source: Source) -> list[tuple[str, str]]:
    """The device and the address in each row of a table."""
    pairs = []
    for row in rows_of(source, _COLUMNS, required=["device", "address"]):
        try:
            pairs.append((row.cells["device"], normal_address(row.cells["address"])))
        except InvalidInput as error:
            raise InvalidInput(f"{row.place}: {error.cause}") from None
    return pairs


def assign_addresses(
    deployment: Deployment, pairs: Sequence[tuple[str, str]], since: float | None = None, *, by: str
) -> int:
    """Say which device has which address, all or none. Returns how many pairs are new.

    An address that was never assigned is the device's for all past time, and one that moves is so from now,
    unless `since` says otherwise. Devices that are given the same address together share it.
    """
    with deployment.change(by) as change:
        wanted: dict[str, set[str]] = defaultdict(set)
        for reference, address in pairs:
            wanted[normal_address(address)].add(change.devices.find(reference).id)
        return sum(_hand_over(change, address, holders, since) for address, holders in wanted.items())


def release_address(deployment: Deployment, address: str, *, by: str) -> None:
    """From now on, the operator gives this address to no device."""
    address = normal_address(address)
    with deployment.change(by) as change:
        if _NO_END not in (until for _, until in _assigned(change, address).values()):
            raise NotFound(f"{address} is not assigned", "`fleettrust evidence addresses` lists them.")
        _hand_over(change, address, set(), None)


def list_addresses(deployment: Deployment, reference: str | None = None) -> list[Address]:
    query = select(addresses, devices.c.name).join(devices, devices.c.id == addresses.c.device)
    with deployment.database.read() as connection:
        if reference is not None:
            query = query.where(devices.c.id == find_device(connection, reference).id)
        rows = connection.execute(query.order_by(addresses.c.address, addresses.c.first_seen))
        return [
            Address(address, device, name, source, since or None, None if until == _NO_END else until)
            for address, device, source, since, until, name in rows
        ]


def _assigned(change: Change, address: str) -> dict[str, tuple[int, int]]:
    query = select(addresses).where(addresses.c.address == address, addresses.c.source == "operator")
    return {row.device: (row.first_seen, row.last_seen) for row in change.connection.execute(query)}


def _hand_over(change: Change, address: str, holders: set[str], since: float | None) -> int:
    before = _assigned(change, address)
    present = {device for device, (_, until) in before.items() if until == _NO_END}
    start = int(since) if since is not None else change.now if before else 0
    spans = {device: (before[device][0], start) for device in present - holders}
    spans |= dict.fromkeys(holders - present if since is None else holders, (start, _NO_END))
    spans = {device: span for device, span in spans.items() if span != before.get(device)}
    rows = [
        {"address": address, "device": device, "source": "operator", "first_seen": first, "last_seen": last}
        for device, (first, last) in spans.items()
    ]
    upsert(change.connection, addresses, rows)
    for device in change.devices.having("id", spans):
        has = "has" if device.id in holders else "no longer has"
        change.record("address", f"it {has} the address {address}", device)
    return len(holders & spans.keys())

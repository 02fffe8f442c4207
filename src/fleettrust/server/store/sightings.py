"""Where the broker saw devices log in: a row of `addresses` for each stay at one address."""

from collections import defaultdict
from collections.abc import Mapping

from sqlalchemy import Connection, func, select

from fleettrust.server.store.bulk import upsert_rows
from fleettrust.server.store.database import in_chunks
from fleettrust.server.store.schema import addresses

LEASE_SECONDS = 3600


def write_sightings(connection: Connection, times: Mapping[tuple[str, str], int]) -> None:
    """`times` is by device and address. A return after a while elsewhere begins a new stay."""
    stays: dict[str, dict[str, tuple[int, int]]] = defaultdict(dict)
    pair = addresses.c.device, addresses.c.address
    latest = select(*pair, func.max(addresses.c.first_seen), func.max(addresses.c.last_seen)).group_by(*pair)
    for chunk in in_chunks(list({device for device, _ in times})):
        theirs = latest.where(addresses.c.source == "broker", addresses.c.device.in_(chunk))
        for device, address, first, last in connection.execute(theirs):
            stays[device][address] = first, last

    rows = []
    for (device, address), time in sorted(times.items(), key=lambda sighting: sighting[1]):
        first, last = stays[device].get(address, (time, time))
        if time - last > LEASE_SECONDS and any(seen > last for _, seen in stays[device].values()):
            first = time
        stay = stays[device][address] = first, max(last, time)
        rows.append((address, device, "broker", *stay))
    upsert_rows(connection, addresses, rows)

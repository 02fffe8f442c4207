"""From the records in a file to each device's items. A flood of alerts folds into a few."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import msgspec
from sqlalchemy import Connection

from fleettrust.errors import InvalidInput
from fleettrust.server.deployment import Deployment
from fleettrust.server.judging.standing import DAY
from fleettrust.server.monitoring.addresses import AddressBook
from fleettrust.server.monitoring.rules import HORIZON_SECONDS
from fleettrust.server.store.devices import find_device
from fleettrust.server.store.evidence import Item, Kind, item_id
from fleettrust.tables.evidence_records import Alert, Vulnerability

RULES_KEPT_PER_DAY = 10
VULNERABILITIES_KEPT = 1000
_RECORDS_AT_ONCE = 20_000
_STRANGERS_SHOWN = 5
_STRANGERS_COUNTED = 1000


class Counts(msgspec.Struct):
    """Each record that was read is in one of these."""

    matched: int = 0
    """Done by a known device, or found in one."""
    targeted: int = 0
    """Done to a known device by something else, which costs the device nothing."""
    shared: int = 0
    """From an address that several devices had at the time."""
    unmatched: int = 0
    outdated: int = 0
    """An alert from over 90 days ago, or a scan older than the device's latest."""
    future: int = 0
    """Dated more than a day ahead."""

    @property
    def total(self) -> int:
        return sum(msgspec.structs.astuple(self))


class Matcher:
    def __init__(self, deployment: Deployment, from_sensor: bool) -> None:
        """`from_sensor`: the addresses were read off packets, where a table holds the operator's own word."""
        self.counts = Counts()
        self._deployment = deployment
        self._forgeable = from_sensor and not deployment.config.monitoring.network_prevents_spoofing
        self._strangers: Counter[str] = Counter()
        self._named: dict[str, list[str]] = {}

    @property
    def strangers(self) -> dict[str, int]:
        """The addresses and names that most often matched no single device."""
        return dict(self._strangers.most_common(_STRANGERS_SHOWN))

    def match(self, records: Iterable[Alert | Vulnerability]) -> dict[str, list[Item]]:
        """By device. Memory grows with the devices and days that the records cover, not with their number."""
        found: dict[str, dict[str, Item]] = defaultdict(dict)
        remaining, now = iter(records), self._deployment.clock()
        while chunk := list(islice(remaining, _RECORDS_AT_ONCE)):
            touched = set()
            with self._deployment.database.read() as connection:
                book = AddressBook(
                    connection, {address for r in chunk for address in _addresses(r) if address}
                )
                for record in chunk:
                    for item in self._items(connection, book, record, now):
                        known = found[item.device].setdefault(item.id, item)
                        if item.time > known.time:
                            found[item.device][item.id] = item
                        touched.add(item.device)
            for device in touched:
                for item in surplus(list(found[device].values())):
                    del found[device][item.id]
            self._named.clear()
            self._strangers = Counter(dict(self._strangers.most_common(_STRANGERS_COUNTED)))
        return {device: list(items.values()) for device, items in found.items()}

    def _items(
        self, connection: Connection, book: AddressBook, record: Alert | Vulnerability, now: float
    ) -> Iterator[Item]:
        def holders(name: str | None, address: str | None) -> list[str]:
            if name:
                return self._called(connection, name)
            return book.holders(address, record.time) if address else []

        if isinstance(record, Vulnerability):
            source, said = holders(record.device, record.address), record.device or record.address
            target = []
        else:
            source = holders(record.source_device, record.source)
            target = holders(record.target_device, record.target)
            said = record.source_device or record.source or record.target_device or record.target

        if len(source) != 1 and (source or len(target) != 1):
            self.counts.shared += bool(source)
            self.counts.unmatched += not source
            self._strangers[said or "no address"] += 1
        elif record.time > now + DAY:
            self.counts.future += 1
        elif isinstance(record, Vulnerability):
            self.counts.matched += 1
            title = record.title if record.id in (None, record.title) else f"{record.id}: {record.title}"
            identity = item_id(source[0], "listed", record.id or record.title)
            yield Item(identity, source[0], "vulnerability", record.severity, record.time, title)
        elif record.time < now - HORIZON_SECONDS:
            self.counts.outdated += 1
        elif source:
            self.counts.matched += 1
            yield _alert(source[0], "suspicion" if self._forgeable else "alert", record)
        else:
            self.counts.targeted += 1
            yield _alert(target[0], "targeted", record)

    def _called(self, connection: Connection, name: str) -> list[str]:
        if name not in self._named:
            try:
                device = find_device(connection, name)
                # A word such as "cafe" in a file must not pass for the start of some device's id.
                guessed = name not in (device.id, device.name) and not name.startswith("did:")
                self._named[name] = [] if guessed else [device.id]
            except InvalidInput:
                self._named[name] = []
        return self._named[name]


def surplus(items: Sequence[Item]) -> list[Item]:
    """Those of one device's items that storage has no room for: in each group, all but the latest.

    Groups are apart, so no flood pushes out anything worse, better proven or from another day.
    """
    groups: dict[tuple[object, ...], list[Item]] = defaultdict(list)
    for item in items:
        groups[item.kind, item.severity, item.kind == "vulnerability" or item.time // DAY].append(item)
    extra = []
    for (kind, *_), group in groups.items():
        room = VULNERABILITIES_KEPT if kind == "vulnerability" else RULES_KEPT_PER_DAY
        extra += sorted(group, key=lambda item: (item.time, item.id), reverse=True)[room:]
    return extra


def _addresses(record: Alert | Vulnerability) -> tuple[str | None, ...]:
    return (record.source, record.target) if isinstance(record, Alert) else (record.address,)


def _alert(device: str, kind: Kind, alert: Alert) -> Item:
    identity = item_id(device, kind, alert.severity, alert.title, int(alert.time // DAY))
    return Item(identity, device, kind, alert.severity, alert.time, alert.title, alert.source or "")

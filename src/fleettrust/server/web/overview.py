"""The queries that only the web side needs: the fleet at a glance, the ledger by page, and who is waiting."""

import threading
from collections import Counter
from collections.abc import Sequence
from time import monotonic

import msgspec
from sqlalchemy import ColumnElement, Connection, Integer, cast, func, select

from fleettrust.scoring.features import FEATURES
from fleettrust.server.deployment import Deployment
from fleettrust.server.fleet import DeviceSummary, Step, count_by_decision, read_steps, summary
from fleettrust.server.judging.standing import DAY
from fleettrust.server.onboarding.activity import RecentRefusal, WaitingDevice
from fleettrust.server.runtime import Server
from fleettrust.server.store.devices import Device, find_device
from fleettrust.server.store.log import read_head
from fleettrust.server.store.schema import devices, entries, pairings

NEWS = ("decision", "revocation", "hold", "flag", "model")
BAND_POINTS = 5
_BANDS = 100 // BAND_POINTS
_MARKED = devices.c.held | (devices.c.flag != "")
_SCAN_SHARE = 0.02
_ALWAYS_FRESH_SECONDS = 0.02


class Overview(msgspec.Struct):
    counts: dict[str, int]
    held: int
    flagged: int
    distribution: list[dict[str, int]]
    """For each band of five points from 0 up, how many devices have each decision, revoked aside."""
    causes: dict[str, int]
    """For devices that are untrusted or on probation, how many have each as their largest cost."""
    profiles: list[str]


class Overviews:
    """Counts are always fresh. What needs a scan of a large fleet is reused, to a fiftieth of the time."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._scanning = threading.Lock()
        self._last: tuple[float, list[dict[str, int]], dict[str, int], list[str]] = (0, [], {}, [])

    def now(self) -> Overview:
        with self._scanning, self._deployment.database.read() as connection:
            if (started := monotonic()) >= self._last[0]:
                scanned = *_distribution(connection), _causes(connection)
                taken = monotonic() - started
                until = started + taken / _SCAN_SHARE if taken > _ALWAYS_FRESH_SECONDS else 0
                self._last = (until, scanned[0], scanned[2], scanned[1])
            marks = select(func.count().filter(devices.c.held), func.count().filter(devices.c.flag != ""))
            held, flagged = connection.execute(marks.where(_MARKED)).one()
        return Overview(count_by_decision(self._deployment), held, flagged, *self._last[1:])


def _distribution(connection: Connection) -> tuple[list[dict[str, int]], list[str]]:
    scaled = devices.c.score / BAND_POINTS
    # SQLite truncates when it casts, and PostgreSQL rounds.
    band = cast(scaled if connection.dialect.name == "sqlite" else func.floor(scaled), Integer).label("band")
    groups = (band, devices.c.decision, devices.c.profile)
    bands: list[Counter[str]] = [Counter() for _ in range(_BANDS)]
    profiles = set()
    for index, decision, profile, count in connection.execute(
        select(*groups, func.count()).group_by(*groups)
    ):
        profiles.add(profile)
        if decision != "revoked":
            bands[min(index, _BANDS - 1)][decision] += count
    return [dict(counts) for counts in bands], sorted(profiles)


def _causes(connection: Connection) -> dict[str, int]:
    opening = func.substr(devices.c.reasons, 1, max(map(len, FEATURES))).label("opening")
    troubled = devices.c.decision.in_(("untrusted", "probation")), devices.c.override.is_(None)
    causes: Counter[str] = Counter()
    for text, count in connection.execute(select(opening, func.count()).where(*troubled).group_by(opening)):
        causes[text.partition(" ")[0]] += count
    return dict(causes.most_common())


def in_trouble(deployment: Deployment, limit: int) -> list[DeviceSummary]:
    """Those that wait for an operator, then those without trust. In each group the newest come first."""
    groups: list[ColumnElement[bool]] = [_MARKED & (devices.c.decision != "revoked")]
    groups += [devices.c.decision == decision for decision in ("untrusted", "probation", "stale")]
    found: dict[str, DeviceSummary] = {}
    with deployment.database.read() as connection:
        head = read_head(connection)
        trusted = deployment.trusted(connection, head)
        for group in groups:
            newest = select(devices).where(group).order_by(devices.c.decided_at.desc()).limit(limit)
            for row in connection.execute(newest):
                found[row.id] = summary(deployment, Device(*row), head, trusted)
            if len(found) >= limit:
                break
    return list(found.values())[:limit]


class NamedStep(Step):
    name: str
    """The present name of the entry's device."""


def ledger_page(
    deployment: Deployment, limit: int, before: int | None = None, kinds: Sequence[str] = (), device: str = ""
) -> tuple[list[NamedStep], int | None]:
    """Entries, newest first, and the `before` of the following page."""
    conditions: list[ColumnElement[bool]] = [entries.c.kind.in_(kinds)] if kinds else []
    if before is not None:
        conditions.append(entries.c.position < before)
    with deployment.database.read() as connection:
        if device:
            conditions.append(entries.c.device == find_device(connection, device).id)
        steps = read_steps(connection, *conditions, limit=limit + 1)
        about = devices.c.id.in_({step.entry.device for step in steps})
        names = dict(connection.execute(select(devices.c.id, devices.c.name).where(about)).all())
    named = [NamedStep(step.entry, step.note, names.get(step.entry.device, "")) for step in steps[:limit]]
    return named, named[-1].entry.index if len(steps) > limit else None


def entry_kinds(deployment: Deployment) -> list[str]:
    """One look into the index for each kind, where DISTINCT would read all of it."""
    kinds = [""]
    with deployment.database.read() as connection:
        while kind := connection.scalar(select(func.min(entries.c.kind)).where(entries.c.kind > kinds[-1])):
            kinds.append(kind)
    return kinds[1:]


class LedgerState(msgspec.Struct):
    origin: str
    entries: int
    server_dids: list[str]
    """Every key that has signed the log, oldest first. The first verifies every receipt."""
    on_fabric: int | None
    """How many of the entries Fabric holds; null without Fabric."""
    fabric_problem: str | None


def ledger_state(server: Server) -> LedgerState:
    with server.deployment.database.read() as connection:
        head = read_head(connection)
        dids = server.deployment.trusted(connection, head).server_dids
    fabric = (head.anchored, server.anchoring.problem) if server.anchoring else (None, None)
    return LedgerState(head.origin, head.size, dids, *fabric)


def waiting_devices(server: Server) -> list[WaitingDevice]:
    """Those that asked to join within a day and are still unpaired, the latest first."""
    now = server.deployment.clock()
    asked = {did: one for did, one in dict(server.activity.waiting).items() if one.last_seen > now - DAY}
    if not asked:
        return []
    paired = select(pairings.c.subject).where(pairings.c.subject.in_(asked), pairings.c.expires > now)
    onboarded = select(devices.c.did).where(devices.c.did.in_(asked))
    with server.deployment.database.read() as connection:
        settled = set(connection.scalars(paired.union(onboarded)))
    return [one for did, one in reversed(asked.items()) if did not in settled]


def recent_refusals(server: Server) -> list[RecentRefusal]:
    """Newest first."""
    refusals = list(server.activity.signed_refusals) + list(server.activity.unsigned_refusals)
    return sorted(refusals, key=lambda refusal: refusal.time)[::-1]

"""What is known for and against each device, and the states that the fleet's transitions are counted from."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal

import msgspec
from msgspec.structs import asdict
from sqlalchemy import Column, Connection, Double, Integer, Table, Text, select

from fleettrust.server.store.database import in_chunks, upsert
from fleettrust.server.store.schema import key, metadata, required

Kind = Literal["alert", "suspicion", "targeted", "vulnerability", "scan", "praise", "complaint"]
"""A suspicion is an alert whose source address anyone could have forged."""
State = Literal["open", "confirmed", "dismissed", "mended"]

evidence = Table(
    "evidence",
    metadata,
    key("id", Text),
    required("device", Text, index=True),
    required("kind", Text),
    required("severity", Text),
    required("time", Double),
    required("title", Text),
    required("origin", Text),
    Column("author", Text, index=True),
    required("state", Text),
    Column("handled_at", Double),
    required("clean_reports", Integer),
)

step_states = Table(
    "step_states",
    metadata,
    key("device", Text),
    required("risk", Integer),
    required("reputation", Integer),
)


class Item(msgspec.Struct, gc=False):
    """One row of `evidence`, with its fields in the table's order."""

    id: str
    device: str
    kind: Kind
    severity: str
    time: float
    """When it happened, not when it was imported. For a rule that fired many times in a day, the last."""
    title: str
    origin: str = ""
    """An alert's address, the part of the device that a scan covered, or the owner behind feedback."""
    author: str | None = None
    """Who signed feedback: a peer's id or an owner's DID."""
    state: State = "open"
    handled_at: float | None = None
    """When an operator set `state`."""
    clean_reports: int = 0
    """How many the device has sent since, up to the most that any rule asks for."""


def item_id(device: str, *identity: object) -> str:
    return hashlib.sha256(msgspec.json.encode([1, device, *identity])).hexdigest()[:16]


def read_items(connection: Connection, device_ids: Iterable[str], *kinds: Kind) -> dict[str, list[Item]]:
    """By device. With no `kinds`, those of every kind."""
    query = select(evidence).where(evidence.c.kind.in_(kinds)) if kinds else select(evidence)
    found = defaultdict(list)
    for chunk in in_chunks(list(device_ids)):
        for row in connection.execute(query.where(evidence.c.device.in_(chunk))):
            found[row.device].append(Item(*row))
    return found


def write_items(connection: Connection, items: Iterable[Item]) -> None:
    upsert(connection, evidence, [asdict(item) for item in items])


def delete_items(connection: Connection, items: Sequence[Item]) -> None:
    for chunk in in_chunks(items):
        connection.execute(evidence.delete().where(evidence.c.id.in_([item.id for item in chunk])))

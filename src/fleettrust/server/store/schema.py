"""The tables. Times are Unix seconds by the server's clock. A change here needs a migration."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Integer,
    LargeBinary,
    MetaData,
    PrimaryKeyConstraint,
    Table,
    Text,
)

metadata = MetaData()

# SQLite makes a key its row id only when the type is spelled INTEGER.
Serial = BigInteger().with_variant(Integer, "sqlite")


def required(name: str, kind: Any, **options: Any) -> Column[Any]:
    return Column(name, kind, nullable=False, **options)


def key(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


head = Table(
    "head",
    metadata,
    key("origin", Text),
    required("size", BigInteger),
    required("frontier", LargeBinary),
    required("last_leaf", LargeBinary),
    required("signer", Text),
    required("anchored", BigInteger),
    required("model", Integer),
    required("generation", Text),
    required("clock", Double),
    required("halted", Text, server_default=""),
)

entries = Table(
    "entries",
    metadata,
    key("position", Serial),
    required("body", Text),
    required("leaf", LargeBinary),
    required("kind", Text),
    Column("device", Text, index=True),
    required("evidence", Text),
)

checkpoints = Table("checkpoints", metadata, key("size", Serial), required("note", Text))

anchors = Table(
    "anchors",
    metadata,
    key("size", Serial),
    required("tx_id", Text),
    required("block", BigInteger),
)

devices = Table(
    "devices",
    metadata,
    key("id", Text),
    required("did", Text, unique=True, index=True),
    required("owner", Text, index=True),
    required("registered_at", BigInteger),
    required("name", Text),
    required("profile", Text),
    required("simulated", Boolean),
    required("root", Text),
    required("vouched_level", Integer),
    required("attested", Boolean),
    required("link_key", Text),
    required("status_index", BigInteger),
    required("credential_serial", BigInteger),
    required("credential_issued", BigInteger),
    required("credential_expires", BigInteger),
    required("seq", BigInteger),
    required("last_request", Text),
    required("last_answer", Text),
    required("last_seen", BigInteger),
    required("seen_clock", Double),
    required("rate_mark", Double),
    Column("resynced_at", BigInteger),
    required("reports", BigInteger),
    required("recent", Text),
    Column("os_updated", BigInteger),
    Column("packages_updated", BigInteger),
    required("risk", Integer),
    required("reputation", Integer),
    Column("review_at", BigInteger, index=True),
    required("score", Double),
    required("low", Double),
    required("high", Double),
    required("scored", Text),
    required("reasons", Text),
    required("missing", Text),
    required("model", Integer),
    required("streak", Integer),
    required("held", Boolean),
    required("stale", Boolean),
    Column("override", Text),
    Column("override_until", BigInteger, index=True),
    Column("revoked_at", BigInteger),
    required("flag", Text),
    required("decision", Text, index=True),
    required("decided_at", BigInteger),
    required("entry", BigInteger),
    required("awaits_size", BigInteger),
)

retired_keys = Table(
    "retired_keys",
    metadata,
    key("did", Text),
    required("device", Text, index=True),
    required("status_index", BigInteger),
)

hardware = Table("hardware", metadata, key("id", Text), required("device", Text))

readings = Table(
    "readings",
    metadata,
    required("device", Text),
    required("slot", Integer),
    required("report", BigInteger),
    required("time", BigInteger),
    Column("cpu", Double),
    Column("ram", Double),
    required("security", Integer),
    Column("packet_loss", Double),
    required("risk", Integer),
    required("reputation", Integer),
    Column("os_freshness", Integer),
    Column("package_freshness", Integer),
    required("score", Double),
    required("low", Double),
    required("high", Double),
    PrimaryKeyConstraint("device", "slot"),
    sqlite_with_rowid=False,
)

parties = Table(
    "parties",
    metadata,
    key("name", Text),
    required("did", Text, unique=True, index=True),
    required("role", Text),
    required("keys", Text),
    required("added_at", BigInteger),
)

pairings = Table(
    "pairings",
    metadata,
    key("subject", Text),
    required("kind", Text),
    required("owner", Text),
    required("token", Text),
    required("expires", BigInteger),
    Column("used_by", Text),
)

outbox = Table(
    "outbox",
    metadata,
    Column("id", Serial, primary_key=True),
    required("device", Text),
    required("awaits_size", BigInteger),
    sqlite_autoincrement=True,
)

addresses = Table(
    "addresses",
    metadata,
    required("address", Text),
    required("device", Text, index=True),
    required("source", Text),
    required("first_seen", BigInteger),
    required("last_seen", BigInteger),
    PrimaryKeyConstraint("address", "device", "source", "first_seen"),
)

model_bases = Table("model_bases", metadata, key("digest", Text), required("content", LargeBinary))

models = Table(
    "models",
    metadata,
    key("version", Integer),
    required("created_at", BigInteger),
    required("summary", Text),
    required("recipe", Text),
)

settings = Table("settings", metadata, key("name", Text), required("value", Text))

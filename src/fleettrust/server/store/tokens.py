"""API tokens, and the console's sign-in links and sessions. Only digests of their secrets are stored."""

from sqlalchemy import BigInteger, Column, Table, Text

from fleettrust.server.store.schema import key, metadata, required

tokens = Table(
    "tokens",
    metadata,
    key("name", Text),
    required("digest", Text, unique=True, index=True),
    required("role", Text),
    required("created_at", BigInteger),
    required("created_by", Text),
    Column("expires_at", BigInteger),
    Column("revoked_at", BigInteger),
)

sessions = Table(
    "sessions",
    metadata,
    key("digest", Text),
    required("kind", Text),
    required("token", Text),
    required("expires_at", BigInteger),
)

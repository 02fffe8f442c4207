"""The indexes that keep listings quick in a large fleet.

None is on a column that a routine report changes, so sorting by score or by last report scans the table.
"""

from sqlalchemy import ColumnElement, Index, Text, literal_column

from fleettrust.server.store.schema import devices, entries, pairings


def _constant(text: str) -> ColumnElement[str]:
    """A database uses a partial index only if the query repeats its condition, with no parameter in it."""
    return literal_column(f"'{text}'", Text)


NOT_TRUSTED = devices.c.decision != _constant("trusted")
MARKED = (devices.c.held | (devices.c.flag != _constant(""))) & (devices.c.decision != _constant("revoked"))
"""Held or flagged, and so waiting for an operator."""
_UNUSED = pairings.c.used_by.is_(None)

Index("ix_devices_name", devices.c.name, devices.c.id)
Index("ix_devices_marked", devices.c.decided_at, sqlite_where=MARKED, postgresql_where=MARKED)
Index(
    "ix_devices_not_trusted",
    devices.c.decision,
    devices.c.decided_at,
    sqlite_where=NOT_TRUSTED,
    postgresql_where=NOT_TRUSTED,
)
Index("ix_entries_kind", entries.c.kind, entries.c.position)
Index("ix_pairings_unused", pairings.c.expires, sqlite_where=_UNUSED, postgresql_where=_UNUSED)

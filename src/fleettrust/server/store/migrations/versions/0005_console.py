"""Indexes for listings."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_index("ix_devices_name", "devices", ["name", "id"])
    op.create_index("ix_entries_kind", "entries", ["kind", "position"])
    held = "held = 1" if op.get_bind().dialect.name == "sqlite" else "held"
    for name, table, columns, condition in (
        ("ix_devices_marked", "devices", ["decided_at"], f"({held} OR flag != '') AND decision != 'revoked'"),
        ("ix_devices_not_trusted", "devices", ["decision", "decided_at"], "decision != 'trusted'"),
        ("ix_pairings_unused", "pairings", ["expires"], "used_by IS NULL"),
    ):
        where = sa.text(condition)
        op.create_index(name, table, columns, sqlite_where=where, postgresql_where=where)

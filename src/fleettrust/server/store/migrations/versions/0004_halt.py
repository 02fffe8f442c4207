"""The halt after a restore."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("head", sa.Column("halted", sa.Text(), nullable=False, server_default=""))

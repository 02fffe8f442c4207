"""Evidence, and each device's state at the last step of the forecast."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "evidence",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("device", sa.Text(), nullable=False, index=True),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("severity", sa.Text(), nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.Column("title", sa.Text(), nullable=False),
        sa.Column("origin", sa.Text(), nullable=False),
        sa.Column("author", sa.Text(), index=True),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("handled_at", sa.Double()),
        sa.Column("clean_reports", sa.Integer(), nullable=False),
    )
    op.create_table(
        "step_states",
        sa.Column("device", sa.Text(), primary_key=True),
        sa.Column("risk", sa.Integer(), nullable=False),
        sa.Column("reputation", sa.Integer(), nullable=False),
    )

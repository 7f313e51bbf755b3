"""A lease for the scheduler, counters that tell a service when what it has read is stale, and indexes for lists."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("leader", sa.Column("holder", sa.String(), nullable=False, server_default=""))
    op.add_column("leader", sa.Column("renewed_at", sa.BigInteger(), nullable=False, server_default="0"))
    op.add_column("site", sa.Column("revision", sa.BigInteger(), nullable=False, server_default="0"))
    reopenings = op.create_table(
        "reopenings",
        sa.Column("id", sa.Integer(), nullable=False, autoincrement=False),
        sa.Column("so_far", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_reopenings"),
    )
    op.bulk_insert(reopenings, [{"id": 1, "so_far": 0}])
    op.drop_index("ix_job_status_state_owner", "job_status")
    op.create_index("ix_job_status_state_job_id_owner", "job_status", ["state", "job_id", "owner"])
    is_rescue = sa.text("lane = 'starved'")
    op.create_index("ix_charges_lane", "charges", ["lane"], sqlite_where=is_rescue, postgresql_where=is_rescue)

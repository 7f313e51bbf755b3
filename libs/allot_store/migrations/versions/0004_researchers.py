"""Groups, dependencies, sessions, secrets, notifications and the use of GPUs."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_BIG, _TEXT = sa.BigInteger(), sa.String()
_SERIAL = _BIG.with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    for table, name, kind in (
        ("jobs", "group_id", _BIG),
        ("jobs", "member", sa.Integer()),
        ("jobs", "replaced_by", _BIG),
        ("jobs", "wanted_attempts", sa.Integer()),
        ("job_status", "terms", sa.JSON()),
        ("job_status", "gate", _TEXT),
        ("job_status", "gate_details", sa.JSON()),
        ("tokens", "job_id", _BIG),
    ):
        op.add_column(table, sa.Column(name, kind))
    in_a_group = sa.text("group_id IS NOT NULL")
    op.create_index(
        "ix_jobs_group_id_id", "jobs", ["group_id", "id"], sqlite_where=in_a_group, postgresql_where=in_a_group
    )
    op.create_table(
        "groups",
        *_required(id=_SERIAL, owner=_TEXT, submitted_at=_BIG),
        *_optional(name=_TEXT, limit=sa.Integer(), idempotency_key=_TEXT, request_digest=_TEXT),
        sa.PrimaryKeyConstraint("id", name="pk_groups"),
        sa.ForeignKeyConstraint(["owner"], ["users.name"], name="fk_groups_owner"),
        sa.UniqueConstraint("owner", "idempotency_key", name="uq_groups_owner_idempotency_key"),
    )
    op.create_table(
        "secrets",
        *_required(owner=_TEXT, name=_TEXT, sealed=sa.LargeBinary(), set_at=_BIG),
        sa.PrimaryKeyConstraint("owner", "name", name="pk_secrets"),
        sa.ForeignKeyConstraint(["owner"], ["users.name"], name="fk_secrets_owner"),
    )
    op.create_table(
        "gpu_use",
        *_required(job_id=_BIG, attempt=sa.Integer(), replica=sa.Integer(), samples=sa.JSON(), last_mark=_BIG),
        *_optional(idle_since=_BIG),
        sa.PrimaryKeyConstraint("job_id", "attempt", "replica", name="pk_gpu_use"),
    )
    op.create_table(
        "idle_time",
        *_required(day=sa.Integer(), cluster=_TEXT, budget_id=_TEXT, person=_TEXT, amount=_BIG),
        sa.PrimaryKeyConstraint("day", "cluster", "budget_id", "person", name="pk_idle_time"),
    )
    op.create_table(
        "notifications",
        *_required(id=_TEXT, subject=_TEXT, job_id=_BIG, attempt=sa.Integer(), event=_TEXT, destination=_TEXT),
        *_required(text=_TEXT, at=_BIG, state=_TEXT, tries=sa.Integer(), due_at=_BIG),
        *_optional(trouble=_TEXT),
        sa.PrimaryKeyConstraint("id", name="pk_notifications"),
    )
    op.create_index("ix_notifications_subject", "notifications", ["subject"])
    op.create_index("ix_notifications_state_due_at", "notifications", ["state", "due_at"])


def _required(**types: sa.types.TypeEngine[Any]) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name, kind in types.items()]


def _optional(**types: sa.types.TypeEngine[Any]) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name, kind in types.items()]

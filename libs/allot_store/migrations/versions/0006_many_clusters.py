"""Budgets' regions and calendars, classes, itineraries, MIG, bookings and forecasts."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

_BIG, _INT, _TEXT, _JSON = sa.BigInteger(), sa.Integer(), sa.String(), sa.JSON()
_SERIAL = _BIG.with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    for table, name, kind in (
        ("budget_terms", "rules", _JSON),
        ("jobs", "job_class", _TEXT),
        ("job_status", "itinerary", _JSON),
        ("node_status", "devices", _JSON),
    ):
        op.add_column(table, sa.Column(name, kind))
    in_a_class = sa.text("job_class IS NOT NULL")
    op.create_index(
        "ix_jobs_job_class_id", "jobs", ["job_class", "id"], sqlite_where=in_a_class, postgresql_where=in_a_class
    )

    op.create_table(
        "bookings",
        *_required(id=_SERIAL, author=_TEXT, budget_id=_TEXT, cluster=_TEXT, gpus=_INT, since=_BIG),
        *_required(reason=_TEXT, warm_up=_BIG),
        *_optional(until=_BIG, group_id=_BIG, replicas=_INT, cancelled_by=_TEXT),
        *_optional(idempotency_key=_TEXT, request_digest=_TEXT),
        sa.PrimaryKeyConstraint("id", name="pk_bookings"),
        sa.UniqueConstraint("author", "idempotency_key", name="uq_bookings_author_idempotency_key"),
        sa.ForeignKeyConstraint(["budget_id"], ["budgets.id"], name="fk_bookings_budget_id"),
    )
    op.create_table(
        "booking_status",
        *_required(booking_id=_BIG, state=_TEXT, message=_TEXT, held_gpus=_INT, stakes=_JSON),
        sa.PrimaryKeyConstraint("booking_id", name="pk_booking_status"),
        sa.ForeignKeyConstraint(["booking_id"], ["bookings.id"], name="fk_booking_status_booking_id"),
    )
    op.create_index("ix_booking_status_state", "booking_status", ["state"])
    op.create_table(
        "forecasts",
        *_required(job_id=_BIG, made_at=_BIG, details=_JSON),
        *_optional(run_time=_BIG),
        sa.PrimaryKeyConstraint("job_id", name="pk_forecasts"),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_forecasts_job_id"),
    )


def _required(**types: sa.types.TypeEngine[Any]) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name, kind in types.items()]


def _optional(**types: sa.types.TypeEngine[Any]) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name, kind in types.items()]

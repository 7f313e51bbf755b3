"""The environments that jobs inherit, what nodes tell the owners of jobs, and extensions of protection."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    _make_room_for_gaps()
    _store_long_lists_once()
    _let_records_be_set_aside()
    _date_the_ledger()
    _record_grants()
    _keep_receipts()
    _store_batch_scripts()
    op.add_column("maintenance_windows", sa.Column("cancelled_openings", sa.JSON()))
    op.add_column("jobs", sa.Column("environment_id", sa.String()))
    op.add_column("job_status", sa.Column("waiting_since", sa.BigInteger()))
    op.add_column("job_status", sa.Column("disk_suspect_in", sa.BigInteger()))
    op.add_column("job_status", sa.Column("requeued_at", sa.BigInteger()))
    ended = sa.text("ended_at IS NOT NULL")
    by_end = ["ended_at", "job_id", "owner"]
    op.create_index(
        "ix_job_status_ended_at_job_id_owner", "job_status", by_end, sqlite_where=ended, postgresql_where=ended
    )
    op.add_column("attempts", sa.Column("requeued_by", sa.String()))
    op.add_column("attempts", sa.Column("signals", sa.JSON()))
    op.create_table(
        "environments",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("sealed", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_environments"),
    )
    op.create_table(
        "attempt_notices",
        sa.Column("job_id", sa.BigInteger(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("notices", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("job_id", "attempt", name="pk_attempt_notices"),
    )
    op.create_table(
        "job_steps",
        sa.Column("job_id", sa.BigInteger(), nullable=False),
        *(sa.Column(name, sa.Integer(), nullable=False) for name in ("attempt", "number")),
        sa.Column("started_at", sa.BigInteger(), nullable=False),
        sa.Column("ended_at", sa.BigInteger()),
        sa.Column("figures", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("job_id", "attempt", "number", name="pk_job_steps"),
    )
    op.create_table(
        "extensions",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("job_id", sa.BigInteger(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("until", sa.BigInteger(), nullable=False),
        sa.Column("refusal", sa.String()),
        sa.Column("remedy", sa.String(), nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_extensions_job_id"),
        sa.PrimaryKeyConstraint("id", name="pk_extensions"),
    )
    _shut_out_the_disabled()


def _store_batch_scripts() -> None:
    op.create_table(
        "scripts",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("owner", sa.String(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_scripts"),
    )
    in_a_group = sa.text("group_id IS NOT NULL")
    op.create_index(
        "ix_jobs_group_id_member", "jobs", ["group_id", "member"], sqlite_where=in_a_group, postgresql_where=in_a_group
    )


def _make_room_for_gaps() -> None:
    """A restore skips the numbers that were given out after its backup."""
    for name, column in (("site", "attempt_floor"), ("site", "last_restored_job"), ("job_status", "last_attempt")):
        op.add_column(name, sa.Column(column, sa.BigInteger(), nullable=False, server_default="0"))
    op.execute("UPDATE job_status SET last_attempt = attempts")
    if (connection := op.get_bind()).dialect.name != "sqlite":
        return
    # SQLite remembers skipped ids only for a table that was created with AUTOINCREMENT.
    op.execute("PRAGMA defer_foreign_keys = ON")
    for name in (
        "groups",
        "bookings",
        "maintenance_windows",
        "rollouts",
        "node_events",
        "dated_edits",
        "time_requests",
    ):
        table = sa.Table(name, sa.MetaData(), autoload_with=connection, sqlite_autoincrement=True)
        op.execute(f'CREATE TABLE kept AS SELECT * FROM "{name}"')
        table.drop(connection)
        table.create(connection)
        op.execute(f'INSERT INTO "{name}" SELECT * FROM kept')
        op.execute("DROP TABLE kept")


def _date_the_ledger() -> None:
    """News says when it happened, and what the scheduler hears late corrects the past."""
    op.add_column("outbox", sa.Column("at", sa.BigInteger()))
    op.add_column("levels", sa.Column("cap", sa.BigInteger()))
    op.create_table(
        "demand_corrections",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        *(sa.Column(name, sa.String(), nullable=False) for name in ("cluster", "budget_id")),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("since", "until", "rate")),
        sa.PrimaryKeyConstraint("id", name="pk_demand_corrections"),
    )
    op.create_index("ix_demand_corrections_until", "demand_corrections", ["until"])
    names = ("cluster", "budget_id", "booking", "node", "credit_for")
    op.create_table(
        "booked_charges",
        *(sa.Column(name, sa.String(), nullable=False) for name in names),
        sa.Column("since", sa.BigInteger(), nullable=False),
        sa.Column("until", sa.BigInteger()),
        sa.Column("rate", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint(*names, "since", name="pk_booked_charges"),
    )
    op.create_index("ix_booked_charges_until", "booked_charges", ["until"])
    # An open sum ends with the last of the leaf's bookings, if the scheduler is not back before then.
    last_booking = """
        SELECT CAST(b.id AS VARCHAR) FROM bookings b JOIN booking_status s ON s.booking_id = b.id
        WHERE l.until IS NULL AND b.cluster = l.cluster AND b.budget_id = l.budget_id AND s.held_gpus > 0
        ORDER BY b.until IS NULL DESC, b.until DESC LIMIT 1"""
    op.execute(f"""
        INSERT INTO booked_charges ({", ".join(names)}, since, until, rate)
        SELECT cluster, budget_id, COALESCE(({last_booking}), ''), '', '', since, until, rate
        FROM levels l WHERE kind = 'booked'""")
    op.execute("DELETE FROM levels WHERE kind = 'booked'")


def _record_grants() -> None:
    """Until now only their notes tied a request and a dated edit to the versions that they made."""
    op.add_column("dated_edits", sa.Column("version", sa.Integer()))
    op.add_column("dated_edits", sa.Column("overridden", sa.JSON()))
    grants = op.create_table(
        "grants",
        sa.Column("request_id", sa.BigInteger(), nullable=False),
        *(sa.Column(name, sa.String(), nullable=False) for name in ("budget_id", "cluster")),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("dated_edit_id", sa.BigInteger()),
        sa.Column("aspect", sa.String(), nullable=False),
        *(sa.Column(name, sa.Float()) for name in ("weight", "due")),
        sa.Column("last_earlier_edit", sa.BigInteger(), nullable=False),
        sa.Column("overridden_by", sa.Integer()),
        sa.Column("message", sa.String()),
        sa.ForeignKeyConstraint(["request_id"], ["time_requests.id"], name="fk_grants_request_id"),
        sa.PrimaryKeyConstraint("request_id", name="pk_grants"),
    )
    connection = op.get_bind()
    dated, requests, history = (
        sa.Table(name, sa.MetaData(), autoload_with=connection)
        for name in ("dated_edits", "time_requests", "revisions")
    )

    def first(table: sa.Table, *conditions: Any) -> Any:
        return connection.execute(table.select().where(*conditions).order_by(*table.primary_key).limit(1)).first()

    def revert_of(version: int) -> Any:
        return first(history, history.c.version > version, history.c.note.endswith(f"(reverts version {version})"))

    for edit in connection.execute(dated.select().where(dated.c.state != "pending")).all():
        at_once = (history.c.note == edit.note) & (history.c.author == edit.author) & (history.c.at >= edit.since)
        later = first(history, history.c.note.endswith(f"(dated edit {edit.id} begins)"))
        if (begun := later or first(history, at_once)) and (later or begun.differences == edit.differences):
            values = {"version": begun.version}
            if edit.state == "active" and (revert := revert_of(begun.version)):
                values |= {"state": "cancelled", "message": f"Version {revert.version} reverted it."}
            connection.execute(dated.update().where(dated.c.id == edit.id).values(values))

    for request in connection.execute(requests.select().where(requests.c.state == "approved")).all():
        mark = history.c.note.endswith(f"(request {request.id} of {request.requester})", autoescape=True)
        if not (made := first(history, mark, history.c.author == request.decided_by)):
            continue
        edit, message = first(dated, dated.c.version == made.version), None
        if revert := revert_of(made.version):
            message = f"Version {revert.version} reverted it."
        elif edit and edit.state != "active" and edit.until is not None:
            message = "It was cancelled." if edit.state == "cancelled" else "Its time is over."
        shares = ((aspect, value) for _, aspect, _, value in made.patch or [] if aspect.startswith("share"))
        row = dict(zip(("aspect", "weight"), next(shares, ("cap", None)), strict=True), message=message)
        row |= {"request_id": request.id, "budget_id": request.budget_id, "cluster": request.cluster}
        row |= {"version": made.version, "dated_edit_id": edit and edit.id}
        earlier = sa.select(sa.func.max(dated.c.id)).where(dated.c.version < made.version)
        connection.execute(grants.insert().values(row | {"last_earlier_edit": connection.scalar(earlier) or 0}))
        if message:
            connection.execute(requests.update().where(requests.c.id == request.id).values(state="ended"))


def _let_records_be_set_aside() -> None:
    op.create_table(
        "set_aside",
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("since", sa.BigInteger(), nullable=False),
        sa.Column("error", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("kind", "name", name="pk_set_aside"),
    )
    op.create_table(
        "earlier_settings",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("settings", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_earlier_settings"),
    )


def _keep_receipts() -> None:
    op.create_table(
        "receipts",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("entries", sa.String(), nullable=False),
        sa.Column("at", sa.BigInteger(), nullable=False),
        sa.Column("notice", sa.String(), nullable=False),
        sa.Column("address", sa.String()),
        sa.PrimaryKeyConstraint("id", name="pk_receipts"),
    )
    op.create_index("ix_receipts_at", "receipts", ["at"])


def _store_long_lists_once() -> None:
    op.create_table(
        "shared_lists",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("lists", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_shared_lists"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "barriers",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("awaited", sa.JSON(), nullable=False),
        sa.Column("message", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_barriers"),
    )


def _shut_out_the_disabled() -> None:
    """Until now their jobs could still start. Their tokens are revoked if they are ever enabled again."""
    theirs = """held_by IS NULL AND cancelled_by IS NULL AND owner IN (SELECT name FROM users WHERE disabled)
        AND NOT EXISTS (SELECT 1 FROM job_status s WHERE s.job_id = jobs.id AND s.ended_at IS NOT NULL)"""
    op.execute(f"INSERT INTO outbox (topic, job_id, details) SELECT 'job', id, '{{}}' FROM jobs WHERE {theirs}")
    op.execute(f"UPDATE jobs SET held_by = '(disabled)' WHERE {theirs}")

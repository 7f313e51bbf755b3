"""The budget tree and the ledger."""

from typing import Any

from sqlalchemy import Index
from sqlmodel import Field, SQLModel

from allot_store.tables.columns import NEVER_REUSES_IDS, big, json, serial


class BudgetRow(SQLModel, table=True):
    __tablename__ = "budgets"

    id: str = Field(primary_key=True)


class TermsRow(SQLModel, table=True):
    """A budget's name, place, shares and cap, from one edit to the next."""

    __tablename__ = "budget_terms"

    budget_id: str = Field(primary_key=True, foreign_key="budgets.id")
    version: int = Field(primary_key=True)
    since: int = big()
    until: int | None = big(default=None, index=True)
    name: str
    parent_id: str | None = Field(foreign_key="budgets.id")
    share: float
    cluster_shares: dict[str, float] = json()
    cap: int | None
    archived: bool
    rules: dict[str, Any] | None = json(default=None)
    """Its `regions`, `calendar` and `order`, as a file has them."""


class MembershipRow(SQLModel, table=True):
    __tablename__ = "memberships"

    budget_id: str = Field(primary_key=True, foreign_key="budgets.id")
    person: str = Field(primary_key=True, foreign_key="users.name", index=True)
    role: str


class RevisionRow(SQLModel, table=True):
    __tablename__ = "revisions"

    version: int = Field(primary_key=True, sa_column_kwargs={"autoincrement": False})
    at: int = big()
    author: str
    note: str
    differences: list[str] = json()
    patch: list[Any] | None = json(default=None)
    """See `budget_patches`. None for the first version, and for those from before schema 0003."""


class DatedEditRow(SQLModel, table=True):
    __tablename__ = "dated_edits"
    __table_args__ = (NEVER_REUSES_IDS,)

    id: int = serial()
    author: str
    note: str
    state: str = Field(index=True)
    since: int = big()
    until: int | None = big()
    patch: list[Any] = json()
    """What it is to do, and once it has begun, what it did."""
    moves: dict[str, str] = json()
    differences: list[str] = json()
    message: str | None = None
    version: int | None = None
    """With which it began."""
    overridden: list[Any] | None = json(default=None)
    """What was set for good since it began: each a budget's id, an aspect, and the version that did."""


class TimeRequestRow(SQLModel, table=True):
    __tablename__ = "time_requests"
    __table_args__ = (NEVER_REUSES_IDS,)

    id: int = serial()
    requester: str
    budget_id: str
    cluster: str
    gpus: float
    reason: str
    requested_at: int = big()
    until: int | None = big()
    state: str = Field(index=True)
    decided_by: str | None = None
    answer: str | None = None


class GrantRow(SQLModel, table=True):
    """What the approval of a request did. See `allot_core.fairshare.grants.Grant`."""

    __tablename__ = "grants"

    request_id: int = big(primary_key=True, foreign_key="time_requests.id")
    budget_id: str
    cluster: str
    version: int
    dated_edit_id: int | None = big()
    aspect: str
    weight: float | None
    """None if it only lifted a cap."""
    due: float | None
    last_earlier_edit: int = big()
    overridden_by: int | None = None
    """The version that ended it by setting its aspect again."""
    message: str | None = None
    """Why it has ended."""


class PreviewRow(SQLModel, table=True):
    __tablename__ = "previews"

    id: str = Field(primary_key=True)
    owner: str
    state: str = Field(index=True)
    progress: float = 0
    requested_at: int = big()
    touched_at: int = big()
    patch: list[Any] = json()
    moves: dict[str, str] = json()
    differences: list[str] = json()
    message: str | None = None
    result: dict[str, Any] | None = json(default=None)


class JobMoveRow(SQLModel, table=True):
    """Where an edit or its owner moved a job. It overrides the budget that the job was submitted to.

    The API writes it too. Both lock the site first.
    """

    __tablename__ = "job_moves"

    job_id: int = big(primary_key=True, foreign_key="jobs.id")
    budget_id: str = Field(foreign_key="budgets.id", index=True)


class SettledDayRow(SQLModel, table=True):
    """A past day, counted from 1970 in UTC, whose ledger entries are complete."""

    __tablename__ = "settled_days"

    day: int = Field(primary_key=True, sa_column_kwargs={"autoincrement": False})


class ReopeningsRow(SQLModel, table=True):
    """One row, which counts how often settled days were reopened. Whoever writes the ledger locks it."""

    __tablename__ = "reopenings"

    id: int = Field(primary_key=True, sa_column_kwargs={"autoincrement": False})
    so_far: int = big()


class LedgerRow(SQLModel, table=True):
    """Amounts are thousandths of the resource times milliseconds."""

    __tablename__ = "ledger"

    id: int = serial()
    day: int = Field(index=True)
    resource: str
    cluster: str
    budget_id: str | None
    person: str | None
    used: int = big()
    free: int = big()
    entitled: int = big()
    owed: int = big()


class ReportRow(SQLModel, table=True):
    __tablename__ = "reports"

    id: str = Field(primary_key=True)
    owner: str
    query: dict[str, Any] = json()
    requested_at: int = big()
    state: str = Field(index=True)
    message: str | None = None
    as_csv: str | None = None
    as_json: str | None = None


class ForecastRow(SQLModel, table=True):
    __tablename__ = "forecasts"

    job_id: int = big(primary_key=True, foreign_key="jobs.id")
    made_at: int = big()
    run_time: int | None = big()
    """The median, which is all that the scheduler reads."""
    details: dict[str, Any] = json()


class NotificationRow(SQLModel, table=True):
    __tablename__ = "notifications"
    __table_args__ = (Index(None, "state", "due_at"),)

    id: str = Field(primary_key=True)
    """The same for the same event and destination, however often that is noticed."""
    subject: str = Field(index=True)
    """The id of a job or a group, or `nodes/` and a name."""
    job_id: int = big()
    attempt: int
    event: str
    destination: str
    text: str
    at: int = big()
    state: str
    tries: int
    due_at: int = big()
    trouble: str | None = None

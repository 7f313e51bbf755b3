"""The tables that the budget service and its worker write: the tree, its edits, the ledger and background work."""

from typing import Any

from sqlalchemy import Index
from sqlmodel import Field, SQLModel

from allot_store.tables.columns import NEVER_REUSES_IDS, big, json, serial


class BudgetRow(SQLModel, table=True):
    """The stable id of a budget. All else about it can change, and is in `TermsRow`."""

    __tablename__ = "budgets"

    id: str = Field(primary_key=True)


class TermsRow(SQLModel, table=True):
    """A budget's name, parent, shares and cap, as they were from one edit to the next."""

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
    """Its `regions`, `calendar` and `order`, in the form that they have in a budgets file."""


class MembershipRow(SQLModel, table=True):
    """A person's role in a budget, as a member or a manager."""

    __tablename__ = "memberships"

    budget_id: str = Field(primary_key=True, foreign_key="budgets.id")
    person: str = Field(primary_key=True, foreign_key="users.name", index=True)
    role: str


class RevisionRow(SQLModel, table=True):
    """One version of the budget tree, with who made it and what it changed."""

    __tablename__ = "revisions"

    version: int = Field(primary_key=True, sa_column_kwargs={"autoincrement": False})
    at: int = big()
    author: str
    note: str
    differences: list[str] = json()
    patch: list[Any] | None = json(default=None)
    """What it changed, as `allot_store.budget_edits.patches` stores that.

    It is None for the first version and for one that a restore made.
    """


class DatedEditRow(SQLModel, table=True):
    """An edit of the budgets that begins at a set time, and may be undone at another."""

    __tablename__ = "dated_edits"
    __table_args__ = (NEVER_REUSES_IDS,)

    id: int = serial()
    author: str
    note: str
    state: str = Field(index=True)
    since: int = big()
    until: int | None = big()
    patch: list[Any] = json()
    """What the edit is to change or, once it has begun, what it did change."""
    moves: dict[str, str] = json()
    differences: list[str] = json()
    message: str | None = None
    version: int | None = None
    """The version of the tree with which the edit began."""
    overridden: list[Any] | None = json(default=None)
    """What other edits have set for good since it began. Each entry has a budget's id, an aspect and a version."""


class TimeRequestRow(SQLModel, table=True):
    """A person's request for more GPUs for a budget, and the manager's answer."""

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
    """What the approval of a request has changed. `allot_core.fairshare.grants.Grant` explains the fields."""

    __tablename__ = "grants"

    request_id: int = big(primary_key=True, foreign_key="time_requests.id")
    budget_id: str
    cluster: str
    version: int
    dated_edit_id: int | None = big()
    aspect: str
    weight: float | None
    """The share weight that was set. It is None if the approval only lifted a cap."""
    due: float | None
    last_earlier_edit: int = big()
    overridden_by: int | None = None
    """The version of the tree that ended the grant by setting the same aspect again."""
    message: str | None = None
    """Why the grant has ended."""


class PreviewRow(SQLModel, table=True):
    """A simulation of what an edit of the budgets would do, with its progress and its result."""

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


class SettledDayRow(SQLModel, table=True):
    """A past day whose ledger entries are complete. Days are counted from 1970 in UTC."""

    __tablename__ = "settled_days"

    day: int = Field(primary_key=True, sa_column_kwargs={"autoincrement": False})


class ReopeningsRow(SQLModel, table=True):
    """The one row that counts how often settled days were reopened. Whoever writes the ledger locks it."""

    __tablename__ = "reopenings"

    id: int = Field(primary_key=True, sa_column_kwargs={"autoincrement": False})
    so_far: int = big()


class LedgerRow(SQLModel, table=True):
    """One day's use and entitlement of a budget or person.

    Amounts are thousandths of the resource times milliseconds.
    """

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
    """A usage report that someone has asked for, and its result once the worker has made it."""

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
    """The latest forecast for a job."""

    __tablename__ = "forecasts"

    job_id: int = big(primary_key=True, foreign_key="jobs.id")
    made_at: int = big()
    run_time: int | None = big()
    """The median of its predicted running time, which is all that the scheduler reads."""
    details: dict[str, Any] = json()


class NotificationRow(SQLModel, table=True):
    """One message to one destination, with the state of its delivery."""

    __tablename__ = "notifications"
    __table_args__ = (Index(None, "state", "due_at"),)

    id: str = Field(primary_key=True)
    """It is derived from the event and the destination, so an event that is noticed twice is sent once."""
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

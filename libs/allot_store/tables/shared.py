"""The tables that any service may write: the outbox, the audit log, and the moves of jobs between budgets."""

from typing import Any

from sqlmodel import Field, SQLModel

from allot_store.tables.columns import NEVER_REUSES_IDS, big, json, serial


class OutboxRow(SQLModel, table=True):
    """An event for another service, which deletes the row in the transaction that acts on it."""

    __tablename__ = "outbox"

    id: int = serial()
    topic: str = Field(index=True)
    at: int | None = big(default=None)
    """When the event happened. It is None in rows from before schema 0008."""
    job_id: int | None = big(default=None)
    details: dict[str, Any] = json()


class AuditRow(SQLModel, table=True):
    """One entry in the audit log, which says who did what and when."""

    __tablename__ = "audit"
    __table_args__ = (NEVER_REUSES_IDS,)

    id: int = serial()
    at: int = big()
    actor: str = Field(index=True)
    action: str
    subject: str = Field(index=True)
    details: dict[str, Any] = json()


class JobMoveRow(SQLModel, table=True):
    """The budget to which an edit or its owner has moved a job. It overrides the one that the job was submitted to.

    Both the API and the budget service write it, and both lock the site first.
    """

    __tablename__ = "job_moves"

    job_id: int = big(primary_key=True, foreign_key="jobs.id")
    budget_id: str = Field(foreign_key="budgets.id", index=True)

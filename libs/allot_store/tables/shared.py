"""The two tables that every service appends to, in the transaction of the change that they record."""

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

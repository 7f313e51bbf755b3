"""Identities, settings, job specs and requests."""

from typing import Any

from sqlalchemy import Index, UniqueConstraint
from sqlmodel import Field, SQLModel

from allot_store.tables.columns import big, json, serial


class SiteRow(SQLModel, table=True):
    __tablename__ = "site"

    id: str = Field(primary_key=True)
    settings: dict[str, Any] = json()
    revision: int = big(default=0)
    """Counts up when the settings or any node changes."""
    simulated_until: int | None = big(default=None)
    """In a demo, all that lies before this was made up."""


class UserRow(SQLModel, table=True):
    __tablename__ = "users"

    name: str = Field(primary_key=True)
    admin: bool = False
    account: str | None = None
    disabled: bool = False


class TokenRow(SQLModel, table=True):
    __tablename__ = "tokens"

    id: str = Field(primary_key=True)
    owner: str = Field(foreign_key="users.name", index=True)
    digest: str = Field(unique=True)
    label: str
    created_at: int = big()
    revoked_at: int | None = big(default=None)


class SignInRow(SQLModel, table=True):
    """A browser's session, or a link that starts one. It is good only while its token is."""

    __tablename__ = "sign_ins"

    digest: str = Field(primary_key=True)
    token_id: str = Field(foreign_key="tokens.id")
    is_link: bool
    expires_at: int = big()


class DraftRow(SQLModel, table=True):
    """What someone has changed in the console and not applied yet."""

    __tablename__ = "drafts"

    owner: str = Field(primary_key=True, foreign_key="users.name")
    patch: list[Any] = json()


class NodeRow(SQLModel, table=True):
    __tablename__ = "nodes"

    name: str = Field(primary_key=True)
    cluster: str
    token_digest: str | None = Field(unique=True)
    """None once the node is removed."""
    hardware: dict[str, Any] | None = json(default=None)
    """None until its agent joins."""
    drain_reason: str | None = None

    @property
    def removed(self) -> bool:
        return self.token_digest is None


class JobRow(SQLModel, table=True):
    __tablename__ = "jobs"
    __table_args__ = (
        UniqueConstraint("owner", "idempotency_key"),
        Index(None, "owner", "id"),
        Index(None, "budget_id", "id"),
        {"sqlite_autoincrement": True},
    )

    id: int = serial()
    owner: str = Field(foreign_key="users.name")
    name: str | None = Field(index=True)
    budget_id: str | None = Field(foreign_key="budgets.id")
    """As submitted. See `JobMoveRow`."""
    free: bool
    spec: dict[str, Any] = json()
    """With the site's defaults filled in."""
    submitted_at: int = big()
    idempotency_key: str | None = None
    request_digest: str | None = None
    held_by: str | None = None
    cancelled_by: str | None = None

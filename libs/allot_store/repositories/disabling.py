"""Revokes all tokens and holds all jobs of a person who is disabled."""

from typing import Any

from sqlalchemy import ColumnElement
from sqlmodel import Session, col, delete, select, update

from allot_store import journal
from allot_store.db.database import batches
from allot_store.repositories.live_jobs import live_ids
from allot_store.tables.api import JobRow, SignInRow, TokenRow

HELD_BY_DISABLING = "(disabled)"


def revoke_tokens(session: Session, owner: str, now: int) -> int:
    """Revokes a person's tokens and ends their browser sessions. Returns how many tokens it has revoked."""
    theirs = col(TokenRow.owner) == owner
    session.exec(delete(SignInRow).where(col(SignInRow.token_id).in_(select(TokenRow.id).where(theirs))))
    unrevoked = update(TokenRow).where(theirs, col(TokenRow.revoked_at).is_(None))
    return session.exec(unrevoked.values(revoked_at=now)).rowcount


def hold_jobs(session: Session, owner: str) -> None:
    """Holds all of a person's jobs, running ones too, so that none starts another attempt.

    An earlier hold stays as it is.
    """
    _change_holder(session, owner, col(JobRow.held_by).is_(None), HELD_BY_DISABLING)


def release_jobs(session: Session, owner: str) -> int:
    """Lifts only the holds that `hold_jobs` made, and returns how many those were."""
    return _change_holder(session, owner, col(JobRow.held_by) == HELD_BY_DISABLING, None)


def is_live_job_of(owner: str) -> ColumnElement[bool]:
    return col(JobRow.id).in_(live_ids(owner)) & col(JobRow.cancelled_by).is_(None)


def _change_holder(session: Session, owner: str, which: ColumnElement[Any], holder: str | None) -> int:
    # The newest first, so that no member of a group takes the place of one that has just been held.
    ids = session.exec(select(JobRow.id).where(is_live_job_of(owner), which).order_by(col(JobRow.id).desc())).all()
    for some in batches(ids):
        session.exec(update(JobRow).where(col(JobRow.id).in_(some)).values(held_by=holder))
    if ids:
        journal.post_jobs(session, ids if holder else reversed(ids))
    return len(ids)

"""Builds previews of edits in the worker. Each request is a database row, so a lost or repeated task does no harm."""

import logging
import secrets
import time

from sqlalchemy import ColumnElement
from sqlmodel import Session, col, delete, select, update

from allot_budget.edits.applying import ValidatedEdit
from allot_core.api.units import DAY, MINUTE, SECOND
from allot_protocol.base import units
from allot_protocol.base.problems import ProblemError
from allot_protocol.models.previews import Preview
from allot_store.budget_edits import patches
from allot_store.db import Database, DatabaseAwayError
from allot_store.tables import PreviewRow, UserRow

PENDING, RUNNING, READY, FAILED = "pending", "running", "ready", "failed"

_OVERDUE, _ABANDONED = 5 * SECOND, MINUTE
_LONGEST_MINUTES = 10
_IS_UNFINISHED = col(PreviewRow.state).in_([PENDING, RUNNING])

_log = logging.getLogger(__name__)


class _SupersededError(Exception):
    pass


def request(session: Session, user: UserRow, edit: ValidatedEdit, now: int) -> str:
    """Stores a request for a preview, and returns its id. It replaces any that the person is still waiting for."""
    session.exec(delete(PreviewRow).where(col(PreviewRow.requested_at) < now - DAY))
    replaced = {"state": FAILED, "message": "A later preview of yours took its place."}
    session.exec(update(PreviewRow).where(col(PreviewRow.owner) == user.name, _IS_UNFINISHED).values(replaced))
    row = PreviewRow(
        id=secrets.token_hex(8),
        owner=user.name,
        state=PENDING,
        requested_at=now,
        touched_at=now,
        patch=list(edit.patch),
        moves=edit.moves,
        differences=edit.differences,
    )
    session.add(row)
    return row.id


def find(session: Session, user: UserRow, preview_id: str) -> Preview:
    row = session.get(PreviewRow, preview_id)
    if row is None or not (user.admin or row.owner == user.name):
        raise ProblemError(
            404, f"You have no preview {preview_id!r}.", "Previews are kept for a day. Ask for a new one."
        )
    return Preview(**row.model_dump() | {"requested_at": units.to_datetime(row.requested_at), "effects": row.result})


def overdue(session: Session, now: int) -> list[str]:
    """Returns the ids of the previews whose task may have been lost, or whose worker has gone silent."""
    return list(session.exec(select(PreviewRow.id).where(_is_unattended(now, _OVERDUE))))


def build(database: Database, preview_id: str) -> None:
    from allot_budget.previews.effects import (
        compute_effects,  # The simulator is slow to import, and only the worker needs it.
    )

    with database.writing() as session:
        this = col(PreviewRow.id) == preview_id
        claim = update(PreviewRow).where(this, _is_unattended(units.now(), 0))
        if not session.exec(claim.values(state=RUNNING, touched_at=units.now())).rowcount:
            return
        row = session.get_one(PreviewRow, preview_id)
    deadline = time.monotonic() + _LONGEST_MINUTES * 60

    def save(**values: object) -> None:
        with database.writing() as session:
            ours = update(PreviewRow).where(this, col(PreviewRow.state) == RUNNING)
            if not session.exec(ours.values(touched_at=units.now(), **values)).rowcount:
                raise _SupersededError

    def show_progress(part: float) -> None:
        if time.monotonic() > deadline:
            raise ProblemError(
                503, f"The replay took over {_LONGEST_MINUTES} minutes.", "The site is too busy for one."
            )
        save(progress=part)

    try:
        try:
            effects = compute_effects(database, patches.stored(row.patch), row.moves, units.now(), show_progress)
            save(state=READY, progress=1, result=effects.model_dump(mode="json"))
        except (DatabaseAwayError, _SupersededError):
            raise
        except ProblemError as refusal:
            save(state=FAILED, message=str(refusal))
        except Exception:
            _log.exception("Preview %s failed", preview_id)
            save(state=FAILED, message="The replay failed. The worker's log has the cause.")
    except _SupersededError:
        return


def _is_unattended(now: int, waited: int) -> ColumnElement[bool]:
    state, touched_at = col(PreviewRow.state), col(PreviewRow.touched_at)
    return ((state == PENDING) & (touched_at <= now - waited)) | ((state == RUNNING) & (touched_at < now - _ABANDONED))

"""Reads stored job specs in such a way that a damaged one leaves out only its own job.

The scheduler sets such a job aside, but only if it has not ended, and not before it reads the spec again.
"""

import functools
import json
import logging
from collections.abc import Callable
from typing import Any, TypeVar

from sqlalchemy import String, cast
from sqlalchemy.exc import NoResultFound
from sqlalchemy.orm import defer
from sqlmodel import Session, col, select

from allot_store.repositories.job_specs import StoredSpec
from allot_store.repositories.live_jobs import live_ids
from allot_store.repositories.shared_lists import SharedLists
from allot_store.snapshot.set_aside import RecordKey, RecordKind, SetAside, describe_error, set_aside_records
from allot_store.tables.api import JobRow

SPEC_TEXT = cast(JobRow.spec, String).label("spec_text")
"""Select this in the place of `JobRow.spec`, with which one spec that is not valid JSON fails the whole query."""
WITHOUT_SPEC = defer(JobRow.spec, raiseload=True)  # type: ignore[arg-type]
"""The query option that leaves the spec out of a `JobRow` which is selected beside `SPEC_TEXT`."""
DAMAGE = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, NoResultFound)

_Read = TypeVar("_Read")

_log = logging.getLogger(__name__)


def read_spec(job_id: int, text: str, read: Callable[[Any], _Read]) -> _Read | None:
    """Parses a spec and returns what `read` makes of it, or None if it is damaged."""
    try:
        return read(json.loads(text))
    except DAMAGE as error:
        _say_once(job_id, describe_error(error))
        return None


def core_spec(job_id: int, text: str, lists: SharedLists) -> StoredSpec | None:
    return read_spec(job_id, text, lists.for_the_core)


def set_aside_or_damaged(session: Session) -> SetAside:
    """Returns the set-aside records together with the jobs whose specs are damaged.

    It reads every live job to find them.
    """
    rows = session.exec(select(JobRow.id, SPEC_TEXT).where(col(JobRow.id).in_(live_ids()))).all()
    lists = SharedLists(session)
    damaged = (
        RecordKey(RecordKind.JOB, str(job_id)) for job_id, text in rows if core_spec(job_id, text, lists) is None
    )
    return SetAside(session, {*set_aside_records(session), *damaged})


@functools.lru_cache(10_000)
def _say_once(job_id: int, error: str) -> None:
    _log.warning("Leaving out job %d, whose stored spec is damaged: %s", job_id, error)

"""Stores the scripts of batch jobs, each once, so that a job's spec holds only the id of its script."""

import hashlib
from typing import Any

from sqlmodel import Session, col, delete, select

from allot_api.admission.environments import KEPT_FOR
from allot_api.views.jobs import NewJob
from allot_protocol.base.problems import ProblemError
from allot_store.tables import JobRow, JobStatusRow, ScriptRow


def id_of(owner: str, script: bytes) -> str:
    return hashlib.sha256(f"{owner}\0".encode() + script).hexdigest()


def store(session: Session, owner: str, script: bytes | None) -> None:
    """Stores a script. The owner's row must be locked, and the site's for reading."""
    if script and not _is_stored(session, owner, key := id_of(owner, script)):
        session.add(ScriptRow(id=key, owner=owner, content=script))
        session.flush()


def check_is_at_hand(session: Session, job: NewJob, script: bytes | None = None) -> None:
    """Refuses a job whose script neither comes with it nor is stored as its owner's."""
    if (record := job.spec.get("slurm")) is None or script:
        return
    needs_one = record.get("kind", "batch") == "batch" or "script" in record
    if needs_one and not _is_stored(session, job.owner, record.get("script")):
        raise _gone()


def _is_stored(session: Session, owner: str, key: str | None) -> bool:
    return bool(session.exec(select(ScriptRow.id).where(ScriptRow.id == key, ScriptRow.owner == owner)).first())


def of_job(session: Session, job: JobRow) -> bytes | None:
    """Returns a job's script, or None if it is no batch job."""
    if (key := job.spec.get("slurm", {}).get("script")) is None:
        return None
    if (row := session.get(ScriptRow, key)) is None:
        raise _gone()
    return row.content


def _gone() -> ProblemError:
    cause = "The job's script was never stored, or its time to be kept is over."
    return ProblemError(409, cause, "Submit it with sbatch.", "slurm.script")


def remove_unused(session: Session, now: int) -> None:
    """Deletes the scripts that no job needs any more, as with environments.

    The site must be locked, so that no submission is about to use one.
    """
    if session.exec(select(ScriptRow.id).limit(1)).first() is None:
        return
    spec: Any = col(JobRow.spec)
    script, ended_at = spec["slurm"]["script"].as_string(), col(JobStatusRow.ended_at)
    in_use = select(script).select_from(JobRow).outerjoin(JobStatusRow)
    in_use = in_use.where(ended_at.is_(None) | (ended_at >= now - KEPT_FOR), script.is_not(None))
    session.exec(delete(ScriptRow).where(col(ScriptRow.id).not_in(in_use)))

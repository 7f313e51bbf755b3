"""Finds a job by its id, or a member of an array by the array's id and its index."""

import re
from typing import Any

from sqlmodel import Session, col, select

from allot_store.tables.api import JobRow


def job_named(session: Session, written: str) -> JobRow | None:
    """Returns the job that an id such as `123` or `123_4` names. Of a member that was retried, it is the latest job."""
    if not (found := re.fullmatch("([0-9]{1,18})(?:_([0-9]{1,9}))?", written)):
        return None
    row = session.get(JobRow, int(found[1]))
    if row is None or found[2] is None:
        return row
    if row.spec.get("slurm", {}).get("array_job_id") != str(row.id):
        return None
    members = select(JobRow).where(JobRow.group_id == row.group_id, JobRow.member == int(found[2]))
    return session.exec(members.where(col(JobRow.replaced_by).is_(None))).first()


def id_of_it_alone(job_id: int, spec: dict[str, Any]) -> str:
    """Returns an id that names only this job. The number of an array's first member would name the whole array."""
    record = spec.get("slurm")
    is_first = isinstance(record, dict) and record.get("array_job_id") == str(job_id)
    return f"{job_id}_{spec['slurm'].get('array_index', 0)}" if is_first else str(job_id)

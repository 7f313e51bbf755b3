"""Finds a job by its id, or a member of an array by the array's id and its index."""

import re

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

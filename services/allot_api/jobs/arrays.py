"""Stores a Slurm array as a group, in which each job's `member` is its index."""

import itertools
import json
from typing import Any

from sqlmodel import Session, func, select

from allot_api.admission.submission import request_digest
from allot_api.context import Context
from allot_api.jobs import groups
from allot_protocol.base.problems import ProblemError
from allot_protocol.jobs.groups import LARGEST_SWEEP, MOST_MEMBERS
from allot_protocol.jobs.slurm import SlurmSubmission
from allot_store.tables import JobRow, UserRow

_ONLY_SHOWN, _LONGEST_SHOWN = ("submit_line", "dependency"), 500
"""The first member has these fields in full, and the others have their beginnings."""


def store_array(
    services: Context, session: Session, user: UserRow, array: SlurmSubmission, key: str | None, now: int
) -> JobRow:
    """Stores all of an array's members or none, and returns the first, whose id is the array's."""
    indices, limit = array.indices, array.array_limit and min(array.array_limit, MOST_MEMBERS)
    request = groups.GroupRequest(array.job, len(indices), limit, key, key and request_digest(array), array.script)
    group, job = groups.open_group(services, session, user, request, now)
    if job is None:
        return session.get_one(JobRow, session.exec(select(func.min(JobRow.id)).filter_by(group_id=group.id)).one())
    common, record = job._asdict() | {"group_id": group.id}, job.spec["slurm"] | _description(indices, limit)

    def member(index: int, record: dict[str, Any]) -> dict[str, Any]:
        return common | {"member": index, "spec": job.spec | {"slurm": record | {"array_index": index}}}

    (first_id,) = groups.add_members(session, group, iter([member(indices[0], record)]))
    first, array_id = session.get_one(JobRow, first_id), {"array_job_id": str(first_id)}
    first.spec = first.spec | {"slurm": first.spec["slurm"] | array_id}
    session.flush()
    brief = {name: value for name, value in record.items() if name != "notices"} | array_id
    brief |= {name: brief[name][:_LONGEST_SHOWN] for name in _ONLY_SHOWN if name in brief}
    if len(json.dumps(job.spec | {"slurm": brief})) * len(indices) > LARGEST_SWEEP:
        cause = f"The members' arguments, variables and options take over {LARGEST_SWEEP // 2**20} MiB."
        raise ProblemError(413, cause, "Put the data in a file, or split the array.", "job")
    groups.add_members(session, group, (member(index, brief) for index in indices[1:]))
    return first


def _description(indices: list[int], limit: int | None) -> dict[str, int]:
    steps = {later - earlier for earlier, later in itertools.pairwise(indices)}
    return {
        "array_min": indices[0],
        "array_max": indices[-1],
        "array_step": min(steps) if len(steps) == 1 else 1,
        "array_count": len(indices),
        **({"array_limit": limit} if limit else {}),
    }

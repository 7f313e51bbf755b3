"""Writes what jobs still wait for in Slurm's notation, as in `afterok:12(unfulfilled)`."""

from collections.abc import Collection, Sequence

from sqlmodel import Session, col, func, select

from allot_api.slurm_reports.job_search import ARRAY_ID
from allot_core.api.model import BARRIER_MARK, Dependency, When
from allot_core.api.units import MINUTE
from allot_store.db import batches
from allot_store.repositories import group_id, group_number
from allot_store.tables import BarrierRow, JobRow, JobStatusRow

MOST_SHOWN = 20
_KINDS = {
    When.SUCCESS: "afterok",
    When.FAILURE: "afternotok",
    When.NO_SUCCESS: "afternotok",
    When.END: "afterany",
    When.START: "after",
}


def dependencies_of(session: Session, jobs: Sequence[int]) -> dict[int, str]:
    """Returns the text for each of these jobs, which all wait for others. It ends with `...` if it is cut short."""
    gates = select(JobStatusRow.job_id, JobStatusRow.gate_details).where(col(JobStatusRow.job_id).in_(jobs))
    awaited = {job: details["awaited"][: MOST_SHOWN + 1] for job, details in session.exec(gates) if details}
    shared = {each[0][0] for each in awaited.values() if each and each[0][0].startswith(BARRIER_MARK)}
    barriers = dict(session.exec(select(BarrierRow.id, BarrierRow.awaited).where(col(BarrierRow.id).in_(shared))).all())
    conditions = {
        job: [Dependency(*each) for each in barriers.get(its[0][0], its)[: MOST_SHOWN + 1]]
        for job, its in awaited.items()
        if its
    }
    ids = _slurm_ids(session, {each.id for its in conditions.values() for each in its})
    return {job: _written(its, ids) for job, its in conditions.items()}


def _slurm_ids(session: Session, ids: Collection[str]) -> dict[str, str]:
    """Returns Slurm's ids for those of Allot's that name an array or a member of one."""
    found: dict[str, str] = {}
    for some in batches([int(each) for each in ids if each.isdecimal()]):
        members = session.exec(select(JobRow.id, ARRAY_ID, JobRow.member).where(col(JobRow.id).in_(some)))
        found |= {str(job): f"{array}_{index}" for job, array, index in members if array}
    for some in batches(list(filter(None, map(group_number, ids)))):
        firsts = select(func.min(JobRow.id)).where(col(JobRow.group_id).in_(some)).group_by(col(JobRow.group_id))
        arrays = session.exec(select(JobRow.group_id, ARRAY_ID).where(col(JobRow.id).in_(firsts)))
        found |= {group_id(group): f"{array}_*" for group, array in arrays if group and array}
    return found


def _written(conditions: list[Dependency], ids: dict[str, str]) -> str:
    text, last_clause = "", None
    for each in conditions[:MOST_SHOWN]:
        delay = f"+{-(-each.delay // MINUTE)}" if each.delay else ""
        what = "singleton" if each.when == When.SINGLETON else f"{_KINDS[each.when]}:{ids.get(each.id, each.id)}{delay}"
        text += f"{'?' if each.clause and each.clause == last_clause else ','}{what}(unfulfilled)"
        last_clause = each.clause
    return text[1:] + ",..." * (len(conditions) > MOST_SHOWN)

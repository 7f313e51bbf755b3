"""Finds the clusters in which a waiting job would start at once, if it named them."""

from functools import partial

from sqlmodel import Session, col, func, select

from allot_api.context import Context
from allot_api.jobs.changes import changed
from allot_api.views.jobs import find_job, views
from allot_core.api.explain import idle_clusters
from allot_core.api.model import Gate, Job, NodeState
from allot_core.api.scheduling import schedule
from allot_protocol.base import units
from allot_protocol.base.problems import ProblemError
from allot_protocol.jobs.spec_forms import JobChange
from allot_protocol.views.control import IdleCluster
from allot_store.repositories import SharedLists, as_submitted
from allot_store.snapshot import load_site
from allot_store.tables import JobMoveRow, JobRow, NodeRow, NodeStatusRow, UserRow

_IDLE_GPUS = (
    select(NodeRow.cluster, func.sum(NodeStatusRow.idle_gpus))
    .join(NodeStatusRow)
    .where(NodeStatusRow.state == NodeState.READY)
    .group_by(col(NodeRow.cluster))
)


def idle_clusters_for(services: Context, asker: UserRow, job_id: str) -> list[IdleCluster]:
    """Returns the clusters in which the core finds room for the job, and to which `allot change` would let it go."""
    # Reading the whole site is slow, so what is quick to check comes first.
    with services.database.reading() as session:
        idle = _open_with_idle_gpus(services, session, row := find_job(session, job_id))
    names = services.advice.run(asker.name, partial(_with_room, job_id=row.id)) if idle else []
    return [IdleCluster(name=name, idle_gpus=idle[name]) for name in names if name in idle]


def _open_with_idle_gpus(services: Context, session: Session, row: JobRow) -> dict[str, int]:
    owner = session.get_one(UserRow, row.owner)
    (shown,) = views(session, services.site_cache, owner, [row])
    if shown.waiting is None or shown.waiting.reason in ("held", "coming_free", *Gate):
        return {}

    def is_open(cluster: str) -> bool:
        try:
            changed(services, session, owner, shown.id, JobChange(clusters=[cluster]))
        except ProblemError:
            return False
        return True

    job = _as_submitted(session, row)
    idle = {name: gpus for name, gpus in session.exec(_IDLE_GPUS) if name not in job.clusters and gpus >= job.size}
    return {name: gpus for name, gpus in idle.items() if is_open(name)}


def _with_room(session: Session, job_id: int) -> list[str]:
    job, now = _as_submitted(session, session.get_one(JobRow, job_id)), units.now()
    site = load_site(session, now, with_queue=False)
    schedule(site, now)
    job.submitted_at = now
    return list(idle_clusters(site, job, now))


def _as_submitted(session: Session, row: JobRow) -> Job:
    return as_submitted(row, (session.get(JobMoveRow, row.id) or row).budget_id, SharedLists(session).whole(row.spec))

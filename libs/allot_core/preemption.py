"""Stopping others for a job, and holding their GPUs for it."""

from allot_core.caps import caps_allow_start_at
from allot_core.cluster import Cluster
from allot_core.explain import why_stopped
from allot_core.grounds import Candidates, Ground, Right
from allot_core.jobs import Attempt, Cause, Displacer, Job, Promise, Stop
from allot_core.prospects import nodes_now
from allot_core.site import Site
from allot_core.usage import Lane
from allot_core.victims import clear_now
from allot_core.wording import count


def preempt(site: Site, cluster: Cluster, job: Job, candidates: Candidates, now: int) -> bool:
    """Stop some of the candidates, if that and what is coming free gives the job a placement."""
    if not (nodes := nodes_now(site, cluster, job, candidates.gpus, now)):
        return False
    clearing = clear_now(site, job, candidates, cluster.layout.nodes(nodes), now)
    if clearing is None or (job.promise and clearing.ready_at > job.promise.start_by):
        return False
    for victim, ground in clearing.victims.items():
        displace(site, victim, job, ground, now)
    start_by = max(clearing.ready_at, caps_allow_start_at(site, job, now) or now)
    lane = job.promise.lane if job.promise else Lane.ORDINARY
    if any(ground.right is Right.DEBUG for ground in clearing.victims.values()):
        lane = Lane.DEBUG
    site.promise(
        Promise(
            job,
            cluster.name,
            tuple(node.name for node in clearing.nodes),
            min(start_by, job.promise.start_by) if job.promise else start_by,
            now,
            why_firm(job, list(clearing.victims)),
            firm=True,
            lane=lane,
        )
    )
    return True


def displace(site: Site, victim: Attempt, job: Job, ground: Ground, now: int) -> None:
    displacer = Displacer(job.id, job.budget, job.owner, job.min_runtime)
    site.stop(victim, Stop(Cause.PREEMPTED, now, why_stopped(site, victim, job, ground), displacer))


def why_firm(job: Job, victims: list[Attempt]) -> str:
    source = f"{count(len(victims), 'attempt')} being stopped for it" if victims else "attempts that are stopping"
    return f"It needs {count(job.size, 'GPU')}, which are coming free from {source}."

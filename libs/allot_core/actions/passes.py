"""Lists the actions in the order in which they are tried, and runs them on one cluster."""

from collections.abc import Container

from allot_core.actions.allocate import allocate
from allot_core.actions.backfill import backfill
from allot_core.actions.context import Actions, Pass
from allot_core.actions.grow import grow
from allot_core.actions.keep_promises import keep_promises
from allot_core.actions.reclaim import reclaim
from allot_core.actions.reserve import reserve
from allot_core.actions.serve_queue import serve_queue
from allot_core.explain.waiting import blocker
from allot_core.model.jobs import Job
from allot_core.state.cluster import Cluster
from allot_core.state.site import Site

ACTIONS = Actions(
    stages=[(keep_promises, serve_queue), (backfill,)],
    to_start=[grow, allocate, reclaim],
    to_wait=[reserve],
)


def run_pass(site: Site, cluster: Cluster, now: int, moving_in: Container[Job]) -> None:
    """Works through one cluster's queue until nothing more can be decided."""
    this = Pass(site, cluster, now, moving_in, ACTIONS)
    for stage in ACTIONS.stages:
        # Each decision moves a standing, which may give a job that was passed over someone to stop.
        has_decided = True
        while has_decided:
            has_decided = False
            for action in stage:
                has_decided |= action(this)


def reclaim_for_promised(site: Site, cluster: Cluster, job: Job, now: int, moving_in: Container[Job]) -> bool:
    """Preempts in this cluster for a job that another cluster has promised a later start."""
    return not blocker(site, cluster, job, now) and reclaim(Pass(site, cluster, now, moving_in, ACTIONS), job)

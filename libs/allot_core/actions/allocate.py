"""The action that starts a job on idle GPUs."""

from allot_core.actions.context import Pass
from allot_core.explain.decisions import why_started
from allot_core.model.jobs import Job
from allot_core.model.nodes import Node
from allot_core.state import caps


def allocate(this: Pass, job: Job, idle: list[Node] | None) -> bool:
    """Starts the job on these nodes, unless there are none or a cap makes it wait for attempts that are stopping."""
    site, now = this.site, this.now
    if not idle or caps.caps_allow_start_at(site, job, now) is not None:
        return False
    site.start(job, idle, why_started(site, job, idle), now)
    return True

"""The action that gives free jobs the GPUs that no charged job can use."""

from allot_core.actions.context import Pass
from allot_core.actions.serve_queue import try_to_start
from allot_core.preemption.prefilter import PreemptionPrefilter


def backfill(this: Pass) -> bool:
    """Starts the first free job that can start, or stops for it free jobs whose turn is over."""
    if None not in this.cluster.lines:
        return False
    lines = PreemptionPrefilter(this.site, this.cluster, this.now).free_lines()
    return any(try_to_start(this, line.jobs[0]) for line in lines)

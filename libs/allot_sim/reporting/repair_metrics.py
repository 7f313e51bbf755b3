"""Measures what faults and maintenance cost in a simulated history. These metrics include the warm-up."""

import statistics
from collections import defaultdict
from typing import Any

from allot_core.api.units import HOUR, SECOND
from allot_sim.engine.world import History
from allot_sim.scenario.model import FIXES

_BEFORE_A_WINDOW = 8 * HOUR


class NodeUse:
    """Indexes the attempts by node, to tell how busy a node was at any time."""

    def __init__(self, history: History) -> None:
        self._nodes = history.scenario.nodes
        self._held: defaultdict[str, list[tuple[int, int, int]]] = defaultdict(list)
        for run in history.runs if history.outages or history.scenario.windows else ():
            for node, gpus in run.placement:
                self._held[node].append((len(gpus), run.start, run.end))

    def idle(self, node: str, first: int, last: int) -> int:
        """Returns the node's idle GPU time in the period."""
        held = sum(gpus * max(0, min(until, last) - max(since, first)) for gpus, since, until in self._held[node])
        return self._nodes[node][1] * max(0, last - first) - held

    def is_busy_at(self, node: str, time: int) -> bool:
        return any(since <= time < until for _, since, until in self._held[node])


def fault_metrics(history: History, use: NodeUse) -> dict[str, Any]:
    if not (incidents := history.incidents):
        return {}
    end, ladder = history.scenario.period[1], history.scenario.site.repair.ladder
    reach = max((FIXES.index(step.action) for step in ladder if step.action in FIXES), default=-1)
    lengths = [
        ((end if incident.closed_at is None else incident.closed_at) - incident.fault.at) / SECOND
        for incident in incidents
    ]
    drains = [
        (end if c.emptied_at is None else c.emptied_at) - c.drained_at for c in incidents if c.drained_at is not None
    ]
    idle = sum(use.idle(*outage) for outage in history.outages)
    people = [incident for incident in incidents if incident.needed_a_person]
    figures = {
        "faults": len(incidents),
        "needed_a_person": len(people),
        "needed_a_person_needlessly": sum(FIXES.index(incident.fault.fixed_by) <= reach for incident in people),
        "mean_repair_s": round(statistics.mean(lengths)),
        "median_repair_s": round(statistics.median(lengths)),
        "longest_emptying_s": round(max(drains, default=0) / SECOND),
        "gpu_hours_lost": round((idle + history.lost_work) / HOUR, 1),
    }
    return {"repairs": figures}


def maintenance_metrics(history: History, use: NodeUse) -> dict[str, Any]:
    scenario = history.scenario
    openings = [(node, each.at) for each in scenario.windows if each.at < scenario.period[1] for node in each.nodes]
    if not openings:
        return {}
    spans = [(node, max(0, at - _BEFORE_A_WINDOW), at) for node, at in openings]
    whole = sum(scenario.nodes[node][1] * (last - first) for node, first, last in spans)
    figures = {
        "idle_before": round(sum(use.idle(*span) for span in spans) / max(1, whole), 4),
        "late_nodes": sum(use.is_busy_at(node, at) for node, at in openings),
    }
    return {"maintenance": figures}

"""Turns a live site's history into a scenario."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from allot_core.api.units import count
from allot_protocol.base.units import from_datetime, millis
from allot_protocol.files.text_files import FileError
from allot_protocol.models.budget_files import TreeFile, flatten
from allot_protocol.models.nodes import Node
from allot_protocol.settings.site import SiteSettings
from allot_protocol.views.jobs import Job
from allot_sim.scenario.model import JobRequest, Scenario
from allot_sim.scenario.traces import scenario_from_trace


def from_live_site(
    settings: SiteSettings, tree: TreeFile, nodes: Sequence[Node], jobs: Iterable[Job], now: datetime
) -> tuple[Scenario, list[str]]:
    """Returns the scenario, and sentences that say what was assumed. `jobs` must come newest first."""
    budgets = [budget.as_written() for budget in tree.budgets]
    leaves = {path for path, spec in flatten(tree.budgets) if not spec.children}
    former = next(
        name for n in range(len(budgets) + 1) if (name := f"former{n or ''}") not in {b["name"] for b in budgets}
    )
    ran, never_ran = [], 0
    for job in reversed(list(jobs)):
        spans = [(attempt.ended_at or now) - attempt.running_at for attempt in job.attempts if attempt.running_at]
        if not spans:
            never_ran += 1
            continue
        budget = job.budget if job.budget in leaves else former if job.min_runtime else ""
        asked = (job.gpus, job.replicas, millis(job.min_runtime), job.resumable, job.priority)
        request = JobRequest(job.id, from_datetime(job.submitted_at), job.owner, budget, *asked)
        ran.append((request, max(0, sum(map(millis, spans)))))
    clusters = [
        cluster.model_dump() | {"nodes": len(gpus), "gpus_per_node": max(gpus, default=0)}
        for cluster in settings.clusters
        for gpus in [[node.gpus for node in nodes if node.cluster == cluster.name and node.gpus]]
    ]
    if not ran or not any(cluster["nodes"] for cluster in clusters):
        raise FileError("The site has no nodes, or no job has run in that time. There is nothing to replay.")

    notes = [
        "A job's run time is the sum of its attempts, so far if it has not finished. CPUs and memory are left out.",
        "The budgets, policy and nodes are today's, each node as large as the largest of its cluster.",
        *([f"Left out: {count(never_ran, 'job')} that never ran."] if never_ran else []),
    ]
    if any(request.budget == former for request, _ in ran):
        budgets.append({"name": former, "share": 0})
        notes.append(f"Jobs of budgets that are no longer leaves are charged to '{former}', which has no share.")
    return scenario_from_trace(settings.as_written() | {"clusters": clusters, "budgets": budgets}, ran), notes

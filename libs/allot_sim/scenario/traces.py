"""Builds a scenario from a trace of jobs that really ran somewhere."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from allot_core.api.units import HOUR
from allot_sim.scenario.model import JobRequest, Scenario, ScenarioSite, SimulatedJob, kind_of


def scenario_from_trace(site: dict[str, Any], jobs: Sequence[tuple[JobRequest, int]]) -> Scenario:
    """Builds a scenario from pairs of a request and its run time.

    Time begins at the first submission, and goes on long enough for a slower schedule.
    """
    first = min(request.submit for request, _ in jobs)
    shifted = [
        SimulatedJob(request._replace(submit=request.submit - first), kind_of(request), runtime)
        for request, runtime in sorted(jobs, key=lambda job: job[0].submit)
    ]
    last_end = max(job.request.submit + job.runtime for job in shifted)
    duration = timedelta(hours=(last_end + last_end // 20) // HOUR + 1)
    return Scenario(ScenarioSite.model_validate(site | {"simulation": {"duration": duration}}), shifted)

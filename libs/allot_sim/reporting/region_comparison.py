"""Builds the trials that `allot sim regions` compares."""

from dataclasses import replace

from allot_core.api.admission import permitted, rules_for
from allot_protocol.models.budget_files import BudgetSpec
from allot_sim.reporting.results import Trial
from allot_sim.scenario.model import JobRequest, Scenario


def region_trials(scenario: Scenario) -> list[Trial]:
    """Returns three trials of one workload: isolated regions, one queue, and one queue that shifts work in time.

    The last also shifts shares, by the budgets' calendars.
    """
    jobs = [
        job._replace(request=job.request._replace(wishes=job.request.wishes._replace(flexible=None)))
        for job in scenario.jobs
    ]
    site = scenario.site.model_copy(update={"budgets": _without_calendars(scenario.site.budgets)})
    one_queue = replace(scenario, site=site, jobs=jobs)
    isolated = replace(one_queue, jobs=[job._replace(request=_in_home_region(scenario, job.request)) for job in jobs])
    return [
        Trial("isolated", isolated, "budget", scenario),
        Trial("one queue", one_queue, "budget", scenario),
        Trial("shifting", scenario, "budget"),
    ]


def _without_calendars(budgets: list[BudgetSpec]) -> list[BudgetSpec]:
    return [
        each.model_copy(update={"calendar": None, "children": _without_calendars(each.children)}) for each in budgets
    ]


def _in_home_region(scenario: Scenario, request: JobRequest) -> JobRequest:
    """Confines a job to the region of the first cluster that it accepts and may run in."""
    geography, accepted = scenario.geography, request.clusters or scenario.site.cluster_names
    clusters = (
        permitted(geography, rules_for(geography, scenario.tree, request.budget, request.wishes), accepted) or accepted
    )
    home = geography.info_of(clusters[0]).region
    return request._replace(clusters=tuple(name for name in clusters if geography.info_of(name).region == home))

"""One workload in three ways: each region by itself, one queue, and one queue that shifts shares and work in time."""

from dataclasses import replace

from allot_core.admission.residency import permitted, rules_for
from allot_protocol.models.budgets import BudgetSpec
from allot_sim.reporting.results import Trial
from allot_sim.scenario.model import Request, Scenario


def three_ways(scenario: Scenario) -> list[Trial]:
    jobs = [
        job._replace(request=job.request._replace(wishes=job.request.wishes._replace(flexible=None)))
        for job in scenario.jobs
    ]
    site = scenario.site.model_copy(update={"budgets": _without_calendars(scenario.site.budgets)})
    one_queue = replace(scenario, site=site, jobs=jobs)
    isolated = replace(one_queue, jobs=[job._replace(request=_at_home(scenario, job.request)) for job in jobs])
    return [
        Trial("isolated", isolated, "budget", scenario),
        Trial("one queue", one_queue, "budget", scenario),
        Trial("shifting", scenario, "budget"),
    ]


def _without_calendars(budgets: list[BudgetSpec]) -> list[BudgetSpec]:
    return [
        each.model_copy(update={"calendar": None, "children": _without_calendars(each.children)}) for each in budgets
    ]


def _at_home(scenario: Scenario, asked: Request) -> Request:
    """In the region of the first cluster that it accepts and may run in."""
    geography, accepted = scenario.geography, asked.clusters or scenario.site.cluster_names
    clusters = (
        permitted(geography, rules_for(geography, scenario.tree, asked.budget, asked.wishes), accepted) or accepted
    )
    home = geography.info_of(clusters[0]).region
    return asked._replace(clusters=tuple(name for name in clusters if geography.info_of(name).region == home))

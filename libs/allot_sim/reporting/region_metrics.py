"""Measures what a simulated history cost in money, energy and CO2, and whether jobs kept to their regions."""

from collections import Counter
from typing import Any

from allot_core.api.model import MILLI
from allot_sim.engine.world import History


def footprint_metrics(history: History) -> dict[str, Any]:
    """Estimates cost, energy and CO2 from each cluster's rates.

    Flexible jobs count whole, so that putting one off hides nothing.
    """
    scenario, (first, last) = history.scenario, history.scenario.period
    if not any(info.price or info.watts for info in scenario.geography.cluster_info.values()):
        return {}
    sums: Counter[str] = Counter()
    for run in history.runs:
        info, request = scenario.geography.info_of(scenario.nodes[run.placement[0][0]][0]), run.job.request
        if (since := max(run.start, first)) < run.end:
            footprint = info.footprint(run.size * MILLI, scenario.epoch + since, scenario.epoch + run.end)
            sums.update({name: amount for name, amount in footprint._asdict().items() if amount is not None})
        if request.wishes.flexible and first <= request.submit and (request.wishes.deadline or 0) < last:
            co2 = info.footprint(run.size * MILLI, scenario.epoch + run.start, scenario.epoch + run.end).co2_kg
            sums.update({} if co2 is None else {"flexible_co2_kg": co2})
    return {"footprint": {name: round(amount, 1) for name, amount in sums.items()}}


def residency_metrics(history: History) -> dict[str, Any]:
    """Counts the attempts that ran outside their regions.

    It reads the rules from the scenario itself, since it is meant to check the core.
    """
    scenario = history.scenario
    region_of = {cluster.name: cluster.region for cluster in scenario.site.clusters}
    of_datasets, bound, breaches = {each.name: each.regions for each in scenario.site.datasets}, 0, 0
    for run in history.runs if any(region_of.values()) else ():
        request = run.job.request
        of_budgets = (scenario.tree.budgets[key].regions for key in scenario.tree.lineage.get(request.budget, ()))
        if rules := [
            *filter(None, [request.wishes.regions, *of_budgets, *map(of_datasets.get, request.wishes.datasets)])
        ]:
            bound += 1
            breaches += any(
                region_of[scenario.nodes[node][0]] not in rule for rule in rules for node, _ in run.placement
            )
    return {"residency": {"attempts": bound, "breaches": breaches}} if bound else {}

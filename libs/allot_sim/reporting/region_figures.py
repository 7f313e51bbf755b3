"""What a simulated history cost in money, energy and CO2, and whether it kept to its regions."""

from collections import Counter
from typing import Any

from allot_core.base.resources import MILLI
from allot_sim.engine.world import History


def of_footprint(history: History) -> dict[str, Any]:
    """Estimates, from each cluster's rates. Flexible jobs count whole, so that putting one off hides nothing."""
    scenario, (first, last) = history.scenario, history.scenario.period
    if not any(info.price or info.watts for info in scenario.geography.cluster_info.values()):
        return {}
    sums: Counter[str] = Counter()
    for run in history.runs:
        info, asked = scenario.geography.info_of(scenario.nodes[run.placement[0][0]][0]), run.job.request
        if (since := max(run.start, first)) < run.end:
            footprint = info.footprint(run.size * MILLI, scenario.epoch + since, scenario.epoch + run.end)
            sums.update({name: amount for name, amount in footprint._asdict().items() if amount is not None})
        if asked.wishes.flexible and first <= asked.submit and (asked.wishes.deadline or 0) < last:
            co2 = info.footprint(run.size * MILLI, scenario.epoch + run.start, scenario.epoch + run.end).co2_kg
            sums.update({} if co2 is None else {"flexible_co2_kg": co2})
    return {"footprint": {name: round(amount, 1) for name, amount in sums.items()}}


def of_residency(history: History) -> dict[str, Any]:
    """Read from the scenario itself, and not by the core's rules, which it is to check."""
    scenario = history.scenario
    region_of = {cluster.name: cluster.region for cluster in scenario.site.clusters}
    of_datasets, bound, breaches = {each.name: each.regions for each in scenario.site.datasets}, 0, 0
    for run in history.runs if any(region_of.values()) else ():
        asked = run.job.request
        of_budgets = (scenario.tree.budgets[key].regions for key in scenario.tree.lineage.get(asked.budget, ()))
        if rules := [*filter(None, [asked.wishes.regions, *of_budgets, *map(of_datasets.get, asked.wishes.datasets)])]:
            bound += 1
            breaches += any(
                region_of[scenario.nodes[node][0]] not in rule for rule in rules for node, _ in run.placement
            )
    return {"residency": {"attempts": bound, "breaches": breaches}} if bound else {}

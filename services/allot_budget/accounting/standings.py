"""Computes each budget's share, use and standing, with the same code that the scheduler ranks budgets with."""

import math

from sqlmodel import Session

from allot_core.api.model import GPU_SECOND, MILLI, Charge, Tally
from allot_core.api.scheduling import Site
from allot_core.api.shares import follow_calendars, standing_curve
from allot_core.api.units import duration
from allot_protocol.base.units import maybe_datetime, to_datetime
from allot_protocol.models.budgets import Budget, Budgets, StandingCurve
from allot_store.budget_edits import MANAGER, MEMBER, current_version, load_budgets, rules_of
from allot_store.budget_edits import Budgets as StoredBudgets
from allot_store.repositories import ENTITLEMENT, joined_gpus, known_cluster, load_charges, load_levels, load_settings
from allot_store.snapshot import load_history

_POINTS = 240


def standings(session: Session, cluster: str | None, now: int, *, all_clusters: bool = False) -> Budgets:
    settings = load_settings(session)
    first = known_cluster(settings, cluster, "cluster")
    others = [name for name in settings.cluster_names if all_clusters and name != first]
    budgets, version, (site, charges) = load_budgets(session), current_version(session), load_history(session, now)
    joined, factors = joined_gpus(session), follow_calendars(site, now)
    answer, *rest = (
        Budgets(
            items=_in_cluster(budgets, site, charges, name, joined[name], factors[name], now),
            version=version,
            cluster=name,
            window=duration(site.policy.window),
        )
        for name in (first, *others)
    )
    return answer.model_copy(update={"other_clusters": rest})


def _in_cluster(
    budgets: StoredBudgets,
    site: Site,
    charges: list[Charge],
    cluster: str,
    capacity: int,
    factors: dict[str, float],
    now: int,
) -> list[Budget]:
    fair_share = site.clusters[cluster].fair_share
    fair_share.advance(now)
    used, held = Tally(site.tree), Tally(site.tree)
    for charge in charges:
        if charge.cluster == cluster:
            used.add(charge.budget, charge.within(now - site.policy.window, now))
            held.add(charge.budget, charge.rate if charge.until is None else 0)

    # From the tree itself, so that an edit shows before the scheduler has heard of it.
    gpus = {key: float(part * capacity) for key, part in site.tree.fractions(cluster, site.geography).items()}
    return [
        Budget(
            id=key,
            path=path,
            leaf=site.tree.is_leaf(key),
            share=site.tree.budgets[key].share_in(cluster),
            gpus=round(gpus[key], 2),
            gpus_now=round(gpus[key] * factors.get(key, 1), 2),
            cap=site.tree.budgets[key].cap,
            standing=None if math.isinf(standing := fair_share.standing(key)) else standing,
            used_gpu_seconds=used[key] / GPU_SECOND,
            held_gpus=held[key] / MILLI,
            members=budgets.people(key, MEMBER),
            managers=budgets.people(key, MANAGER),
            **rules_of(site.tree.budgets[key]),
        )
        for path, key in budgets.by_path.items()
    ]


def curve(session: Session, path: str, cluster: str | None, now: int) -> StandingCurve:
    """Returns a budget's standing over time, and when it would recover if the budget stopped its jobs now."""
    settings, budgets = load_settings(session), load_budgets(session)
    cluster, policy = known_cluster(settings, cluster, "cluster"), settings.core_policy()
    below, start = set(budgets.below(budgets.find(path, "budget"))), now - 2 * policy.window
    charges, entitlements = (
        [span for span in spans if span.cluster == cluster and span.budget in below]
        for spans in (load_charges(session, start), load_levels(session, ENTITLEMENT, start))
    )
    points, recovers_at = standing_curve(policy, charges, entitlements, now)
    middle, stride = len(points) // 2, len(points) // _POINTS + 1
    return StandingCurve(
        now=to_datetime(now),
        points=[(to_datetime(time), standing) for time, standing in points[middle % stride :: stride]],
        recovers_at=maybe_datetime(recovers_at),
    )

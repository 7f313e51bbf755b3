"""The tree with each budget's share, use and standing, by the code that the scheduler ranks with."""

import math

from sqlmodel import Session

from allot_core.budgets import Tally
from allot_core.resources import MILLI
from allot_core.usage import GPU_SECOND
from allot_core.wording import duration
from allot_protocol.budgets import Budget, Budgets
from allot_store.budget_tree import MANAGER, MEMBER, current_version, load_budgets
from allot_store.settings import known_cluster, load_settings
from allot_store.site_reader import load_history


def standings(session: Session, cluster: str | None, now: int) -> Budgets:
    cluster = known_cluster(load_settings(session), cluster, "cluster")
    budgets = load_budgets(session)
    site, charges = load_history(session, now)
    fair_share = site.clusters[cluster].fair_share
    fair_share.advance(now)
    used, held = Tally(site.tree), Tally(site.tree)
    for charge in charges:
        if charge.cluster == cluster:
            used.add(charge.budget, charge.within(now - site.policy.window, now))
            held.add(charge.budget, charge.rate if charge.until is None else 0)

    # From the tree itself, so that an edit shows before the scheduler has heard of it.
    capacity = sum(fair_share.rates[top] for top in site.tree.children[None]) / MILLI
    fractions = site.tree.fractions(cluster)
    items = [
        Budget(
            id=key,
            path=path,
            leaf=site.tree.is_leaf(key),
            share=site.tree.budgets[key].share_in(cluster),
            gpus=round(fractions[key] * capacity, 2),
            cap=site.tree.budgets[key].cap,
            standing=None if math.isinf(standing := fair_share.standing(key)) else standing,
            used_gpu_seconds=used[key] / GPU_SECOND,
            held_gpus=held[key] / MILLI,
            members=budgets.people(key, MEMBER),
            managers=budgets.people(key, MANAGER),
        )
        for path, key in budgets.by_path.items()
    ]
    return Budgets(items=items, version=current_version(session), cluster=cluster, window=duration(site.policy.window))

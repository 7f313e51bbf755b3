"""Builds the edit that gives an approved request its GPUs.

It also works out which budgets lose GPUs by that, in every period between dated edits.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from sqlmodel import Session, func, select

from allot_budget.approvals import proposals
from allot_budget.approvals.proposals import Mode
from allot_core.api.admission import BookingLimits, permitted, rules_for
from allot_core.api.model import NO_WISHES, BudgetTree, Geography
from allot_core.api.shares import GRANT_TOLERANCE, Grant, keep_grants, with_weights
from allot_core.api.units import count
from allot_protocol.base.problems import ProblemError
from allot_protocol.base.units import maybe_datetime, to_datetime
from allot_protocol.models.budget_edits import EditTerms
from allot_protocol.models.time_requests import Approval, Decision, ShareChange
from allot_store.budget_edits import Budgets, load_bounds, load_budgets, load_grants, standing_grants
from allot_store.budget_edits.patches import CAP, SHARE, SHARE_IN
from allot_store.repositories import joined_gpus, load_settings
from allot_store.tables import DatedEditRow, GrantRow, TimeRequestRow, UserRow

_CUTS_NAMED = 5


class GrantedTree(NamedTuple):
    """Holds the budget tree in which a request has its GPUs."""

    budgets: Budgets
    aspect: str
    """This names the budget's field that the approval sets: a share, or only the cap."""
    grant: Grant | None


def approve(session: Session, user: UserRow, row: TimeRequestRow, decision: Decision, mode: Mode, now: int) -> Approval:
    """Checks the edit that grants a request, and applies or previews it. To apply it, the site must be locked."""
    new, aspect, grant = tree_with_grant(session, row, old := load_budgets(session))
    why = f"{decision.note or row.reason} (request {row.id} of {row.requester})"[-500:]
    terms = EditTerms(note=why, until=maybe_datetime(row.until), version=decision.version)
    proposal = proposals.check(session, user, terms, lambda _: new, now, grant=grant)
    before, after = (load_bounds(session, load_settings(session), old, now, edits) for edits in ([], [proposal.dated]))
    shares = sorted(_share_changes(session, row, before, after), key=lambda change: change.cuts_request is None)
    cuts = [str(change) for change in shares if change.cuts_request]
    if cuts and mode is Mode.APPLY and not decision.accept_cuts:
        more = f" And {len(cuts) - _CUTS_NAMED:,} more." if cuts[_CUTS_NAMED:] else ""
        cause = f"Approving it would leave a grant short. {' '.join(cuts[:_CUTS_NAMED])}{more}"
        remedy = "Decline it, or approve it all the same: with --yes, or `accept_cuts` in the API."
        raise ProblemError(409, cause, remedy, "accept_cuts")
    result = proposals.carry_out(session, proposal, mode, now)
    if result.applied:
        kept = next((each for each in proposal.step.grants if each.request == row.id), None)
        stored = GrantRow(
            request_id=row.id,
            budget_id=row.budget_id,
            cluster=row.cluster,
            version=result.version,
            dated_edit_id=int(result.dated.id) if result.dated else None,
            aspect=aspect,
            weight=kept.weight if kept else None,
            due=kept.due if kept else None,
            last_earlier_edit=kept.last_earlier_edit if kept else 0,
        )
        session.add(stored)
    return Approval(**dict(result), shares=shares)


def tree_with_grant(session: Session, row: TimeRequestRow, budgets: Budgets) -> GrantedTree:
    """Returns the tree with a share that comes to the request's GPUs now, and the budget's own cap raised to fit."""
    settings, capacity, tree = load_settings(session), joined_gpus(session)[row.cluster], budgets.tree
    geography, budget = settings.geography(), tree.budgets[row.budget_id]
    _check_can_have(tree, geography, row, capacity)
    budget = replace(budget, cap=None if budget.cap is None else max(budget.cap, math.ceil(row.gpus)))
    if row.gpus <= tree.fractions(row.cluster, geography)[budget.id] * capacity:
        return GrantedTree(Budgets(BudgetTree((tree.budgets | {budget.id: budget}).values()), budgets.roles), CAP, None)

    # Any weight above zero will do to begin with.
    weight, is_general = budget.share_in(row.cluster) or 1, len(settings.clusters) == 1
    if not is_general:
        budget = replace(budget, cluster_shares={**budget.cluster_shares, row.cluster: weight})
    begun = with_weights(BudgetTree((tree.budgets | {budget.id: budget}).values()), row.cluster, {budget.id: weight})
    last_edit = session.exec(select(func.max(DatedEditRow.id))).one() or 0
    grant = Grant(row.id, budget.id, row.cluster, weight, row.gpus / capacity, None, last_edit)
    others = [each for each in load_grants(session) if each.budget != budget.id]
    weight = keep_grants(tree, begun, geography, [*others, grant], None, grant)[1][-1].weight
    new = Budgets(with_weights(begun, row.cluster, {budget.id: weight}), budgets.roles)
    aspect = SHARE_IN + row.cluster if row.cluster in budget.cluster_shares else SHARE
    return GrantedTree(new, aspect, grant._replace(weight=weight))


def gpus_within_caps(bounds: BookingLimits, tree: BudgetTree, budget: str, cluster: str) -> float:
    cap = tree.tightest_cap[budget]
    return min(bounds.share_of(tree, budget, cluster), cap[1] if cap else math.inf)


def falls_short(gpus: float, request: TimeRequestRow) -> bool:
    """Says whether a budget has fewer GPUs than it asked for, by more than rounding explains.

    Weights are rounded, and so are GPUs, to two decimals.
    """
    return gpus < request.gpus * (1 - GRANT_TOLERANCE) - 0.005


def _check_can_have(tree: BudgetTree, geography: Geography, row: TimeRequestRow, capacity: int) -> None:
    budget, path, parts = tree.budgets[row.budget_id], tree.path(row.budget_id), tree.fractions(row.cluster, geography)
    if budget.archived:
        raise ProblemError(409, f"{path} has been archived.", "Decline the request.")
    leaves = (key for key, lineage in tree.lineage.items() if budget.id in lineage and tree.is_leaf(key))
    if not any(permitted(geography, rules_for(geography, tree, leaf, NO_WISHES), [row.cluster]) for leaf in leaves):
        cause = f"The regions of {path} rule out {row.cluster}."
        raise ProblemError(422, cause, "Name a cluster in its regions. `allot clusters` lists them.", "cluster")
    has = round(float(parts[budget.id] * capacity), 2)
    if row.gpus <= min(has, math.inf if budget.cap is None else budget.cap):
        raise ProblemError(422, f"{path} already has {count(has, 'GPU')}.", "Ask for more than that, in all.", "gpus")
    if (above := tree.tightest_cap.get(budget.parent or "")) and above[1] < row.gpus:
        cause = f"{tree.path(above[0])} is capped at {count(above[1], 'GPU')}."
        raise ProblemError(422, cause, f"Ask for fewer, or ask for {tree.path(above[0])} itself.", "gpus")
    whole = float(capacity * (1 if budget.parent is None else parts[budget.parent]))
    has_siblings = any(parts[key] for key in tree.children[budget.parent] if key != budget.id)
    if row.gpus > whole or (has_siblings and row.gpus > round(whole - 0.01, 2)):
        name = row.cluster if budget.parent is None else tree.path(budget.parent)
        remedy = "Ask for fewer." if budget.parent is None else f"Ask for fewer, or ask for {name} itself."
        raise ProblemError(422, f"All of {name} comes to {count(whole, 'GPU')}.", remedy, "gpus")


def _share_changes(
    session: Session, row: TimeRequestRow, before: BookingLimits, after: BookingLimits
) -> Iterator[ShareChange]:
    """Yields how GPUs change for the request's budget, its siblings, and each budget with a grant in that cluster."""
    today, times = after.future[0][1], sorted({time for bounds in (before, after) for time, _ in bounds.future})
    named = {row.budget_id: [(row, row.until)]}
    for grant in reversed(standing_grants(session)):
        if grant.cluster == row.cluster:
            until = session.get_one(DatedEditRow, grant.dated_edit_id).until if grant.dated_edit_id else None
            named.setdefault(grant.budget_id, []).append((session.get_one(TimeRequestRow, grant.request_id), until))

    def figures(budget: str, time: int) -> tuple[float, float, TimeRequestRow | None]:
        """Returns the budget's GPUs without and with the approval, and the request that it then falls short of."""
        old, new = (gpus_within_caps(each, each.tree_at(time), budget, row.cluster) for each in (before, after))
        request = next((each for each, until in named.get(budget, ()) if until is None or time < until), None)
        is_short = request is not None and falls_short(new, request) and (new < old or request is row)
        return old, new, request if is_short else None

    for budget in dict.fromkeys([row.budget_id, *today.children[today.budgets[row.budget_id].parent], *named]):
        periods = [(time, figures(budget, time)) for time in times]
        starts = [next(run) for _, run in itertools.groupby(periods, key=lambda period: period[1])]
        for (since, (old, new, request)), until in zip(starts, [*(time for time, _ in starts[1:]), None], strict=True):
            if old != new or request:
                yield ShareChange(
                    budget=today.path(budget),
                    since=None if since == times[0] else to_datetime(since),
                    until=maybe_datetime(until),
                    gpus_before=old,
                    gpus_after=new,
                    cuts_request=str(request.id) if request else None,
                    gpus_granted=request.gpus if request else None,
                )

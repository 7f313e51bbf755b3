"""Checks that bookings never exceed a leaf's share of a cluster or a cap, and stay within the leaf's regions."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from allot_core.admission.residency import permitted, rules_for, why_nowhere
from allot_core.base.formatting import count, listed, moment
from allot_core.base.geography import NO_WISHES, Geography
from allot_core.model.budgets import BudgetTree

TreeTimeline = Sequence[tuple[int, BudgetTree]]
"""The present budget tree and those that dated edits will bring, each with the time from which it holds."""

_NEVER = 2**62


class BookingRequest(NamedTuple):
    """The GPUs that a booking or a service holds, or asks to hold, for a period."""

    name: str
    budget: str
    cluster: str
    gpus: int
    since: int
    until: int | None


class Violation(NamedTuple):
    """A limit that bookings would exceed, with a sentence that says how."""

    limit: tuple[str, ...]
    """The kind of limit, followed by the budget and cluster that it applies to."""
    excess: float
    """The number of GPUs by which the limit is exceeded at the worst moment."""
    cause: str

    @property
    def kind(self) -> str:
        """The kind of limit: `leaf`, `regions`, `share` or `cap`."""
        return self.limit[0]


class BookingLimits(NamedTuple):
    """Everything that limits bookings: the budgets over time, the regions, and the clusters' sizes."""

    future: TreeTimeline
    geography: Geography
    gpus: Mapping[str, int]
    """The GPUs of the nodes that have joined, by cluster."""

    def tree_at(self, time: int) -> BudgetTree:
        return next(tree for since, tree in reversed(self.future) if since <= time)

    def share_of(self, tree: BudgetTree, budget: str, cluster: str) -> float:
        """Returns a budget's share in GPUs. It is rounded as it is shown, so that a share which reads 8 holds 8."""
        return round(float(tree.fractions(cluster, self.geography)[budget] * self.gpus.get(cluster, 0)), 2)


def first_violation(new: BookingRequest, requests: Sequence[BookingRequest], limits: BookingLimits) -> Violation | None:
    """Returns the earliest limit that a new booking would exceed together with the existing ones."""
    for since, until in _periods([limits], new.since, new.until or _NEVER):
        for violation in _violations(limits, [*requests, new], since, until, new):
            return violation
    return None


def violation_from_edit(
    requests: Sequence[BookingRequest], before: BookingLimits, after: BookingLimits
) -> Violation | None:
    """Returns the earliest limit that an edit of the budgets would make the existing bookings exceed.

    A limit that is exceeded already, as when nodes have left, counts only if the edit makes it worse.
    """
    for since, until in _periods([before, after], after.future[0][0], _NEVER):
        known = {each.limit: each.excess for each in _violations(before, requests, since, until)}
        for violation in _violations(after, requests, since, until):
            if violation.excess > known.get(violation.limit, 0):
                return violation
    return None


def _periods(limits: Sequence[BookingLimits], since: int, until: int) -> Iterator[tuple[int, int]]:
    """Cuts a period at every change of the budget trees."""
    changes = sorted({time for each in limits for time, _ in each.future if since < time < until})
    return zip([since, *changes], [*changes, until], strict=True)


def _violations(
    limits: BookingLimits,
    requests: Sequence[BookingRequest],
    since: int,
    until: int,
    only_for: BookingRequest | None = None,
) -> Iterator[Violation]:
    tree = limits.tree_at(since)
    in_leaf: defaultdict[tuple[str, str], list[BookingRequest]] = defaultdict(list)
    under_cap: defaultdict[tuple[str, int], list[BookingRequest]] = defaultdict(list)
    for request in requests:
        if request.since < until and since < (request.until or _NEVER):
            in_leaf[request.budget, request.cluster].append(request)
            for above in tree.caps[request.budget]:
                under_cap[above].append(request)

    for (leaf, cluster), own in in_leaf.items():
        if only_for and only_for not in own:
            continue
        (at, gpus, parts), path = _peak(own, since), tree.path(leaf)
        rules = rules_for(limits.geography, tree, leaf, NO_WISHES)
        if not tree.is_leaf(leaf):
            fate = "is archived" if tree.budgets[leaf].archived else "has children"
            yield Violation(("leaf", leaf, cluster), gpus, f"At {moment(at)} {path} {fate}, and would hold {parts}.")
        elif not permitted(limits.geography, rules, [cluster]):
            why = why_nowhere(limits.geography, rules, [cluster])
            cause = f"At {moment(at)} {path} may not use {cluster}, and would hold {parts} there. {why}"
            yield Violation(("regions", leaf, cluster), gpus, cause)
        elif gpus > (share := limits.share_of(tree, leaf, cluster)):
            limit = f"The share of {path} comes to {count(share, 'GPU')} of the {limits.gpus.get(cluster, 0):,}"
            cause = f"{limit} on {cluster} at {moment(at)}, and it would have {gpus:,} booked: {parts}."
            yield Violation(("share", leaf, cluster), gpus - share, cause)
    for (key, cap), below in under_cap.items():
        at, gpus, parts = _peak(below, since)
        if gpus > cap and (not only_for or only_for in below):
            limit = f"{tree.path(key)} is capped at {count(cap, 'GPU')} at {moment(at)}"
            yield Violation(("cap", key), gpus - cap, f"{limit}, and would have {gpus:,} booked: {parts}.")


def _peak(requests: Sequence[BookingRequest], since: int) -> tuple[int, int, str]:
    """Returns the first moment at which the bookings add up to most, that sum, and its parts in words."""
    steps = [(max(each.since, since), each.gpus) for each in requests]
    steps += [(each.until, -each.gpus) for each in requests if each.until]
    at, most, held = since, 0, 0
    for time, gpus in sorted(steps):
        if (held := held + gpus) > most:
            at, most = time, held
    parts = (each for each in requests if each.since <= at < (each.until or _NEVER))
    return at, most, listed([f"{count(each.gpus, 'GPU')} for {each.name}" for each in parts])

"""What must hold when everything is used at once. SEEDS=1000 tries more."""

import os
from collections import Counter

import pytest

from allot_core.base.policy import HOUR
from allot_core.base.resources import MILLI
from allot_core.routing import itineraries
from allot_core.schedule import schedule
from tests.core.far_histories import REGION_OF, SITE, play
from tests.core.lab import Lab


def may_run_in(lab, job, cluster):
    budgets = (lab.site.tree.budgets[key].regions for key in lab.site.tree.lineage.get(job.budget, ()))
    rules = [job.wishes.regions, *budgets, ("eu",) if "scans" in job.wishes.datasets else ()]
    return all(REGION_OF[cluster] in rule for rule in rules if rule)


class Judge:
    def __init__(self, lab):
        self.lab, self.promised = lab, {}
        lab.observers += [self.where_and_when, self.promises, self.bookings, self.caps, self.nothing_more]

    def where_and_when(self, plan):
        lab = self.lab
        for attempt in plan.starts:
            job = attempt.job
            assert may_run_in(lab, job, attempt.cluster), "residency was breached"
            assert attempt.cluster in job.clusters
            assert lab.now >= (job.wishes.not_before or 0)
            fewest, most = job.replica_range or (job.shape.replicas,) * 2
            assert fewest <= len(attempt.replicas) <= most
            if job.shape.topology and job.shape.topology.is_required:
                assert set(attempt.takes) in ({"n1"}, {"n2"}, {"n1", "n2"}, {"n3"})
            assert all((replica.gpus == (7,) or replica.gpus == (8,)) for replica in attempt.replicas if job.shape.mig)
        for job in lab.site.jobs.values():
            if (attempt := job.attempt) and not may_run_in(lab, job, attempt.cluster):
                assert attempt.stop or attempt.is_protected(lab.now), "it outstayed its protection"

    def promises(self, plan):
        for promise, _ in plan.withdrawals:
            self.promised.pop(promise.job, None)
        for promise in plan.promises:
            if promise.job.promise is promise:
                assert promise.start_by <= self.promised.get(promise.job, promise.start_by)
                self.promised[promise.job] = promise.start_by
        for attempt in plan.starts:
            self.promised.pop(attempt.job, None)
        assert all(start_by >= self.lab.now for start_by in self.promised.values()), "a promise was broken"

    def bookings(self, _):
        lab = self.lab
        for booking in lab.site.bookings.values():
            assert booking.held_gpus <= booking.gpus
            for slot in booking.slots:
                assert slot.gpus or slot.due >= lab.now, "booked GPUs were late"
                for attempt, _ in lab.site.nodes[slot.node].booked_replicas(booking):
                    assert attempt.job.free or attempt.job.budget == booking.budget

    def caps(self, plan):
        site = self.lab.site
        held = Counter()
        for node in site.nodes.values():
            parts = [(slot.booking.budget, need) for slot, need in node.slots.items() if slot.gpus]
            for leaf, need in parts + [(attempt.job.budget, takes) for attempt, takes in node.attempts.items()]:
                held.update(dict.fromkeys(site.tree.lineage.get(leaf, ()), need.milligpus))
        assert held == Counter(site.occupied)
        for job in (attempt.job for attempt in plan.starts if attempt.unbooked and not attempt.job.free):
            assert all(held[budget] <= cap * MILLI for budget, cap in site.tree.caps[job.budget]), "a cap was passed"

    def nothing_more(self, _):
        assert schedule(self.lab.site, self.lab.now).decisions == 0


def judged(seed):
    Judge(lab := Lab(**SITE))
    play(lab, seed, 80)
    lab.run(6 * HOUR)


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 8))))
def test_residency_promises_and_bookings_hold_whatever_happens(seed):
    judged(seed)


def test_a_breach_of_residency_would_be_noticed(monkeypatch):
    monkeypatch.setattr(itineraries, "rules_for", lambda *_: [])
    with pytest.raises(AssertionError, match="residency was breached"):
        judged(0)

"""What the console tells people about the future."""

import pytest
from hypothesis import given

from allot_core.base.policy import DAY, HOUR, Policy
from allot_core.base.resources import MILLI
from allot_core.base.usage import Span
from allot_core.explain.alternatives import find_alternatives
from allot_core.fairshare.standing_curve import standing_curve
from allot_core.lifecycle import requests
from tests.core.histories import SITE, histories, play, seeded
from tests.core.lab import START, Lab


def ways(lab, name):
    return {way.change: way.stops for way in find_alternatives(lab.site, lab.jobs[name], lab.now)}


def test_a_job_is_offered_the_gap_before_a_promise_and_another_cluster():
    lab = Lab(nodes={"main": 1, "far": 1})
    lab.running("holder", gpus=4, on=["n1"], protected_for=3 * HOUR)
    lab.submit("promised", gpus=8)
    lab.submit("long", "over", gpus=4, min_runtime=8 * HOUR)
    assert ways(lab, "long") == {
        "on far": 0,
        "with a min_runtime of 2h": 0,
        "as a debug job, with 2 GPUs and a min_runtime of 15m": 0,
        "as a free job, which nothing protects": 0,
    }


def test_a_job_is_told_whom_it_would_have_to_stop():
    lab = Lab()
    lab.running("protected", gpus=6, protected_for=HOUR)
    lab.running("mine", "under", gpus=2)
    lab.submit("next", gpus=2, min_runtime=8 * HOUR, priority=-1)
    assert "with priority 1, at the expense of its own budget's jobs" in ways(lab, "next")


@seeded(25)
@given(histories)
def test_a_way_that_is_offered_does_start_a_job(history):
    play(lab := Lab(**SITE), history)
    waiting = [job for job in lab.site.jobs.values() if job.state == "queued" and not job.held]
    for original, way in [(job, way) for job in waiting for way in find_alternatives(lab.site, job, lab.now)][:1]:
        way.job.id, way.job.submitted_at = "copy", lab.now
        lab.node_lists["copy"] = (
            lab.node_lists[original.id] if way.job.shape.filters else {"nodelist": [], "exclude": []}
        )
        requests.submit(lab.site, way.job)
        lab.plan()
        assert way.job.attempt or (way.job.promise and way.job.promise.firm), way


def test_a_budget_recovers_when_enough_of_its_use_has_left_the_window():
    """It held twice its share all week, so half a week of rest brings it to 1."""
    entitled = [Span("main", "a", 4 * MILLI, START - 30 * DAY, None)]
    curve = standing_curve(Policy(), [Span("main", "a", 8 * MILLI, START - 7 * DAY, None)], entitled, START)
    standings = dict(curve.points)
    assert [standings[START + days * DAY] for days in (-7, 0, 7)] == [0, 2, 0]
    assert curve.recovers_at == START + 3.5 * DAY
    assert standing_curve(Policy(), [], entitled, START).recovers_at == START
    assert standing_curve(Policy(), [], [], START).recovers_at is None


def test_the_curve_meets_the_standing_that_orders_the_queue():
    lab = Lab(age=2 * DAY)
    lab.submit("job", gpus=8)
    lab.run(6 * HOUR)
    charges = [charge for charge in lab.charges if charge.budget == "under"]
    curve = standing_curve(lab.site.policy, charges, [lab.site.clusters["main"].entitlements["under"]], lab.now)
    assert dict(curve.points)[lab.now] == pytest.approx(lab.standing("under"))

"""A new scorer steers every kind of search. Without it, each of these would choose n1."""

import pytest

from allot_core.base.policy import DAY, HOUR, MINUTE
from allot_core.placement.scorers import SCORERS
from tests.core.lab import Lab


@pytest.fixture
def site():
    SCORERS.insert(0, lambda request, node, gpus_left: node.name != "n2")
    yield Lab(nodes=2)
    del SCORERS[0]


def test_it_outranks_the_tightest_fit_on_idle_gpus(site):
    site.running("other", on=["n1"])
    site.submit("job")
    assert list(site.jobs["job"].attempt.takes) == ["n2"]


@pytest.mark.parametrize("protected_for", [0, HOUR], ids=["preemption", "promise"])
def test_it_chooses_among_victims_that_cost_the_same(site, protected_for):
    for node in ("n2", "n1"):
        site.running(f"on {node}", gpus=8, on=[node], protected_for=protected_for)
    site.submit("job", gpus=8)
    assert site.jobs["job"].promise.nodes == ("n2",)


def test_it_never_makes_a_job_stop_costlier_victims(site):
    site.running("free", None, gpus=8, on=["n1"])
    site.running("charged", gpus=8, on=["n2"])
    assert site.submit("job", gpus=8).stops == ["free"]


def test_it_places_a_booking_and_the_jobs_on_it(site):
    booking = site.book("under", 12, 0, DAY)
    site.run(MINUTE)
    site.submit("job")
    assert {slot.node: len(slot.gpus) for slot in booking.slots} == {"n2": 8, "n1": 4}
    assert list(site.jobs["job"].attempt.takes) == ["n2"]

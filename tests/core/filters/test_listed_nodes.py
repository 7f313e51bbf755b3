"""Jobs that keep to some nodes, or away from some. The lab checks every start and promise of every test too."""

import pytest

from allot_core.base.policy import DAY, HOUR, MINUTE, SECOND
from allot_core.explain.alternatives import find_alternatives
from allot_core.lifecycle import node_lifecycle
from allot_core.model.nodes import Node
from tests.core.lab import START, Lab, hardware

ONLY_N2 = [{"nodelist": ["n2"]}, {"exclude": ["n1"]}, {"nodelist": ["n1", "n2"], "exclude": ["n1"]}]


@pytest.fixture
def site():
    return Lab(nodes=2)


def nodes_of(site, name):
    return [replica.node for replica in site.jobs[name].attempt.replicas]


@pytest.mark.parametrize("lists", ONLY_N2)
@pytest.mark.parametrize("gpus", [0, 1])
def test_it_passes_over_the_fuller_node(site, lists, gpus):
    site.running("other", on=["n1"])
    site.submit("picky", gpus=gpus, **lists)
    assert nodes_of(site, "picky") == ["n2"]


def test_a_list_and_an_exclusion_of_the_same_node_stand_in_different_lines(site):
    site.queue("on", nodelist=["n1"])
    site.submit("off", exclude=["n1"])
    assert (nodes_of(site, "on"), nodes_of(site, "off")) == (["n1"], ["n2"])


@pytest.mark.parametrize("lists", ONLY_N2)
def test_it_stops_only_what_is_on_its_nodes(site, lists):
    site.running("cheap", None, gpus=8, on=["n1"])
    site.running("dear", gpus=8, on=["n2"])
    assert site.submit("picky", gpus=8, **lists).stops == ["dear"]


def test_it_is_promised_its_own_node_though_another_is_idle(site):
    site.running("holder", gpus=8, on=["n2"], protected_for=HOUR)
    site.submit("picky", gpus=8, nodelist=["n2"])
    assert site.jobs["picky"].promise.start_by == START + HOUR + 10 * SECOND
    assert site.why("picky")[1].startswith("It needs 8 GPUs (only on n2) on main, and 8 of them are protected")
    assert "on a node that it has ruled out" in [
        way.change for way in find_alternatives(site.site, site.jobs["picky"], site.now)
    ]
    site.run(2 * HOUR)
    assert nodes_of(site, "picky") == ["n2"]


def test_it_keeps_no_later_job_of_the_same_shape_waiting(site):
    site.running("holder", "under", gpus=8, on=["n2"], protected_for=HOUR)
    site.queue("picky", "over", gpus=8, nodelist=["n2"])
    assert site.submit("plain", "over", gpus=8).starts == ["plain"]
    assert site.why("picky")[1].startswith(
        "It needs 8 GPUs (only on n2). Of the 8 GPUs that it may use on main, 0 are idle, 8 are held by work that"
    )


def test_one_that_cannot_be_promised_its_nodes_keeps_no_promise_from_the_next(site):
    site.running("rival", gpus=8, on=["n1"], protected_for=HOUR)
    site.running("own", "under", gpus=8, on=["n2"], protected_for=HOUR, priority=1)
    site.queue("picky", gpus=8, nodelist=["n2"])
    assert site.submit("plain", gpus=8).promises == ["plain"]


def test_it_waits_for_its_node_to_return(site):
    site.drain("n2")
    site.submit("picky", nodelist=["n2"])
    assert site.why("picky") == (
        "nodes_down",
        "It needs 1 GPU (only on n2), and too few nodes of main that it may use are in service (0 GPUs). "
        "See `allot nodes`.",
    )


def test_it_starts_when_its_node_joins(site):
    site.submit("picky", nodelist=["n3"])
    assert site.why("picky")[0] == "too_large"
    node_lifecycle.add_node(site.site, Node("n3", "main", hardware(8)))
    assert site.decide().starts == ["picky"]


def test_an_elastic_gang_grows_only_on_its_nodes(site):
    site.submit("gang", gpus=4, replicas=(1, 4), exclude=["n1"])
    assert nodes_of(site, "gang") == ["n2", "n2"]


def test_it_keeps_off_booked_gpus_on_other_nodes(site):
    booking = site.book("under", 8, 0, DAY)
    site.run(MINUTE)
    (booked,) = {slot.node for slot in booking.slots}
    site.submit("picky", exclude=[booked])
    assert booked not in nodes_of(site, "picky")


def test_a_service_books_only_its_nodes(site):
    booking = site.serve("under", 2, replicas=2, nodelist=["n2"])
    site.run(MINUTE)
    assert [slot.node for slot in booking.slots] == ["n2", "n2"]
    assert site.held()["under"] == 4

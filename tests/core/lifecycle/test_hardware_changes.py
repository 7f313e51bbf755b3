"""A node that comes back with other hardware than its attempts were given."""

from allot_core.base.dimensions import Dimension, counted
from allot_core.base.policy import HOUR, MINUTE, SECOND
from allot_core.lifecycle import node_lifecycle
from allot_core.model.endings import EndingKind
from allot_core.model.nodes import NO_DEVICES, Devices
from tests.core.lab import GIB, Lab, hardware

SMALL, HALF = Dimension("1g.10gb", 143), Dimension("3g.40gb", 500)


def change(site, gpus, *instances, node="n1"):
    resources = hardware(8)._replace(gpus=gpus, named=counted(instances))
    devices = Devices(instances) if instances else NO_DEVICES
    node_lifecycle.set_hardware(site.site, site.site.nodes[node], resources, devices)
    return site.run(2 * SECOND)


def is_clear(site, node="n1"):
    node_lifecycle.node_reported(site.site, site.site.nodes[node], site.now)
    return site.decide()


def test_an_attempt_on_gpus_that_are_gone_is_lost_and_requeued():
    site = Lab(nodes=2)
    job = site.running("large", gpus=8, protected_for=HOUR)
    assert change(site, 2).starts == ["large"]
    lost = site.attempts_of("large")[0]
    assert (lost.outcome, lost.end_reason) == ("lost", "Node n1 no longer has its GPUs.")
    assert job.attempt.replicas[0].node == "n2"
    assert site.submit("small", gpus=2).starts == []  # Its processes may still be on the two that are left.
    assert is_clear(site).starts == ["small"]


def test_an_attempt_whose_gpus_are_still_there_goes_on(site):
    site.running("low", gpus=2, protected_for=HOUR)
    site.running("high", gpus=2, protected_for=HOUR)
    change(site, 3)
    assert (site.outcomes("low"), site.outcomes("high")) == ([None], ["lost"])


def test_a_gang_that_is_still_stopping_takes_nothing_of_the_node_whatever_that_has_next():
    site = Lab(nodes=2)
    gang = site.running("gang", gpus=8, replicas=2, grace=MINUTE, exits_after=MINUTE)
    change(site, 2)
    site.exits("gang", replica=0, kind=EndingKind.STOPPED)
    is_clear(site)
    assert site.submit("small", gpus=2, cpus=1, memory=GIB, nodelist=["n1"]).starts == ["small"]
    change(site, 8)
    assert site.submit("other", gpus=6, nodelist=["n1"]).starts == ["other"]
    assert gang.state == "stopping"


def test_an_instance_is_gone_when_its_number_is_another_kind_of_device(site):
    change(site, 1, SMALL, HALF)
    site.submit("small", gpus=0, mig=SMALL.name)
    site.submit("half", gpus=0, mig=HALF.name)
    change(site, 2, HALF)
    assert (site.outcomes("small"), site.outcomes("half")) == (["lost"], [None])


def test_a_booking_keeps_what_the_smaller_node_can_hold(site):
    booking = site.book("under", 4, 0, HOUR)
    site.submit("tenant", gpus=4)
    change(site, 2)
    is_clear(site)
    assert (site.outcomes("tenant"), booking.held_gpus, booking.state) == (["lost"], 2, "short")

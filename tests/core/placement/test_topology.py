"""Racks, GPU groups, MIG instances and elastic gangs."""

from allot_core.base import dimensions
from allot_core.base.policy import HOUR, MINUTE, SECOND
from allot_core.base.resources import Topology
from allot_core.lifecycle import node_lifecycle
from allot_core.model.nodes import Devices
from tests.core.lab import START, Lab, hardware

SAME_RACK, RATHER_ONE_RACK = Topology("rack", True), Topology("rack", False)
SMALL, LARGE = dimensions.Dimension("1g.10gb", 143), dimensions.Dimension("3g.40gb", 500)


def two_racks():
    return Lab(nodes=4, places={"clusters": {"main": {"topology": {"rack": {"a": "n[1-2]", "b": "n[3-4]"}}}}})


def nodes_of(site, name):
    return sorted(site.jobs[name].attempt.takes)


def test_a_gang_takes_one_rack_though_other_nodes_come_first():
    for topology in (SAME_RACK, RATHER_ONE_RACK):
        site = two_racks()
        site.running("other", gpus=8, on=["n2"], protected_for=HOUR)
        site.submit("gang", gpus=8, replicas=2, topology=topology)
        assert nodes_of(site, "gang") == ["n3", "n4"]


def with_one_idle_node_in_each_rack():
    site = two_racks()
    site.running("long", gpus=8, on=["n2"], protected_for=3 * HOUR)
    site.running("short", gpus=8, on=["n4"], protected_for=HOUR)
    return site


def test_a_preference_costs_no_wait():
    site = with_one_idle_node_in_each_rack()
    site.submit("gang", gpus=8, replicas=2, topology=RATHER_ONE_RACK)
    assert nodes_of(site, "gang") == ["n1", "n3"]
    assert "No one rack had room for it." in site.jobs["gang"].attempt.reason


def test_a_requirement_is_promised_the_rack_that_is_free_soonest():
    site = with_one_idle_node_in_each_rack()
    site.submit("gang", gpus=8, replicas=2, topology=SAME_RACK)
    promise = site.jobs["gang"].promise
    assert (sorted(promise.nodes), promise.start_by) == (["n3", "n4"], START + HOUR + 10 * SECOND)
    assert "It needs 16 GPUs in one rack on main" in site.why("gang")[1]
    assert site.run(2 * HOUR).stops == ["short"]
    assert nodes_of(site, "gang") == ["n3", "n4"]


def test_victims_are_taken_in_the_cheapest_rack():
    site = two_racks()
    site.running("large", gpus=8, on=["n2"])
    site.running("small", gpus=1, on=["n4"])
    assert site.submit("gang", gpus=8, replicas=2, topology=SAME_RACK).stops == ["small"]


def test_a_gang_that_no_rack_could_hold_blocks_nothing():
    site = two_racks()
    site.submit("gang", gpus=8, replicas=3, topology=SAME_RACK)
    assert site.why("gang")[0] == "too_large"
    assert site.submit("other", gpus=8, replicas=4).started == {"other"}


def test_inside_a_node_gpus_that_are_linked_go_together(site):
    groups = ((0, 2), (1, 3), (4, 6), (5, 7), (0, 1, 2, 3), (4, 5, 6, 7))
    node_lifecycle.set_hardware(site.site, site.site.nodes["n1"], hardware(8), Devices(groups=groups))
    for name, gpus in (("one", 1), ("four", 4), ("two", 2), ("last", 1)):
        site.submit(name, gpus=gpus)
    assert [job.attempt.replicas[0].gpus for job in site.jobs.values()] == [(0,), (4, 5, 6, 7), (1, 3), (2,)]


def test_nvlink_counts_before_numa_and_both_before_either():
    assert Devices(groups=((0, 1, 2, 3), (3, 4))).closest(2, [0, 1, 2, 3, 4]) == [0, 1]
    behind_a_switch = Devices(groups=((0, 1, 2, 3, 4, 5, 6, 7), (0, 1, 2, 3), (4, 5, 6, 7)))
    assert behind_a_switch.closest(4, [1, 2, 3, 4, 5, 6, 7]) == [4, 5, 6, 7]
    assert behind_a_switch.closest(5, [1, 2, 3, 4, 5, 6, 7]) == [1, 2, 3, 4, 5]


def partitioned(site):
    """Of n1's 8 GPUs, two are cut up: devices 6 to 12 are small, and 13 and 14 large."""
    instances = (SMALL,) * 7 + (LARGE,) * 2
    whole = hardware(8)._replace(gpus=6, named=dimensions.counted(instances))
    node_lifecycle.set_hardware(site.site, site.site.nodes["n1"], whole, Devices(instances))


def test_an_instance_is_given_by_profile_and_charged_as_its_part(site):
    partitioned(site)
    site.submit("whole", "over", gpus=6)
    site.submit("small", gpus=0, mig="1g.10gb")
    site.submit("large", gpus=0, replicas=2, mig="3g.40gb")
    assert [[replica.gpus for replica in job.attempt.replicas] for job in site.jobs.values()] == [
        [(0, 1, 2, 3, 4, 5)],
        [(6,)],
        [(13,), (14,)],
    ]
    site.run(1000 * SECOND)
    assert site.gpu_seconds("under") == 143 + 1000
    assert round(site.site.clusters["main"].share_in_gpus["under"]) == 4


def test_instances_are_promised_and_preempted_like_gpus(site):
    partitioned(site)
    site.submit("small", "over", gpus=0, mig="1g.10gb", min_runtime=MINUTE)
    site.submit("holder", "over", gpus=0, replicas=2, mig="3g.40gb")
    site.submit("job", gpus=0, mig="3g.40gb")
    assert "It needs 1 instance of 3g.40gb on main, and the instances that it needs are protected" in site.why("job")[1]
    assert site.run(HOUR + MINUTE).stops == ["holder"]
    assert site.jobs["job"].state == "running"
    assert "It needs 2 x 1 instance of 3g.40gb. Of the 2 on main, 1 are idle" in site.why("holder")[1]


def test_instances_count_as_their_parts_against_a_cap_and_as_demand():
    partitioned(site := Lab(caps={"under": 1}))
    site.submit("large", gpus=0, mig="3g.40gb")
    assert site.site.clusters["main"].demands["under"].rate == 500
    started = [name for name in "abcd" if site.submit(name, gpus=0, mig="1g.10gb").starts]
    assert started == ["a", "b", "c"]
    assert "capped at 1 GPU, of which 0.93 are held or promised" in site.why("d")[1]
    assert site.submit("whole", gpus=1).starts == []
    site.edit("under", cap=2)
    main = site.site.clusters["main"]
    assert (main.demands["under"].rate, main.entitlements["under"].cap) == (500 + 4 * 143 + 1000, 2000)
    site.edit("under", cap=0)
    site.run(2 * HOUR)
    assert not any(job.attempt for job in site.jobs.values())


def test_an_elastic_gang_of_instances_keeps_under_a_cap():
    partitioned(site := Lab(caps={"under": 1}))
    site.submit("large", gpus=0, mig="3g.40gb")
    site.submit("gang", gpus=0, replicas=(1, 7), mig="1g.10gb")
    assert sizes(site, "gang") == [3]


def test_an_instance_that_may_hold_a_process_is_not_given_out(site):
    partitioned(site)
    node_lifecycle.node_reported(site.site, site.site.nodes["n1"], site.now, leftovers=[13])
    site.submit("first", gpus=0, mig="3g.40gb")
    site.submit("second", gpus=0, mig="3g.40gb")
    assert (site.jobs["first"].attempt.replicas[0].gpus, site.jobs["second"].attempt) == ((14,), None)


def sizes(site, name):
    return [len(attempt.replicas) for attempt in site.attempts_of(name)]


def test_an_elastic_gang_starts_smaller_when_that_is_sooner_and_grows_at_a_restart():
    site = Lab(nodes=4)
    site.running("holder", gpus=8, protected_for=HOUR, runtime=2 * HOUR)
    site.submit("gang", gpus=8, replicas=(2, 4), retries=1)
    assert "It has 3 of its 4 replicas" in site.jobs["gang"].attempt.reason
    site.run(2 * HOUR)
    site.exits("gang", code=1)
    site.run(MINUTE)
    assert sizes(site, "gang") == [3, 4]


def test_it_stops_free_jobs_for_its_full_size():
    site = Lab(nodes=4)
    site.running("filler", budget=None, gpus=8, replicas=2)
    site.submit("gang", gpus=8, replicas=(2, 4))
    site.run(MINUTE)
    assert sizes(site, "gang") == [4]


def test_it_waits_for_its_fewest_and_keeps_under_a_cap():
    site = Lab(nodes=4, caps={"under": 24})
    site.running("holder", gpus=8, replicas=3, protected_for=HOUR)
    site.submit("gang", gpus=8, replicas=(2, 4))
    assert len(site.jobs["gang"].promise.nodes) == 2
    site.run(2 * HOUR)
    assert sizes(site, "gang") == [3]

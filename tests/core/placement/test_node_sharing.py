"""Jobs with one replica to a node, jobs on nodes of their own, and jobs without a GPU."""

from collections import Counter

import pytest

from allot_core.admission.feasibility import InadmissibleError, check_caps, check_hardware
from allot_core.base.policy import HOUR, MINUTE
from allot_core.base.resources import Shape
from allot_core.explain.alternatives import find_alternatives
from tests.core.lab import Lab, hardware


def nodes_of(job):
    return sorted(replica.node for replica in job.attempt.replicas)


@pytest.mark.parametrize("gpus", [0, 1])
def test_replicas_that_would_fit_on_one_node_are_spread(gpus):
    lab = Lab(nodes=3)
    lab.submit("gang", gpus=gpus, replicas=2, one_per_node=True)
    lab.submit("elastic", gpus=gpus, replicas=(2, 8), one_per_node=True)
    assert (len(set(nodes_of(lab.jobs["gang"]))), nodes_of(lab.jobs["elastic"])) == (2, ["n1", "n2", "n3"])


@pytest.mark.parametrize("protected_for", [0, HOUR])
def test_a_spread_gang_takes_a_second_node_by_preemption_or_by_a_promise(protected_for):
    lab = Lab(nodes=2)
    lab.running("full", gpus=8, protected_for=protected_for)
    lab.submit("gang", replicas=2, one_per_node=True)
    assert sorted(lab.jobs["gang"].promise.nodes) == ["n1", "n2"]
    lab.run(protected_for + MINUTE)
    assert (lab.outcomes("full"), nodes_of(lab.jobs["gang"])) == (["preempted"], ["n1", "n2"])


def test_an_exclusive_job_clears_its_node_pays_for_all_of_it_and_lets_nobody_in():
    lab = Lab()
    lab.running("small")
    lab.running("no gpu", gpus=0)
    assert lab.submit("alone", exclusive=True, memory=2**30).stopped == {"small", "no gpu"}
    lab.run(MINUTE)
    attempt = lab.jobs["alone"].attempt
    assert (attempt.charge.rate, attempt.replicas[0].need) == (8000, (1, 64_000, 2**30, ()))
    assert lab.submit("free", None, gpus=0).starts == []


@pytest.mark.parametrize("gpus", [0, 1])
def test_a_cap_counts_all_the_gpus_of_an_exclusive_jobs_nodes(gpus):
    lab = Lab(nodes=4, caps={"over": 17})
    started = [lab.submit(name, "over", gpus=gpus, exclusive=True).starts for name in "abc"]
    assert (started, lab.site.claimed["over"]) == ([["a"], ["b"], []], 16_000)
    assert lab.submit("small", "over").starts == ["small"]
    lab.cancel("a")
    assert lab.run(MINUTE).starts == ["c"]
    with pytest.raises(InadmissibleError, match="needs 24 GPUs at once"):
        check_caps(lab.site.tree, "over", Shape(gpus, 3, exclusive=True), kinds=[hardware(8)])


def test_an_exclusive_job_is_told_what_is_in_its_way_and_what_would_help():
    lab = Lab(nodes=2)
    lab.running("small", "under")
    lab.submit("alone", "over", replicas=2, exclusive=True, resumable=False, attempts=1)
    assert lab.why("alone")[1].startswith(
        "It needs 2 x 1 GPU on nodes of its own. Of the 2 nodes on main, 1 is empty, but too few or promised."
    )
    assert (
        find_alternatives(lab.site, lab.jobs["alone"], lab.now)[0].change == "on nodes that it shares with other jobs"
    )


@pytest.mark.parametrize(
    ("rule", "words"), [("one_per_node", "3 x 1 GPU on 3 different nodes"), ("exclusive", "on nodes of its own")]
)
def test_more_replicas_than_nodes_could_never_run(rule, words):
    nodes = {"main": Counter({hardware(8): 2})}
    check_hardware(Shape(1, 2, **{rule: True}), nodes)
    with pytest.raises(InadmissibleError, match=f"{words}.* for 2 such replicas"):
        check_hardware(Shape(1, 3, **{rule: True}), nodes)


def test_a_job_without_a_gpu_runs_beside_a_full_node_and_pays_for_its_part():
    lab = Lab()
    lab.running("full", gpus=8, protected_for=HOUR)
    assert lab.submit("small", gpus=0).started == {"small"}
    assert lab.jobs["small"].attempt.charge.rate == 8000 // 64
    lab.submit("large", "over", gpus=0, cpus=32)
    assert lab.why("large")[1].startswith("It needs 32 CPUs. Of the 1 node on main, 0 have room for it.")


@pytest.mark.parametrize("protected_for", [0, HOUR])
@pytest.mark.parametrize("waiting", [{"gpus": 8}, {"gpus": 0, "cpus": 32}])
def test_a_job_without_a_gpu_is_preempted_for_its_cpus_once_it_is_unprotected(waiting, protected_for):
    lab = Lab()
    job = lab.running("cpus", gpus=0, cpus=48, on=["n1"], protected_for=protected_for)
    assert job.attempt.charge.rate == 6000
    lab.queue("waiting", **waiting)
    seen = lab.run(protected_for + MINUTE)
    assert (seen.stops, seen.starts) == (["cpus"], ["waiting"])

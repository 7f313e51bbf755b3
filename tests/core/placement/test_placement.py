from allot_core.base.policy import HOUR
from tests.core.lab import Lab


def nodes_of(site, name):
    return [replica.node for replica in site.jobs[name].attempt.replicas]


def test_the_fullest_node_that_fits_is_taken_and_whole_nodes_stay_whole():
    site = Lab(nodes=3)
    site.running("half", gpus=4, on=["n2"])
    site.running("most", gpus=6, on=["n3"])
    site.submit("two", gpus=2)
    site.submit("three", gpus=3)
    assert (nodes_of(site, "two"), nodes_of(site, "three")) == (["n3"], ["n2"])


def test_protections_that_end_together_are_put_together():
    site = Lab(nodes=2)
    site.running("brief", gpus=4, on=["n1"], protected_for=HOUR)
    site.running("lasting", gpus=4, on=["n2"], protected_for=7 * HOUR)
    site.submit("long", gpus=2, min_runtime=8 * HOUR)
    assert nodes_of(site, "long") == ["n2"]


def test_replicas_may_share_a_node(site):
    site.submit("gang", gpus=2, replicas=3)
    assert [replica.gpus for replica in site.jobs["gang"].attempt.replicas] == [(0, 1), (2, 3), (4, 5)]


def test_a_job_without_gpus_takes_cpus_only(site):
    site.submit("cpu-only", gpus=0)
    assert site.jobs["cpu-only"].attempt.replicas[0].gpus == ()
    assert site.submit("whole-node", gpus=8).starts == ["whole-node"]

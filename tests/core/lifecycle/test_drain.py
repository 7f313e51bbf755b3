from allot_core.base.policy import HOUR, MINUTE, SECOND
from allot_core.lifecycle import node_lifecycle
from allot_core.model.endings import EndingKind
from allot_core.model.nodes import ADMIN
from tests.core.lab import START, Lab


def report(site, node, **news):
    node_lifecycle.node_reported(site.site, site.site.nodes[node], site.now, **news)
    return site.decide()


def test_a_drain_stops_each_attempt_when_its_protection_ends(site):
    site.running("open", gpus=2)
    site.running("free", None, gpus=2)
    site.running("protected", gpus=2, protected_for=HOUR)
    node = site.site.nodes["n1"]
    assert site.drain("n1").stopped == {"open", "free"}
    assert (node.state, node.drained_by(site.now)) == ("draining", START + HOUR + 10 * SECOND)
    seen = site.run(HOUR - 1)
    assert (seen.starts, seen.stops) == ([], [])
    assert site.run(MINUTE).stops == ["protected"]
    assert node.state == "drained"
    assert site.why("open")[0] == "nodes_down"


def test_a_job_that_exits_0_on_the_drains_signal_runs_again_once():
    site = Lab(nodes=2)
    site.running("polite", gpus=8, runtime=2 * HOUR, exit_code=0)
    site.drain("n1")
    site.run(5 * HOUR)
    assert site.outcomes("polite") == ["drained", "finished"]


def test_gpus_and_drained_wait_for_a_slow_exit(site):
    site.running("slow", gpus=8, grace=MINUTE, exits_after=30 * SECOND)
    site.drain("n1")
    site.run(29 * SECOND)
    assert (site.site.nodes["n1"].state, site.site.nodes["n1"].idle.gpus) == ("draining", 0)
    site.run(SECOND)
    assert site.site.nodes["n1"].state == "drained"


def test_only_force_breaks_a_protection(site):
    site.running("protected", gpus=8, protected_for=HOUR)
    site.drain("n1")
    node_lifecycle.force_drain(site.site, site.site.nodes["n1"], "root", site.now)
    site.run(MINUTE)
    assert site.outcomes("protected") == ["drained"]


def test_two_reasons_to_drain_are_both_kept(site):
    site.drain("n1", ADMIN, "new fans")
    site.drain("n1", "check", "too hot")
    node = site.site.nodes["n1"]
    assert node.drains == {"admin": "new fans", "check": "too hot"}
    site.site.resume(node, "check")
    assert (node.state, node.drains) == ("drained", {"admin": "new fans"})


def test_a_lost_attempt_ends_at_its_last_sign_of_life_and_uses_no_retry(site):
    site.submit("job", gpus=8)
    site.run(MINUTE)
    report(site, "n1")
    site.run(10 * MINUTE - 1)
    assert (site.site.nodes["n1"].state, site.jobs["job"].state) == ("unreachable", "running")
    site.run(1)
    assert (site.outcomes("job"), site.jobs["job"].state) == (["lost"], "queued")
    assert site.gpu_seconds("under") == 8 * 60


def test_silence_counts_only_while_the_scheduler_listens(site):
    site.submit("job", gpus=8)
    report(site, "n1")
    site.now = site.site.listening_since = site.now + HOUR
    site.run(9 * MINUTE)
    assert site.jobs["job"].state == "running"


def test_a_node_that_returns_offers_its_gpus_only_when_the_replaced_attempt_is_gone(site):
    site.submit("job", gpus=8)
    report(site, "n1")
    site.run(HOUR)
    assert report(site, "n1", leftovers=range(8)).starts == []
    assert report(site, "n1").starts == ["job"]


def test_a_process_that_survives_sigkill_drains_its_node_and_the_waiting_job_goes_elsewhere():
    site = Lab(nodes=2)
    site.running("other", gpus=8)
    site.running("immortal", gpus=8)
    assert site.submit("waiting", gpus=8).stops == ["immortal"]
    attempt = site.jobs["immortal"].attempt
    site.now += 70 * SECOND
    seen = site.exits("immortal", kind=EndingKind.STOPPED, stuck=True)
    report(site, "n2", leftovers=range(8), stuck=True)

    assert (attempt.outcome, attempt.charge.until) == ("preempted", site.now)
    assert (site.site.nodes["n2"].state, site.site.nodes["n2"].idle.gpus) == ("draining", 0)
    assert seen.withdrawals == ["waiting"]
    site.run(5 * SECOND)
    assert site.jobs["waiting"].attempt.replicas[0].node == "n1"


def test_a_node_that_shuts_down_takes_its_whole_gang_along():
    site = Lab(nodes=2)
    site.submit("gang", gpus=8, replicas=2)
    report(site, "n1", leaving=True)
    assert site.exits("gang", replica=0, kind=EndingKind.STOPPED).stops == ["gang"]
    site.run(5 * SECOND)
    assert (site.outcomes("gang"), site.jobs["gang"].state) == (["drained"], "queued")


def test_a_gang_with_a_replica_on_a_silent_node_is_no_victim():
    site = Lab(nodes=2)
    site.running("dearer", gpus=4, on=["n1"], resumable=False)
    site.running("gang", gpus=4, replicas=2, on=["n1", "n2"])
    report(site, "n2")
    site.run(MINUTE)
    assert site.submit("waiting", gpus=4).stops == ["dearer"]

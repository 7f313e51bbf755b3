import pytest

from allot_core.base.policy import DAY, HOUR, MINUTE, SECOND
from allot_core.lifecycle import node_lifecycle, requests
from tests.core.lab import START, Lab


def stream(site, budget, **job):
    """Eight staggered 1-GPU jobs, with an endless queue behind them."""
    for number in range(8):
        left = (number + 1) * 7 * MINUTE
        site.running(f"early{number}", budget, protected_for=left, runtime=HOUR + left, **job)
    return lambda: [site.queue(f"later{number}", budget, runtime=HOUR, **job) for number in range(900)]


@pytest.mark.parametrize(
    ("their_hours", "their_budget"),
    [(1000, "b"), (600, "b"), (0, "a")],
    ids=["far behind", "barely behind", "ours"],
)
def test_a_stream_of_small_jobs_cannot_starve_the_first_job(their_hours, their_budget):
    site = Lab(shares={"a": 1, "b": 1})
    site.used("a", 600)
    site.used("b", their_hours)
    go_on = stream(site, their_budget)
    big = site.queue("big", "a", gpus=8)
    go_on()
    site.run(DAY, until=lambda: big.attempt)
    # Its own earlier jobs rank ahead of it, so those are first left to finish.
    ranks_first_at = START + (56 * MINUTE if their_budget == "a" else 0)
    assert big.attempt.started_at <= ranks_first_at + HOUR + 10 * SECOND


def test_a_promise_is_the_end_of_protection_plus_grace_and_is_kept(site):
    site.running("holder", gpus=8, protected_for=HOUR, grace=MINUTE, exits_after=MINUTE)
    site.submit("waiting", gpus=8)
    assert site.jobs["waiting"].promise.start_by == START + HOUR + MINUTE
    assert site.why("waiting")[1].endswith("it starts by 2024-10-04 01:01:00 UTC.")
    site.run(2 * HOUR)
    assert site.attempts_of("waiting")[0].started_at == START + HOUR + MINUTE


def test_a_promise_holds_however_standings_move(site):
    site.running("holder", gpus=8, protected_for=HOUR)
    site.submit("waiting", gpus=8)
    site.used("under", 5000)
    assert site.run(HOUR + 10 * SECOND).starts == ["waiting"]


def test_only_jobs_that_end_in_time_borrow_promised_gpus(site):
    site.running("holder", gpus=4, protected_for=HOUR)
    site.submit("waiting", gpus=8)
    assert site.submit("too-long", "over", gpus=2, min_runtime=59 * MINUTE).starts == []
    assert site.why("too-long")[0] == "reserved"
    assert site.submit("short", "over", gpus=2, min_runtime=50 * MINUTE).starts == ["short"]
    assert site.submit("free", None, gpus=2).starts == ["free"]

    assert site.run(HOUR - 1).stops == []
    seen = site.run(MINUTE)
    assert seen.stopped == {"holder", "short", "free"}
    assert seen.starts == ["waiting"]


def test_a_long_grace_is_started_early_enough(site):
    site.running("protected", gpus=4, protected_for=HOUR)
    site.running("slow", gpus=4, grace=5 * MINUTE, exits_after=5 * MINUTE)
    site.submit("waiting", gpus=8)
    assert site.run(HOUR + 10 * SECOND).stops == ["slow", "protected"]
    assert site.jobs["waiting"].attempt.started_at == START + HOUR + 10 * SECOND


def test_a_promise_moves_earlier_when_an_attempt_ends(site):
    site.running("long", gpus=4, protected_for=5 * HOUR)
    site.running("short", gpus=4, protected_for=HOUR)
    site.submit("waiting", gpus=8)
    assert site.exits("long").promises == ["waiting"]
    assert site.jobs["waiting"].promise.start_by == START + HOUR + 10 * SECOND


def test_a_promised_job_takes_gpus_that_come_free_elsewhere():
    site = Lab(nodes=2)
    site.running("near", gpus=8, protected_for=HOUR)
    site.running("far", gpus=8, protected_for=5 * HOUR)
    site.submit("waiting", gpus=8)
    assert site.exits("far").starts == ["waiting"]
    assert site.run(2 * HOUR).stops == []


@pytest.mark.parametrize(
    ("happening", "note"),
    [
        (lambda site: site.drain("n1"), "node n1 is draining"),
        (lambda site: site.edit("under", cap=4), "under is now capped at 4 GPUs"),
    ],
)
def test_a_promise_is_withdrawn_with_a_reason(site, happening, note):
    site.running("holder", gpus=8, protected_for=HOUR)
    site.submit("waiting", gpus=8)
    assert happening(site).withdrawals == ["waiting"]
    assert note in site.jobs["waiting"].note


def test_a_held_job_loses_its_promise_and_waits_until_released(site):
    site.running("holder", gpus=8, protected_for=HOUR, runtime=2 * HOUR)
    site.submit("waiting", gpus=8)
    requests.set_held(site.site, site.jobs["waiting"], True, site.now)
    seen = site.run(DAY)
    assert (seen.withdrawals, seen.starts, seen.stops) == (["waiting"], [], [])
    requests.set_held(site.site, site.jobs["waiting"], False, site.now)
    assert site.decide().starts == ["waiting"]


@pytest.mark.parametrize("impossible", [{"gpus": 16}, {"gpus": 8, "clusters": ("other",)}])
def test_a_job_that_cannot_fit_blocks_nothing(impossible):
    site = Lab(nodes={"main": 1, "other": 0})
    site.running("holder", gpus=8, protected_for=HOUR)
    site.submit("impossible", priority=9, **impossible)
    assert site.why("impossible")[0] == "too_large"
    assert site.submit("ordinary", gpus=8).promises == ["ordinary"]


def test_the_first_job_of_a_leaf_never_waits_for_ever(site):
    site.running("modest", "under", gpus=1)
    site.running("endless", "over", gpus=7)
    site.queue("whole-cluster", "over", gpus=8, priority=1)
    assert site.run(2 * DAY - HOUR).starts == []
    assert "whole-cluster" in site.run(2 * HOUR).started


def test_starvation_rescues_one_job_of_a_backlog_at_a_time(site):
    site.running("modest", "under", gpus=1)
    site.running("busy", "over", gpus=7)
    for number in range(20):
        site.queue(f"backlog{number}", "over", runtime=HOUR)
    site.run(3 * DAY)
    assert [attempt.job.id for attempt in site.attempts if attempt.charge.lane == "starved"] == ["backlog0"]


def test_a_gang_gets_its_first_run_ahead_of_its_owners_long_job_but_not_a_second():
    site = Lab(nodes=3)
    site.running("long", "under", gpus=8, replicas=2)
    site.queue("probe", gpus=8, replicas=2, runtime=MINUTE, exit_code=1, retries=1)
    assert site.run(DAY).starts == ["probe", "long"]


def test_a_leafs_first_gang_is_promised_a_start_beside_its_first_job():
    site = Lab(nodes=4)
    site.running("holder", gpus=8, replicas=4, protected_for=HOUR)
    for name, replicas in (("first", 1), ("second", 1), ("gang", 2)):
        site.queue(name, gpus=8, replicas=replicas)
    assert site.decide().promises == ["first", "gang"]


def test_a_gang_that_cannot_be_promised_does_not_keep_the_next_from_its_promise():
    site = Lab(nodes=4)
    site.running("teammate", "under", gpus=8, replicas=2, priority=5, protected_for=HOUR)
    site.running("holder", gpus=8, replicas=2, protected_for=HOUR)
    site.queue("too-wide", gpus=8, replicas=4)
    site.queue("narrow", gpus=8, replicas=2)
    assert site.decide().promises == ["narrow"]


def test_untried_gangs_all_run_before_the_gang_that_made_way_which_then_gets_its_gpus_back():
    site = Lab(nodes=2)
    site.running("long", "under", gpus=8, replicas=2)
    site.queue("fails", gpus=8, replicas=2, runtime=MINUTE, exit_code=1)
    site.queue("lasts", gpus=8, replicas=2)
    assert site.run(DAY).starts == ["fails", "lasts", "long"]
    assert site.attempts_of("long")[1].started_at < START + HOUR + 20 * MINUTE


def test_an_untried_gang_keeps_its_place_behind_older_jobs_that_have_not_run():
    site = Lab(nodes=2)
    site.queue("older", gpus=8, runtime=MINUTE)
    site.queue("gang", gpus=8, replicas=2)
    assert site.run(HOUR).starts == ["older", "gang"]


@pytest.mark.parametrize(("their_hours", "is_promised"), [(980, True), (800, False)])
def test_an_untried_gang_is_promised_the_smaller_jobs_of_a_side_that_stands_level(their_hours, is_promised):
    site = Lab(nodes=4, shares={"a": 1, "b": 1})
    site.used("a", 1000)
    site.used("b", their_hours)
    for number in range(2):
        site.running(f"ours{number}", "a", gpus=8, priority=1)
        site.running(f"theirs{number}", "b", gpus=8)
    seen = site.submit("gang", "a", gpus=8, replicas=2)
    assert (seen.stops, seen.promises) == ([], ["gang"] * is_promised)
    if is_promised:
        assert site.jobs["gang"].promise.start_by == START + HOUR + 10 * SECOND


@pytest.mark.parametrize("leaves", [1, 6])
def test_rescues_give_a_small_budget_no_more_than_its_share_however_it_is_split(leaves):
    site = Lab(nodes=2, shares={"big": 19, "small": 1, **{f"small/{number}": 1 for number in range(leaves)}})
    for number in range(16):
        site.queue(f"big{number}", "big", min_runtime=8 * HOUR)
    for number in range(leaves):
        site.used(f"small/{number}", 100)
        site.queue(f"whole{number}", f"small/{number}", gpus=8, replicas=2, min_runtime=8 * HOUR)
    site.run(14 * DAY)
    assert sum(site.gpu_seconds(f"small/{number}") for number in range(leaves)) < 0.11 * 16 * 14 * DAY / SECOND


def test_a_promise_stops_whom_it_was_made_against_though_another_is_cheaper():
    site = Lab(shares={"over": 1, "middle": 1, "under": 30})
    site.used("over", 1000)
    site.used("middle", 100)
    site.running("gang", "over", gpus=1, replicas=7, protected_for=HOUR)
    site.running("bystander", "under")
    site.queue("job", "middle")
    assert site.run(5 * HOUR).stops[0] == "gang"


def out_of_reach(site, *names):
    for name in names:
        node_lifecycle.mark_unreachable(site.site, site.site.nodes[name], "was shut down")


def reports(site, name):
    node_lifecycle.node_reported(site.site, site.site.nodes[name], site.now)
    site.site.timers.set(site.site.nodes[name], None)  # The nodes of a lab are never missed.
    return site.decide()


def test_a_promise_moves_to_a_node_that_reports_again():
    site = Lab(nodes=2)
    site.running("long", gpus=8, protected_for=3 * HOUR)
    site.running("short", gpus=8, protected_for=10 * MINUTE)
    out_of_reach(site, "n2")
    site.submit("waiting", gpus=8)
    assert site.jobs["waiting"].promise.start_by == START + 3 * HOUR + 10 * SECOND
    reports(site, "n2")
    promise = site.jobs["waiting"].promise
    assert (promise.nodes, promise.start_by) == (("n2",), START + 10 * MINUTE + 10 * SECOND)
    seen = site.run(4 * HOUR, until=lambda: promise.job.attempt)
    assert (seen.stops, promise.job.attempt.started_at <= promise.start_by) == (["short"], True)


def test_a_gangs_promise_moves_to_nodes_that_report_one_after_the_other():
    site = Lab(nodes=4)
    site.running("long", gpus=8, replicas=2, protected_for=3 * HOUR)
    site.running("short", gpus=8, replicas=2, protected_for=10 * MINUTE)
    out_of_reach(site, "n3", "n4")
    site.submit("waiting", gpus=8, replicas=2)
    assert reports(site, "n3").promises == []
    reports(site, "n4")
    assert site.jobs["waiting"].promise.start_by == START + 10 * MINUTE + 10 * SECOND


def test_a_promise_moves_to_a_node_where_the_longest_protection_has_gone():
    site = Lab(nodes=2)
    site.running("long", gpus=8, protected_for=3 * HOUR)
    site.running("longer", gpus=4, protected_for=5 * HOUR)
    site.running("short", gpus=4, protected_for=10 * MINUTE)
    site.submit("waiting", gpus=8)
    site.exits("longer")
    assert site.jobs["waiting"].promise.start_by == START + 10 * MINUTE + 10 * SECOND


def test_a_promise_moves_to_the_node_of_one_that_is_withdrawn():
    site = Lab(nodes=2, shares={"over": 1, "a": 1, "b": 1})
    site.used("over", 1000)
    site.running("long", gpus=8, protected_for=3 * HOUR)
    site.running("short", gpus=8, protected_for=10 * MINUTE)
    site.submit("first", "a", gpus=8)
    site.submit("second", "b", gpus=8)
    assert site.jobs["second"].promise.nodes == ("n1",)
    site.cancel("first")
    assert site.jobs["second"].promise.nodes == ("n2",)


def test_a_promise_does_not_move_to_a_node_that_its_job_may_not_use():
    site = Lab(nodes=2)
    site.running("long", gpus=8, protected_for=3 * HOUR)
    site.running("short", gpus=8, protected_for=10 * MINUTE)
    out_of_reach(site, "n2")
    site.submit("waiting", gpus=8, exclude=["n2"])
    assert reports(site, "n2").promises == []

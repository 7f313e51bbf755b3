import pytest

from allot_core.base.policy import DAY, HOUR, MINUTE, SECOND
from tests.core.lab import Lab


def test_gpus_are_held_for_the_job_they_were_freed_for(site):
    site.running("quick", gpus=4, grace=MINUTE, exits_after=SECOND)
    site.running("slow", gpus=4, grace=MINUTE, exits_after=MINUTE)
    assert site.submit("waiting", gpus=8).stopped == {"quick", "slow"}
    site.queue("filler", budget=None, gpus=1, grace=0)

    meanwhile = site.run(59 * SECOND)
    assert (meanwhile.starts, meanwhile.stops) == ([], [])
    assert site.why("waiting")[0] == "coming_free"
    assert site.run(SECOND).starts == ["waiting"]
    assert site.outcomes("quick") == site.outcomes("slow") == ["preempted"]


def test_one_persons_equal_jobs_never_stop_each_other():
    for min_runtime in (MINUTE, HOUR):
        site = Lab(gpus=12)
        for number in range(24):
            site.queue(f"job{number}", min_runtime=min_runtime)
        seen = site.run(5 * DAY)
        assert len(seen.starts) == 12
        assert seen.stops == []


def test_nobody_is_stopped_in_vain():
    site = Lab(nodes=4)
    for node in site.site.nodes:
        site.running(f"protected-{node}", gpus=6, on=[node], protected_for=HOUR)
        site.running(f"open-{node}", gpus=2, on=[node])

    assert site.submit("whole-node", gpus=8).stopped == set()
    reason, message = site.why("whole-node")
    assert reason == "protected"
    assert "6 of them are protected until 2024-10-04 01:00:00 UTC" in message
    site.queue("small", gpus=2)
    assert site.run(MINUTE).started >= {"small"}


def test_one_whole_gang_gives_way():
    site = Lab(nodes=2)
    site.running("first", gpus=4, replicas=2, on=["n1", "n2"])
    site.running("second", gpus=4, replicas=2, on=["n1", "n2"])
    assert site.submit("waiting", gpus=4, replicas=2).stopped == {"second"}
    assert site.run(MINUTE).starts == ["waiting"]


def test_a_gang_combines_an_idle_node_with_a_victims():
    site = Lab(nodes=2)
    site.running("victim", gpus=8)
    assert site.submit("gang", gpus=8, replicas=2).stopped == {"victim"}
    assert site.run(MINUTE).starts == ["gang"]


def test_idle_gpus_go_first_then_free_jobs_then_charged_ones():
    site = Lab(nodes=3)
    site.running("charged", gpus=8)
    site.running("free", budget=None, gpus=8)
    assert site.submit("one", gpus=8).stops == []
    assert site.submit("two", gpus=8).stops == ["free"]
    assert site.submit("three", gpus=8).stops == ["charged"]


def test_gpus_that_are_coming_free_count_before_a_new_victim(site):
    site.running("leaving", gpus=4, grace=MINUTE, exits_after=MINUTE)
    site.running("staying", gpus=4)
    site.cancel("leaving")
    assert site.submit("waiting", gpus=4).stops == []
    assert site.run(MINUTE).starts == ["waiting"]


def test_nobody_is_stopped_who_could_be_spared(site):
    for name, gpus in (("one", 1), ("two", 2), ("five", 5)):
        site.running(name, gpus=gpus)
    assert site.submit("waiting", gpus=4).stopped == {"five"}


def test_small_and_resumable_victims_are_preferred(site):
    site.running("resumable", gpus=2)
    site.running("fragile", gpus=2, resumable=False)
    site.running("large", gpus=4)
    assert site.submit("waiting", gpus=2).stopped == {"resumable"}


def test_a_victim_is_told_who_displaced_it_and_why(site):
    site.running("victim", gpus=8)
    site.submit("waiting", gpus=8)
    reason = site.jobs["victim"].attempt.stop.reason
    assert reason == "Gave way to job waiting: under stands at 0.00 and over stands at 1.50."


def test_standings_within_the_margin_stop_nobody():
    site = Lab(shares={"a": 1, "b": 1})
    site.used("a", 612)
    site.used("b", 600)
    site.running("holder", "a", gpus=8)
    assert site.submit("waiting", "b", gpus=8).stops == []
    assert site.why("waiting")[0] == "standing"
    assert site.run(2 * HOUR).stops == ["holder"]


def test_a_job_that_cannot_resume_ends_as_preempted(site):
    site.running("fragile", gpus=8, resumable=False)
    site.queue("waiting", gpus=8)
    site.run(MINUTE)
    assert site.jobs["fragile"].state == "preempted"


def test_a_victim_is_requeued_with_its_age(site):
    site.running("old", gpus=8)
    site.queue("young", "over", gpus=8)
    site.queue("intruder", gpus=8, runtime=MINUTE)
    assert site.run(HOUR).starts == ["intruder", "old"]


def test_priority_works_inside_a_leaf_and_nowhere_else():
    site = Lab(nodes=2)
    site.running("theirs", "under", gpus=8)
    site.running("ours", "over", gpus=8)
    site.queue("urgent", "over", gpus=8, priority=9)
    site.queue("also-urgent", "over", gpus=8, priority=9)
    assert site.run(MINUTE).stops == ["ours"]


def test_teammates_share_their_leaf(site):
    for number in range(8):
        site.running(f"first{number}", owner="first")
    for number in range(8):
        site.queue(f"second{number}", "over", owner="second", min_runtime=2 * HOUR)
    site.run(MINUTE)
    assert sum(job.owner == "second" for job in site.jobs.values() if job.attempt) == 4


def test_a_victim_does_not_strike_back_when_the_grant_tips_the_standings():
    site = Lab(nodes=2, shares={"a": 1, "b": 1})
    site.used("a", 10)
    site.running("victim", "a", gpus=8)
    site.running("bystander", "b", gpus=8)
    site.queue("long", "b", gpus=8, min_runtime=8 * HOUR)
    assert site.run(10 * MINUTE).stops == ["victim"]
    assert site.standing("b") > 2 * site.standing("a")


def test_an_idle_cluster_is_used_before_anyone_is_stopped():
    site = Lab(nodes={"main": 1, "spare": 1})
    site.running("holder", gpus=8)
    seen = site.submit("either", gpus=8, clusters=("main", "spare"))
    assert (seen.starts, seen.stops) == (["either"], [])
    assert site.jobs["either"].attempt.cluster == "spare"


def test_at_like_standings_only_a_deep_shortfall_stops_anyone():
    site = Lab(nodes=8, shares={"a": 1, "b": 1})
    site.used("a", 5000)
    site.used("b", 5000)
    for number in range(8):
        site.running(f"a{number}", "a", gpus=8)
    for number in range(4):
        site.queue(f"b{number}", "b", gpus=8)
    site.run(MINUTE)
    assert site.held() == {"a": 48, "b": 16}


def test_a_far_larger_gang_gets_notice_and_is_spared_if_room_turns_up():
    site = Lab(nodes=5)
    site.running("gang", gpus=8, replicas=4)
    site.running("brief", "under", gpus=8, runtime=HOUR + 30 * MINUTE)
    assert site.submit("small", gpus=8).stops == []
    assert site.jobs["small"].promise.start_by == site.now + HOUR + 10 * SECOND
    seen = site.run(2 * HOUR)
    assert (seen.starts, seen.stops) == (["small"], [])


@pytest.mark.parametrize(
    ("job", "stopped_after"),
    [({"gpus": 8}, HOUR), ({"gpus": 8, "replicas": 2}, 0), ({"min_runtime": MINUTE}, 0)],
    ids=["far smaller", "comparable", "debug"],
)
def test_only_a_far_smaller_job_gives_a_gang_notice(job, stopped_after):
    site = Lab(nodes=4)
    site.running("gang", gpus=8, replicas=4)
    submitted_at = site.queue("job", **job).submitted_at
    site.run(2 * HOUR)
    assert site.attempts_of("gang")[0].stop.at == submitted_at + stopped_after


def test_a_victim_does_not_pass_the_stop_on_until_its_truce_ends():
    site = Lab(nodes=2, shares={"first": 1, "middle": 1, "last": 1})
    site.used("middle", 300)
    site.used("last", 600)
    site.running("victim", "middle", gpus=8)
    site.running("next", "last", gpus=8, resumable=False)
    site.queue("job", "first", gpus=8)
    assert site.run(15 * MINUTE).stops == ["victim"]
    assert "stops no job of equal rank until 2024-10-04 00:15:01 UTC" in site.why("victim")[1]
    assert site.run(MINUTE).stops == ["next"]


def test_small_jobs_win_their_share_back_from_gangs_at_once():
    site = Lab(nodes=16)
    for number in range(8):
        site.running(f"gang{number}", gpus=8, replicas=2)
    for number in range(128):
        site.queue(f"small{number}")
    site.run(MINUTE)
    assert site.held()["under"] == 64

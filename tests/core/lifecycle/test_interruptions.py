import pytest

from allot_core.base.policy import HOUR, MINUTE, SECOND
from allot_core.lifecycle import interruptions
from allot_core.model.endings import EndingKind
from allot_core.model.job_changes import Signal
from tests.core.lab import Lab


def test_a_time_limit_stops_each_attempt_with_its_grace_and_a_retry_runs_it_again():
    lab = Lab(retry_pause=MINUTE)
    lab.submit("job", time_limit=10 * MINUTE, retries=1, exits_after=7 * SECOND)
    lab.run(HOUR)
    assert [each.ended_at - each.running_at for each in lab.attempts_of("job")] == [10 * MINUTE + 7 * SECOND] * 2
    job = lab.jobs["job"]
    assert (lab.outcomes("job"), job.state, job.exit_code) == (["timed_out"] * 2, "failed", None)
    assert job.note == "It reached its time limit of 10m."


def test_a_new_limit_holds_for_the_running_attempt_and_leaves_its_protection():
    lab = Lab()
    lab.submit("job", "over", gpus=8, time_limit=HOUR)
    job, protected_until = lab.jobs["job"], lab.jobs["job"].attempt.protected_until
    interruptions.set_time_limit(lab.site, job, 9 * HOUR, lab.now)
    assert lab.run(2 * HOUR).stops == []
    assert job.attempt.protected_until == protected_until
    interruptions.set_time_limit(lab.site, job, HOUR, lab.now)
    assert lab.decide().stops == ["job"]


@pytest.mark.parametrize("code", [0, 1])
@pytest.mark.parametrize("kind", [EndingKind.EXITED, EndingKind.STOPPED, EndingKind.LOST])
@pytest.mark.parametrize("before", ["nothing", "preemption", "time limit", "a replica's failure"])
def test_a_job_that_asked_to_be_requeued_is_however_it_then_ends(before, kind, code):
    lab = Lab(nodes=2)
    limit = HOUR if before == "time limit" else None
    job = lab.running("job", gpus=8, replicas=2, time_limit=limit, has_leader=True)
    lab.submit("other", gpus=8, replicas=2) if before == "preemption" else lab.decide()
    if before == "a replica's failure":
        lab.exits("job", 1, 1)
    assert (job.attempt.stop is None) == (before == "nothing")
    first = job.attempt
    lab.requeue("job")
    for index in (0, 1):
        if not first.replicas[index].ending:
            lab.exits("job", index, code, kind)
    assert first.outcome in ("requeued", "preempted", "timed_out", "lost")
    assert (job.id in lab.site.jobs, job.retries_used, job.exit_code) == (True, 0, None)
    assert (job.age[0] == job.submitted_at) == (before == "preemption")


def test_a_cancellation_and_the_timeout_outrank_a_requeue():
    lab = Lab()
    cancelled, spent = lab.running("cancelled"), lab.running("spent", timeout=HOUR + SECOND)
    lab.requeue("cancelled")
    lab.requeue("spent")
    lab.cancel("cancelled")
    lab.run(MINUTE)
    assert (cancelled.state, cancelled.attempts, spent.state, spent.attempts) == ("cancelled", 1, "failed", 1)


@pytest.mark.parametrize("rival", [{"budget": "under"}, {"budget": "over"}, {"budget": "over", "gpus": 8}])
def test_requeueing_before_its_protection_ends_keeps_nobody_waiting(rival):
    lab = Lab()
    lab.submit("clinging", "over", gpus=6)
    lab.run(MINUTE)
    lab.submit("rival", **{"gpus": 4} | rival)
    lab.run(50 * MINUTE)
    lab.requeue("clinging")
    assert lab.run(MINUTE).starts == ["rival"]


def test_a_job_that_keeps_requeueing_itself_gets_no_more_than_its_share():
    lab = Lab(shares={"honest": 1, "gamer": 1}, window=24 * HOUR, window_steps=144, age=0)
    lab.queue("gamer", "gamer", gpus=8)
    lab.submit("honest", "honest", gpus=8)
    for _ in range(100):
        lab.run(29 * MINUTE)
        if lab.jobs["gamer"].attempt:
            lab.requeue("gamer")
    assert lab.outcomes("gamer").count("requeued") > 20
    assert lab.gpu_seconds("gamer") < 1.05 * lab.gpu_seconds("honest")


def test_signals_are_numbered_once_and_only_the_newest_are_kept():
    lab = Lab()
    attempt = lab.running("job").attempt
    for request in [*range(70), 69]:
        interruptions.send_signal(lab.site, attempt, Signal(str(request), "SIGUSR1", "all"))
    assert [each.number for each in attempt.signals] == list(range(7, 71))

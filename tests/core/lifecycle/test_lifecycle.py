from allot_core.base.policy import DAY, HOUR, MINUTE, SECOND
from allot_core.lifecycle.attempts import replica_started
from allot_core.lifecycle.node_lifecycle import node_reported
from allot_core.model.endings import EndingKind
from tests.core.lab import START, Lab


def test_protection_starts_when_the_last_replica_runs_and_the_launch_is_charged():
    site = Lab(nodes=2)
    site.submit("gang", gpus=8, replicas=2, hangs=(1,))
    site.run(30 * SECOND)
    attempt = site.jobs["gang"].attempt
    assert attempt.job.state == "starting"
    replica_started(site.site, attempt, attempt.replicas[1], site.now, site.now)
    assert attempt.protected_until == START + 30 * SECOND + HOUR
    assert site.gpu_seconds("under") == 16 * 30


def test_a_replica_that_hangs_at_launch_releases_the_others_a_bounded_number_of_times():
    site = Lab(nodes=2)
    gang = site.queue("gang", gpus=1, replicas=2, hangs=(1,))
    site.run(DAY)
    assert site.outcomes("gang") == ["failed"] * 3
    assert all(attempt.ended_at - attempt.started_at < 2 * MINUTE + 2 * SECOND for attempt in site.attempts)
    assert (gang.state, gang.note) == ("failed", "It did not launch on n1 within 2m.")


def test_a_launch_that_its_node_never_confirms_is_charged_until_that_node_was_last_heard(site):
    site.submit("job", gpus=8, hangs=(0,))
    attempt = site.jobs["job"].attempt
    attempt.replicas[0].acknowledged = False
    site.run(10 * SECOND)
    node_reported(site.site, site.site.nodes["n1"], site.now)
    site.run(3 * MINUTE)
    assert (attempt.outcome, attempt.ended_at, site.gpu_seconds("under")) == ("failed", START + 10 * SECOND, 80)


def test_a_missing_program_fails_the_job_at_once_naming_the_node():
    site = Lab(nodes=2)
    site.submit("gang", gpus=8, replicas=2, hangs=(1,), retries=5)
    site.exits("gang", replica=1, code=127, kind=EndingKind.NOT_LAUNCHED, detail="no program 'train'")
    site.run(HOUR)
    assert site.outcomes("gang") == ["failed"]
    assert site.jobs["gang"].note == "Replica 1 could not start on n2: no program 'train'."


def test_a_replica_that_finishes_early_leaves_the_job_running(site):
    site.submit("gang", replicas=2)
    assert site.exits("gang", replica=0).stops == []
    site.exits("gang", replica=1)
    assert (site.jobs["gang"].state, site.jobs["gang"].exit_code) == ("succeeded", 0)


def test_a_crash_fails_the_gang_with_its_own_code(site):
    site.submit("gang", replicas=2, exit_code=143)
    assert site.exits("gang", replica=1, code=7).stops == ["gang"]
    site.run(MINUTE)
    assert (site.jobs["gang"].state, site.jobs["gang"].exit_code) == ("failed", 7)


def test_a_job_that_ended_before_the_signal_has_simply_ended(site):
    site.running("victim", gpus=8)
    site.submit("waiting", gpus=8)
    site.exits("victim", code=0)
    assert site.jobs["victim"].state == "succeeded"


def test_failures_use_retries(site):
    site.queue("flaky", runtime=MINUTE, exit_code=1, retries=2)
    site.run(HOUR)
    assert site.outcomes("flaky") == ["failed"] * 3


def test_preemptions_use_no_retry_and_the_timeout_sums_running_time(site):
    job = site.queue("patient", "over", gpus=8, min_runtime=MINUTE, retries=1, timeout=HOUR, exits_after=0)
    for number in range(5):
        site.run(10 * MINUTE)
        site.queue(f"intruder{number}", gpus=8, runtime=5 * MINUTE)
    site.run(DAY)
    assert site.outcomes("patient") == ["preempted"] * 5 + ["timed_out"]
    assert sum(attempt.ended_at - attempt.started_at for attempt in site.attempts_of("patient")) == HOUR
    assert (job.state, job.retries_used) == ("failed", 0)


def test_a_job_cancelled_while_starting_frees_its_gpus_and_leaves_only_real_time():
    site = Lab(shares={"a": 1})
    site.submit("gang", "a", gpus=4, replicas=2, hangs=(1,), min_runtime=8 * HOUR)
    site.cancel("gang")
    site.run(SECOND)
    site.exits("gang", replica=1, kind=EndingKind.STOPPED)
    assert (site.jobs["gang"].state, site.outcomes("gang")) == ("cancelled", ["cancelled"])
    assert site.standing("a") == 1 / (7 * 86_400)
    assert site.submit("next", "a", gpus=8).starts == ["next"]


def test_a_cancellation_outranks_a_requeue(site):
    site.running("victim", gpus=8)
    site.submit("waiting", gpus=8)
    site.cancel("victim")
    site.run(DAY)
    assert (site.jobs["victim"].state, site.outcomes("victim")) == ("cancelled", ["preempted"])


def test_a_queued_job_is_cancelled_at_once_and_again(site):
    site.submit("waiting", gpus=16)
    site.cancel("waiting")
    site.cancel("waiting")
    assert site.jobs["waiting"].state == "cancelled"
    assert not site.site.lines


def test_a_job_that_cannot_resume_runs_again_if_it_never_ran(site):
    site.submit("fragile", resumable=False, hangs=(0,))
    site.exits("fragile", kind=EndingKind.STOPPED)
    assert site.outcomes("fragile") == ["drained", None]


def test_a_node_that_cannot_launch_drains_and_costs_the_job_nothing():
    site = Lab(nodes=2)
    site.submit("job", resumable=False, hangs=(0,))
    site.exits("job", kind=EndingKind.NODE_FAULT, detail="disk full")
    assert site.site.nodes["n1"].drains == dict.fromkeys(
        ["cannot_launch", "repair"], "it cannot launch jobs: disk full"
    )
    assert (site.outcomes("job"), site.jobs["job"].attempt.replicas[0].node) == (["lost", None], "n2")


def test_a_job_that_keeps_taking_its_node_down_is_given_up_but_an_unlucky_one_is_not():
    site = Lab(nodes=2)
    site.submit("unlucky")
    for _ in range(5):
        site.run(HOUR)
        site.exits("unlucky", kind=EndingKind.LOST)
    assert site.jobs["unlucky"].state == "running"
    site.submit("killer")
    for _ in range(3):
        site.exits("killer", kind=EndingKind.LOST)
    assert site.jobs["killer"].state == "failed"


def test_attempts_that_have_ended_are_not_kept_in_memory(site):
    site.running("long", protected_for=HOUR // 2)
    for number in range(2000):
        site.submit(f"job{number}")
        site.now += 10
        site.exits(f"job{number}")
    fair_share = site.site.clusters["main"].fair_share
    assert len(site.site.timers._heap) < 300
    assert len(fair_share._used["under"]._expired._ahead) <= 2

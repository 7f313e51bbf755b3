import math
import time
from collections import Counter

import pytest

from tests.harness import FOREVER, moment, wait_for


def test_protection_holds_then_gives_way_and_the_victim_resumes_from_its_checkpoint(live, member, trainer):
    rival = live.new_user(live.new_budget())
    blocker = member.submit(FOREVER, gpus=8, min_runtime="1h")
    member.running(blocker)
    victim = member.submit(trainer(80), gpus=8, min_runtime="4s", grace="20s")
    protected_until = moment(member.running(victim)["attempts"][0]["protected_until"])

    claim = rival.submit(["true"], gpus=8)
    promise = rival.waiting(claim, "protected")
    assert moment(promise["start_by"]) == pytest.approx(protected_until + 20, abs=0.001)
    (claimed,) = rival.ended(claim)["attempts"]
    first, second = member.ended(victim)["attempts"]

    assert protected_until == pytest.approx(moment(first["running_at"]) + 4, abs=0.001)
    assert protected_until <= moment(first["ended_at"]) <= moment(claimed["started_at"]) <= moment(promise["start_by"])
    assert (first["outcome"], first["exit_code"], second["outcome"]) == ("preempted", 0, "finished")
    assert f"Gave way to job {claim}" in first["stop_reason"]
    assert member.logs(victim).split() == [str(step) for step in range(1, 81)]
    assert 0 < len(member.logs(victim, attempt=2).split()) < 80
    assert len(member.job(blocker)["attempts"]) == 1


def test_a_free_job_is_evicted_and_never_charged(live, member):
    guest = live.new_user(budget := live.new_budget())
    free = guest.submit(FOREVER, gpus=8, replicas=2, min_runtime=0, budget=budget)
    guest.running(free)
    assert member.ended(member.submit(["true"]))["state"] == "succeeded"

    evicted, _ = guest.running(free, attempt=2)["attempts"]
    assert (evicted["outcome"], evicted["charged_gpus"], evicted["protected_until"]) == ("preempted", 0, None)
    assert (guest.budgets()[budget]["used_gpu_seconds"], guest.budgets()[budget]["standing"]) == (0, 0)
    (row,) = guest.get("/usage", by="person", person=guest.name)["items"]
    assert row["used_gpu_seconds"] == 0 < row["free_gpu_seconds"]


@pytest.mark.slow
def test_two_teams_converge_on_their_shares_and_follow_an_edit(start_site):
    site = start_site(
        {
            "budgets": [{"name": "a", "share": 3}, {"name": "b", "share": 1}],
            # On a busy machine a turn takes seconds, which must stay a small part of the window.
            "policy": {"window": "40s", "default_min_runtime": "1s", "default_grace": "1s"},
        },
        virtual="1x8",
    )
    admin = site.admin
    for budget in "bbbbbbbbaaaaaaaa":
        admin.submit(FOREVER, budget=budget)

    def split_of_two_windows(after):
        """By the attempts' own records. Within one, the split swings as each earlier swing slides out of it."""
        since, held = time.time() + after, Counter()
        wait_for(lambda: time.time() > since + 80, "two windows", after + 100)
        for job in admin.live_jobs():
            for attempt in job["attempts"]:
                until = min(moment(attempt["ended_at"]) if attempt["ended_at"] else math.inf, since + 80)
                held[job["budget"]] += max(0, until - max(moment(attempt["started_at"]), since))
        return held["a"] / 640, held["b"] / 640

    assert split_of_two_windows(after=0) == pytest.approx((0.75, 0.25), abs=0.08)
    admin.edit({"op": "set_share", "path": "a", "share": 1}, {"op": "set_share", "path": "b", "share": 3})
    assert split_of_two_windows(after=40) == pytest.approx((0.25, 0.75), abs=0.08)


@pytest.mark.slow
def test_the_ledger_equals_the_sum_of_the_attempts(live, trainer):
    team = live.new_budget("one", "two")
    first, second = live.new_user(f"{team}/one"), live.new_user(f"{team}/two")
    long = first.submit(trainer(25), gpus=8, replicas=2, min_runtime="1s")
    first.running(long)
    others = [second.submit("sleep 0.3", gpus=3), second.submit("exit 1", retries=2), second.submit(FOREVER, gpus=2)]
    second.running(others[-1])
    second.post(f"/jobs/{others[-1]}/cancel")

    expected, outcomes = Counter(), set()
    for job in map(live.admin.ended, [long, *others]):
        for attempt in job["attempts"]:
            milliseconds = round((moment(attempt["ended_at"]) - moment(attempt["started_at"])) * 1000)
            expected[job["budget"], job["owner"]] += job["gpus"] * job["replicas"] * milliseconds
            outcomes.add(attempt["outcome"])
    assert outcomes == {"preempted", "finished", "failed", "cancelled"}
    rows = first.get("/usage", by=["budget", "person"], budget=team)["items"]
    assert {(row["budget"], row["person"]): round(row["used_gpu_seconds"] * 1000) for row in rows} == expected
    assert round(first.budgets()[team]["used_gpu_seconds"] * 1000) == expected.total()

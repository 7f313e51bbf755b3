"""Cancelling many jobs, extending one, node lists, and what `why`, `budgets` and `usage` say, on a real site."""

import json
import shlex
import subprocess
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from tests.harness import ALLOT, FOREVER, moment, wait_for, webhooks

WAITS = {"clusters": ["planned"]}


@pytest.fixture
def team(live):
    path = live.new_budget("a")
    return SimpleNamespace(path=path, member=live.new_user(f"{path}/a"), manager=live.new_user(path, role="manager"))


def left(person):
    """The ids of their jobs that have not ended, once those that were cancelled have."""
    wait_for(lambda: not person.post("/jobs/cancel", {"state": ["stopping"]}, dry_run=True)["ids"])
    return sorted(person.post("/jobs/cancel", {"owner": person.name}, dry_run=True)["ids"], key=int)


def test_cancel_counts_first_and_needs_a_yes(live, member):
    other = live.new_user(member.budget)
    theirs = other.submit(FOREVER, name="try-1", **WAITS)
    running = member.running(member.submit(FOREVER, name="try-1"))["id"]
    queued, kept = (member.submit(FOREVER, name=name, **WAITS) for name in ("try-2", "Try-3"))

    counted = member.output("cancel", "--name", "try-*", "--dry-run")
    assert counted == f"This would cancel 2 jobs of {member.name}: 1 queued, 1 running.\n"
    unasked = member.cli("cancel", "--name", "try-*")
    assert (unasked.returncode, "add --yes" in unasked.stderr) == (1, True)
    assert left(member) == [running, queued, kept]

    assert member.output("cancel", "--name", "try-*", "--state", "queued", stdin="y\n").startswith("Cancelling 1 job ")
    assert (member.ended(queued)["state"], left(member)) == ("cancelled", [running, kept])
    assert json.loads(member.output("cancel", "--mine", "--yes", "--json"))["ids"] == [kept, running]
    assert (member.ended(running)["state"], left(other)) == ("cancelled", [theirs])
    assert "no such job" in member.cli("cancel", "--mine").stderr


def test_what_is_submitted_after_the_count_is_not_cancelled(member):
    counted = member.submit(FOREVER, **WAITS)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*ALLOT, "cancel", "--mine"], env=member.env, text=True, **pipes) as cancel:
        assert cancel.stderr.readline().startswith("This cancels 1 job")
        later = member.submit(FOREVER, **WAITS)
        cancel.communicate("y\n")
    assert (member.ended(counted)["state"], left(member)) == ("cancelled", [later])


def test_a_sweep_is_found_by_its_own_name(member):
    group = member.post("/groups", {"job": {"command": FOREVER, "name": "lr[1]", **WAITS}, "grid": {"n": [1, 2, 3]}})
    assert "3 jobs" in member.output("cancel", "--name", "lr[1]", "--yes")
    wait_for(lambda: member.get(f"/groups/{group['id']}")["states"] == {"cancelled": 3})


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "Say which jobs"),
        (["--mine", "--name", "", "--yes"], "empty value"),
        (["1", "--state", "queued"], "either ids, or flags"),
        (["--state", "failed"], "queued"),
        (["--budget", "nowhere"], "There is no budget"),
        (["--mine", "--force"], "Only an admin"),
    ],
)
def test_a_choice_that_is_unclear_cancels_nothing(member, arguments, words):
    job = member.submit(FOREVER, **WAITS)
    result = member.cli("cancel", *arguments)
    assert (result.returncode, words in result.stderr, left(member)) == (1, True, [job]), result.stderr


@pytest.mark.slow
def test_a_manager_cancels_in_their_budget_all_but_what_is_protected(live, team, member):
    protected = team.member.running(team.member.submit(FOREVER))["id"]
    exposed = team.member.running(team.member.submit(FOREVER, min_runtime="1ms"))["id"]
    queued, single = (team.member.submit(FOREVER, **WAITS) for _ in range(2))
    outside = member.submit(FOREVER, **WAITS)

    team.manager.output("cancel", single)
    assert team.manager.refused("POST", f"/jobs/{protected}/cancel", {"force": True})["status"] == 409
    assert team.manager.refused("POST", f"/jobs/{outside}/cancel")["status"] == 403
    assert team.manager.post("/jobs/cancel", {"ids": [outside, protected]})["ids"] == []
    assert "you do not manage" in member.cli("cancel", "--budget", team.path, "--yes").stderr
    result = team.manager.cli("cancel", "--budget", team.path, "--yes")
    assert "1 job is left alone: protected" in result.stderr

    for job in (exposed, queued, single):
        assert team.member.ended(job)["message"] == f"Cancelled by {team.manager.name}."
        entry = live.admin.get("/audit", subject=f"jobs/{job}")["items"][0]
        assert (entry["actor"], entry["action"]) == (team.manager.name, "job.cancel")
    assert (left(team.member), left(member)) == ([protected], [outside])
    live.admin.output("cancel", "--budget", team.path, "--force", "--yes")
    assert team.member.ended(protected)["state"] == "cancelled"


def test_a_manager_cancels_a_group_or_what_of_it_is_not_protected(team):
    sweep = {"job": {"command": FOREVER}, "grid": {"n": [1, 2, 3]}, "limit": 1}
    group = team.member.post("/groups", sweep)["id"]
    waiting = team.member.post("/groups", sweep | {"job": {"command": FOREVER, **WAITS}})["id"]
    wait_for(lambda: team.member.get(f"/groups/{group}")["states"].get("running"))
    assert f"allot cancel --group {group}" in team.manager.cli("cancel", group).stderr
    team.manager.output("cancel", "--group", group, "--yes")
    team.manager.output("cancel", waiting)
    wait_for(lambda: team.member.get(f"/groups/{group}")["states"] == {"running": 1, "cancelled": 2})
    wait_for(lambda: team.member.get(f"/groups/{waiting}")["states"] == {"cancelled": 3})


def test_extend_says_yes_with_the_time_or_no_with_the_cause(live, member):
    holder = live.new_user(live.new_budget())
    job = holder.running(holder.submit(FOREVER, gpus=8, replicas=2))
    path, before = f"/jobs/{job['id']}", moment(job["attempts"][0]["protected_until"])

    said = holder.output("extend", job["id"], "2h")
    assert said == f"Job {job['id']} is now protected until {datetime.fromtimestamp(before + 7200, UTC):%F %T} UTC.\n"
    for _ in range(2):
        holder.http.post(f"{path}/extend", json={"duration": "1h"}, headers={"Idempotency-Key": "once"})
    assert moment(holder.job(job["id"])["attempts"][0]["protected_until"]) == pytest.approx(before + 3 * 3600, abs=0.01)
    assert "at most 8h" in holder.cli("extend", job["id"], "5h").stderr
    assert "has no unit" in holder.cli("extend", job["id"], "5").stderr

    member.waiting(waiting := member.submit(["true"]), "protected")
    assert f"promised to job {waiting}" in holder.cli("extend", job["id"], "1m").stderr
    assert "is not running: it is queued" in member.cli("extend", waiting, "1h").stderr


@pytest.mark.slow
def test_a_job_runs_on_its_nodelist_and_off_what_it_excludes(member):
    for flags in (["--nodelist", "main-2"], ["--exclude", "main-1"], ["--nodelist=main-[1-2]", "--exclude=main-1"]):
        assert "runs on main-2" in member.cli("run", *flags, "true").stderr
    assert "main-2" in member.output("run", "--dry-run", "--exclude", "main-1", "true")
    assert "There is no node 'mian-1'. Did you mean 'main-1'?" in member.cli("run", "--exclude=mian-1", "true").stderr


def test_why_names_an_idle_cluster_that_the_job_could_move_to(member):
    job, bound = member.submit(["true"], **WAITS), member.submit(["true"], exclude="main-[1-2]", **WAITS)
    for each in (job, bound):
        member.waiting(each, "too_large")
    assert "Cluster main" not in member.output("why", bound)
    said = member.output("why", job)
    assert f"Cluster main has 16 idle GPUs, and it would start there now: allot change {job} --cluster main" in said
    member.output("change", job, "--cluster", "main")
    assert member.ended(job)["state"] == "succeeded"


def test_budgets_shows_every_cluster(member):
    lines = member.output("budgets").splitlines()
    assert [line for line in lines if line.startswith("Cluster")] == [
        "Cluster main",
        "Cluster planned",
        "Cluster empty",
    ]
    assert member.output("budgets", "--cluster", "planned").count("BUDGET") == 1
    shown = json.loads(member.output("budgets", "--json"))
    assert [each["cluster"] for each in (shown, *shown["other_clusters"])] == ["main", "planned", "empty"]
    assert sum(budget["gpus"] for budget in shown["other_clusters"][1]["items"]) == 0


def test_usage_by_month_sums_its_days_over_twelve_months(member):
    member.ended(member.submit(["true"]))
    months, days = (member.get("/usage", by=by, budget=member.budget) for by in ("month", "day"))
    used = [sum(row["used_gpu_seconds"] for row in each["items"]) for each in (months, days)]
    assert used[0] == pytest.approx(used[1])
    assert used[0] > 0
    assert f"\n{days['until'][:7]} " in member.output("usage", "--by", "month,budget")
    for until, since in (("2031-12-15", "2031-01-01"), ("2031-03-31", "2030-04-01")):
        assert member.get("/usage", by="month", until=until)["since"] == since


@pytest.mark.slow
def test_the_warning_that_protection_ends_moves_with_an_extension(start_site):
    with webhooks() as (url, posts):
        site = start_site({"notifications": {"webhooks": [url]}})
        job = site.admin.submit(FOREVER, gpus=4, min_runtime="12s", notify=[url], notify_on=["protection_ending"])
        site.admin.running(job)
        wait_for(lambda: site.admin.get(f"/jobs/{job}/notifications")["items"])
        site.admin.post(f"/jobs/{job}/extend", {"duration": "1h"})

        def states():
            return [each["state"] for each in site.admin.get(f"/jobs/{job}/notifications")["items"]]

        wait_for(lambda: states() == ["pending", "dropped"])
        assert posts == []
        site.admin.cancel_all()


@pytest.mark.slow
def test_a_persons_whole_limit_of_jobs_is_cancelled_by_one_command(start_site):
    admin = start_site({"clusters": [{"name": "main", "nodes": 1}]}, virtual=None).admin
    most = admin.get("/site").get("limits", {}).get("jobs_per_person", 50_000)
    for _ in range(5):
        admin.post("/groups", {"job": {"command": ["true"]}, "grid": {"n": list(range(most // 5))}})
    assert admin.output("cancel", "--mine", "--yes") == f"Cancelling {most:,} jobs of admin: {most:,} queued.\n"
    wait_for(lambda: not admin.get("/jobs", state="queued", limit=1)["items"], seconds=300)


@pytest.mark.slow
def test_extensions_survive_the_scheduler_whether_it_has_answered_or_not(start_site, new_postgresql_database):
    """On PostgreSQL, where a scheduler that is frozen inside a commit holds up no other writer."""
    site = start_site(env={"ALLOT_DATABASE_URL": new_postgresql_database()})
    job = site.admin.running(site.admin.submit(FOREVER))
    path, before = f"/jobs/{job['id']}/extend", moment(job["attempts"][0]["protected_until"])
    site.admin.post(path, {"duration": "1h"})
    (scheduler := site.child("scheduler")).suspend()
    request = {"json": {"duration": "2h"}, "headers": {"Idempotency-Key": "once"}}
    assert "will decide when it is back" in site.admin.http.post(path, **request).text
    scheduler.kill()
    answer = wait_for(lambda: (sent := site.admin.http.post(path, **request)).is_success and sent.json())
    assert moment(answer["protected_until"]) == pytest.approx(before + 3 * 3600, abs=0.01)
    assert site.admin.post("/jobs/cancel", {"state": ["running"]})["ids"] == [job["id"]]
    site.admin.ended(job["id"])


def test_a_held_job_requeues_itself_at_its_time_limit_and_goes_on(member):
    handler = f"{shlex.join(ALLOT)} requeue --held $ALLOT_JOB_ID; exit 1"
    script = f"test $ALLOT_ATTEMPT = 2 && exit; trap '{handler}' TERM; echo ready; sleep 600 & wait"
    flags = ("-d", "--scratch", "--held", "--signed-in", "--time-limit", "1h", "--grace", "1m")
    job = member.output("run", *flags, "--", "sh", "-c", script).strip()
    assert member.job(job)["waiting"]["reason"] == "held"
    member.post(f"/jobs/{job}/release")
    wait_for(lambda: "ready" in member.http.get(f"/jobs/{job}/logs").text)
    member.output("change", job, "--time-limit", "1s")
    wait_for(lambda: member.job(job)["waiting"])
    member.output("change", job, "--time-limit", "")
    member.post(f"/jobs/{job}/release")
    assert [each["outcome"] for each in member.ended(job)["attempts"]] == ["timed_out", "finished"]

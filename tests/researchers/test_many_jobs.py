"""Sweeps, dependencies, changes and project defaults."""

import json

import pytest

import allot
from tests.console.visitor import visiting
from tests.harness import FOREVER, moment, wait_for
from tests.harness import allot as run_allot


def members(person, group):
    return sorted(person.get("/jobs", group=group)["items"], key=lambda job: job["member"])


@pytest.mark.slow
def test_a_sweep_keeps_its_limit_and_its_failed_members_are_tried_again_as_one(live, member, folder):
    (folder / "table.csv").write_bytes("\ufeffLearning Rate;Note\r\n0.1;a b\r\n\r\n1e-3;$(x)\r\n".encode())
    script = (
        f'echo {{learning_rate}} {{seed}} "$ALLOT_PARAM_NOTE" | tee result; [ {{seed}} != 2 -o -e {folder}/mended ]'
    )
    flags = ["--csv", folder / "table.csv", "--grid", "seed=1..3", "--limit", 2, "--scratch", "--name", "tune"]
    group = member.output("sweep", *flags, "--", "sh", "-c", script).strip()
    cleanup = member.submit(["true"], after_failure=[group])
    waited = member.cli("wait", group)
    assert (waited.returncode, waited.stdout) == (1, f"Group {group} (tune) of 6: 4 succeeded, 2 failed.\n")
    jobs = members(member, group)
    assert (member.logs(jobs[5]["id"]), jobs[0]["name"]) == ("1e-3 3 $(x)\n", "tune learning_rate=0.1 note=a b seed=1")
    spans = [[moment(job["attempts"][0][end]) for end in ("started_at", "ended_at")] for job in jobs]
    assert max(sum(since <= start < until for since, until in spans) for start, _ in spans) == 2
    assert moment(member.ended(cleanup)["attempts"][0]["started_at"]) >= max(until for _, until in spans)

    (folder / "mended").touch()
    member.output("retry", group)
    assert member.output("wait", group) == f"Group {group} (tune) of 6: 6 succeeded.\n"
    assert [new["id"] != old["id"] for new, old in zip(members(member, group), jobs, strict=True)] == [0, 1, 0, 0, 1, 0]
    member.output("fetch", group, folder / "all")
    assert (folder / "all/4/result").read_text() == "1e-3 2 $(x)\n"


def test_a_sweep_points_out_what_is_likely_a_slip(member):
    flags = ["--dry-run", "--scratch", "--grid", "seed=1..7:3", "--grid", "fold=1-4"]
    done = member.cli("sweep", *flags, "--", "echo", "{seed}")
    assert "3 jobs, beginning with:\n  echo 1\n  echo 4\n  echo 7\n" in done.stdout
    assert "write fold=1..4" in done.stderr
    assert ("parameter fold" in done.stderr, "parameter seed" in done.stderr) == (True, False)


def test_a_group_is_cancelled_as_a_whole_and_starts_nobody_meanwhile(member):
    group = member.post("/groups", {"job": {"command": FOREVER}, "grid": {"n": list(range(20))}, "limit": 1})["id"]
    first, second, *_ = members(member, group)
    member.running(first["id"])
    assert "lets 1 job go at once" in member.waiting(second["id"], "group_limit")["message"]
    member.output("cancel", group)
    assert member.cli("wait", group).stdout == f"Group {group} of 20: 20 cancelled.\n"
    assert sum(len(job["attempts"]) for job in members(member, group)) == 1


@pytest.mark.parametrize(
    ("command", "table", "words"),
    [
        (["train", "{lr}"], {"grid": {"lr": list(range(31))}}, "would pass the limit of 30"),
        (["train", "{lrr}"], {"grid": {"lr": [1]}}, "Did you mean 'lr'"),
        (["sh", "-c", "train {lr}"], {"grid": {"lr": ["1", "2; rm x"]}}, '"$ALLOT_PARAM_LR"'),
        (["train"], {"columns": ["a", "b"], "rows": [[1, 2], [3]]}, "row 2 has 1 values"),
        (["train"], {"grid": dict.fromkeys("abcdef", list(range(10)))}, "1,000,000 members"),  # noqa: RUF024
        (["train", "{a}" * 11], {"grid": {"a": ["x", "x" * 10_000]}}, "Member 1"),
    ],
)
def test_a_sweep_that_is_refused_stores_no_member(member, command, table, words):
    assert words in member.refused("POST", "/groups", {"job": {"command": command}, **table})["detail"]
    assert [member.get(path, owner=member.name)["items"] for path in ("/jobs", "/groups")] == [[], []]


@pytest.mark.slow
def test_ten_thousand_members_are_stored_once_and_survive_a_new_scheduler(start_site, new_postgresql_database):
    site = start_site(
        {"clusters": [{"name": "main", "nodes": 1}]},
        virtual=None,
        env={"ALLOT_DATABASE_URL": new_postgresql_database()},
    )
    with allot.Client(site.url, site.admin.token) as client:
        options = {"grid": {"a": range(100), "b": range(100)}, "limit": 3, "idempotency_key": "once"}
        group = client.sweep(["train", "{a}", "{b}"], **options)
        assert (group.size, client.sweep(["train", "{a}", "{b}"], **options).id) == (10_000, group.id)
        last = client.submit(["true"], after=[group.id])
        site.admin.waiting(last.id, "dependency")
        site.child("scheduler").kill()
        client.cancel_group(group.id)
        assert client.wait_for_group(group.id).states == {"cancelled": 10_000}
        assert f"once group {group.id} had succeeded" in client.wait(last.id).message
        assert client.retry_group(group.id, cancelled=True).states == {"queued": 10_000}


@pytest.mark.slow
def test_dependencies_run_or_end_with_their_reason_and_a_cycle_is_refused(member):
    first = member.submit(["false"], clusters=["planned"])
    hopeful, cleanup = member.submit(["true"], after=[first]), member.submit(["true"], after_failure=[first])
    behind, last = member.submit(["true"], after=[hopeful]), member.submit(["true"], after_end=[hopeful, cleanup])
    assert member.waiting(cleanup, "dependency")["message"] == f"It waits for job {first} to fail."
    assert f"would wait for itself, through {behind}" in member.cli("change", first, "--after", behind).stderr
    assert member.refused("POST", "/jobs", {"command": ["true"], "after": ["g999999"]})["field"] == "after"

    member.output("change", first, "--cluster", "main")
    ended = {job: member.ended(job) for job in (hopeful, cleanup, behind, last)}
    assert [job["state"] for job in ended.values()] == ["cancelled", "succeeded", "cancelled", "succeeded"]
    assert ended[hopeful]["message"] == f"It was to run once job {first} had succeeded, but that has ended as failed."
    assert member.ended(member.submit(["true"], after=[first]))["state"] == "cancelled"


@pytest.mark.slow
def test_a_sweep_after_many_jobs_is_changed_checked_for_cycles_and_revived_like_any_other(member, folder):
    first = member.submit(["test", "-e", f"{folder}/mended"], clusters=["planned"])
    awaited = [first, *[member.submit(["true"])] * 12]
    group = member.post("/groups", {"job": {"command": ["echo", "{n}"], "after": awaited}, "grid": {"n": [1, 2, 3]}})
    changed, other, _ = members(member, group := group["id"])
    member.until(other["id"], lambda job: job["waiting"]["message"] == f"It waits for job {first} to succeed.")
    for closing in (group, other["id"]):
        assert f"would wait for itself, through {closing}" in member.cli("change", first, "--after", closing).stderr
    member.output("change", changed["id"], "--priority", 5)
    assert member.job(changed["id"])["after"] == awaited

    member.output("change", first, "--cluster", "main")
    assert member.cli("wait", group).stdout == f"Group {group} of 3: 3 cancelled.\n"
    (folder / "mended").touch()
    again = member.post(f"/jobs/{first}/retry")["job"]["id"]
    assert member.output("wait", group) == f"Group {group} of 3: 3 succeeded.\n"
    assert [job["after"] for job in members(member, group)] == [[again, *awaited[1:]]] * 3


def test_a_sweep_may_have_a_larger_request_than_a_job(member):
    def refusal(rows):
        table = {"columns": ["path"], "rows": [["x" * 100]] * rows}
        return member.refused("POST", "/groups", {"job": {"command": ["ls", "{path}"]}, **table})["detail"]

    assert "50,000 more jobs" in refusal(50_000)
    assert "larger than 8 MiB" in refusal(100_000)


@pytest.mark.slow
def test_a_change_is_rehearsed_with_its_cost_and_keeps_the_jobs_age(live):
    team = live.new_budget("a", "b", "c")
    person, holder = live.new_user(f"{team}/a", f"{team}/b"), live.new_user(live.new_budget())
    for gpus in (8, 4):
        holder.running(holder.submit(FOREVER, gpus=gpus, min_runtime="3h"))
    before = person.job(job := person.submit(["true"], gpus=8, budget=f"{team}/a"))
    person.waiting(job, "protected")
    said = person.output("change", job, "--min-runtime", "30m", "--dry-run")
    for words in (
        "it starts by",
        "Each hour would cost 8 GPU-hours, and its min_runtime 4 GPU-hours",
        "now with 4 GPUs",
    ):
        assert words in said
    assert person.job(job)["min_runtime"] == "1h"
    assert "not a member" in person.cli("change", job, "--budget", f"{team}/c").stderr

    after = json.loads(person.output("change", job, "--budget", f"{team}/b", "--priority", 3, "--json"))
    assert (after["budget"], after["priority"], after["submitted_at"]) == (f"{team}/b", 3, before["submitted_at"])
    holder.call("POST", f"/jobs/{holder.get('/jobs', owner=holder.name)['items'][1]['id']}/cancel")
    assert f"{team}/b stands at" in person.ended(job)["attempts"][0]["start_reason"]
    assert "does not wait" in person.cli("change", job, "--priority", 1).stderr


@pytest.mark.slow
def test_project_defaults_lie_under_flags_and_a_mistake_in_them_is_named(live, member, folder, monkeypatch):
    (below := folder / "below").mkdir()
    (folder / "pyproject.toml").write_text('[tool.allot]\ngpus = 2\nMin-Runtime = "5m"\nenv = {A = "1", B = "2"}\n')
    job = json.loads(member.output("run", "-d", "--json", "--gpus", 3, "-e", "B=3", "true", cwd=below))
    assert (job["gpus"], job["min_runtime"], job["env"]["A"], job["env"]["B"]) == (3, "5m", "1", "3")
    monkeypatch.chdir(below)
    with allot.Client(live.url, member.token) as client:
        assert client.submit(["true"]).gpus == 2
        (folder / "pyproject.toml").write_text("[tool.allot]\ngpu = 2\n")
        with pytest.raises(allot.AllotError, match=r"pyproject.toml, \[tool.allot\]: gpu: unknown field. Did you"):
            client.submit(["true"])
    monkeypatch.undo()


def test_a_shell_completes_commands_and_ids(member):
    def completed(words):
        asked = {"_ALLOT_COMPLETE": "complete_bash", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
        return run_allot(env=member.env | asked).stdout.split()

    job = member.submit(["true"])
    assert (completed("allot swe"), completed("allot logs ")) == (["sweep"], [job])


@pytest.mark.slow
def test_the_console_shows_a_group_changes_a_job_and_keeps_secrets(live, member, folder):
    group = member.post(
        "/groups", {"job": {"command": ["sh", "-c", "echo made > out; exit {n}"]}, "grid": {"n": [0, 1]}}
    )["id"]
    wait_for(lambda: member.get(f"/groups/{group}")["state"] == "failed")
    waiting, done = member.submit(["true"], clusters=["planned"]), members(member, group)[0]["id"]
    wait_for(lambda: member.get(f"/jobs/{done}/files/outputs")["size"])
    with visiting(live.url, member.token) as console:
        assert "1 succeeded, 1 failed" in console.reads(f"/jobs?group={group}")
        failed = members(member, group)[1]["id"]
        console.does(f"/jobs?group={group}", "retry_group", group)
        assert members(member, group)[1]["id"] != failed
        assert f"allot fetch {done}" in console.reads(f"/jobs/{done}")
        assert "made\n" in console.get(f"/jobs/{done}/files/outputs.tar")
        assert "It would start now" in console.does(f"/jobs/{waiting}", "rehearse", clusters="main")
        console.does(f"/jobs/{waiting}", "change", clusters="main", min_runtime="0,5h")
        assert member.ended(waiting)["min_runtime"] == "30m"
        assert "KEY is stored" in console.does(f"/people/{member.name}", "set_secret", name="KEY", value="hidden")
        assert (
            "hidden-too" not in console.send(f"/people/{member.name}", "set_secret", name="1", value="hidden-too").text
        )
    assert member.output("run", "--secret", "KEY", "sh", "-c", "echo $KEY | tr a-z A-Z") == "HIDDEN\n"

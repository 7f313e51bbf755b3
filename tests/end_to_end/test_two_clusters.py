"""One queue over two regions, each with a virtual cluster."""

import re
from datetime import UTC, datetime, timedelta

import pytest

import allot
from allot_protocol.base.units import parse_duration
from tests.console.visitor import visiting
from tests.harness import ALLOT, FOREVER, moment, running_site, wait_for, webhooks
from tests.terminals import Terminal

pytestmark = pytest.mark.slow

SETTINGS = {
    "clusters": [
        {"name": "iowa", "region": "us", "gpu_type": "H100", "labels": {"net": "ib"}},
        {"name": "paris", "region": "eu", "gpu_type": "A100", "datasets": ["scans"], "topology": {"rack": {"a": "p1"}}},
    ],
    "datasets": [{"name": "scans", "regions": ["eu"]}],
    "classes": {"training": {"gpus": 2, "min_runtime": "2h", "retries": 3}, "sweep": {"min_runtime": "5m"}},
    "admission": [{"class": "sweep", "per_hour": 3}, {"class": "inference", "jobs": 1}],
    "policy": {"default_grace": "1s", "unreachable_after": "8s", "lost_after": "12s"},
}
ANYWHERE = ["--region", "us,eu", "--gpus", "2"]


@pytest.fixture(scope="module")
def hooks():
    with webhooks() as (url, posts):
        yield url, posts


@pytest.fixture(scope="module")
def regions(hooks):
    with running_site(SETTINGS | {"notifications": {"webhooks": [hooks[0]]}}, ["iowa=1x2", "paris=1x2"]) as site:
        yield site


@pytest.fixture
def live(regions):
    yield regions
    regions.admin.cancel_all()


def run(person, *flags, command=FOREVER):
    return person.output("run", "--detach", "--scratch", *flags, "--", *command).strip()


def clusters_of(job):
    return [attempt["cluster"] for attempt in job["attempts"]]


def node_of(site, cluster):
    (node,) = (node["name"] for node in site.admin.get("/nodes")["items"] if node["cluster"] == cluster)
    return node


def keep_in(site, budget, *regions):
    site.admin.edit({"op": "set_regions", "path": budget, "regions": list(regions)})


def test_work_overflows_and_starts_once(member):
    home, away, third = (run(member, *ANYWHERE) for _ in range(3))
    assert [clusters_of(member.running(job)) for job in (home, away)] == [["iowa"], ["paris"]]
    assert member.job(third)["state"] == "queued"
    assert "it accepts" in member.output("why", away)
    member.output("cancel", away)
    assert clusters_of(member.running(third)) == ["paris"]


def test_the_overview_says_what_each_cluster_is_and_where(live, member):
    with visiting(live.url, member.token) as visitor:
        wait_for(lambda: "paris 2 GPUs on 1 node A100 in eu" in visitor.reads("/"))


def test_residency_holds_through_overflow_a_requeue_and_changes(live, member):
    keep_in(live, elsewhere := live.new_budget(), "us")
    live.admin.edit({"op": "add_member", "path": elsewhere, "user": member.name})
    keep_in(live, member.budget, "eu")
    clash = member.cli("run", "--scratch", "-b", elsewhere, "--dataset", "scans", "--", "true")
    assert f"budget {elsewhere} allows us, and dataset scans allows eu" in clash.stderr
    assert member.refused("POST", "/jobs", {"command": ["true"], "min_runtime": "0"})["field"] == "budget"

    free = run(member, *ANYWHERE, "-b", member.budget, "--min-runtime", "0")
    assert clusters_of(member.running(free)) == ["paris"]
    charged = member.submit(FOREVER, gpus=2, budget=member.budget, clusters=["iowa", "paris"])
    assert clusters_of(member.running(charged)) == ["paris"]
    member.waiting(free, "no_idle_gpus")

    assert "No cluster is left" in member.cli("change", free, "--cluster", "iowa").stderr
    assert "its checkpoint and logs stay there" in member.cli("change", free, "-b", elsewhere).stderr
    member.output("change", free, "--region", "eu")
    member.output("cancel", charged)
    assert clusters_of(member.running(free, attempt=2)) == ["paris", "paris"]


def test_a_job_that_never_ran_keeps_the_regions_of_its_budget_and_datasets(live, member):
    unbound, alike = live.new_budget(), live.new_budget()
    live.admin.edit(*({"op": "add_member", "path": path, "user": member.name} for path in (unbound, alike)))
    for budget in (member.budget, alike):
        keep_in(live, budget, "eu")
    by_budget, by_dataset, by_itself = (
        f"/jobs/{member.submit(FOREVER, not_before='1h', **{'budget': unbound} | bound)}"
        for bound in ({"budget": member.budget}, {"datasets": ["scans"]}, {"regions": ["eu"]})
    )
    for change in ({"budget": unbound}, {"budget": unbound, "regions": ["eu"]}, {"budget": unbound, "min_runtime": 0}):
        assert f"budget {member.budget} allows eu" in member.refused("PATCH", by_budget, change)["detail"]
    assert "dataset scans allows eu" in member.refused("PATCH", by_dataset, {"datasets": []})["detail"]
    assert member.call("PATCH", by_budget, {"budget": alike})["budget"] == alike
    assert member.call("PATCH", by_itself, {"regions": ["us"]})["clusters"] == ["iowa"]


def test_a_budget_edit_binds_the_jobs_that_wait(live, member):
    blocker = member.submit(FOREVER, gpus=2)
    member.running(blocker)
    job = member.submit(FOREVER, gpus=2)
    keep_in(live, member.budget, "eu")
    assert f"budget {member.budget} allows eu" in member.waiting(job, "residency")["message"]
    member.output("cancel", blocker)
    member.ended(blocker)
    assert "may run in none of its clusters" in member.output("jobs")
    member.output("change", job, "--gpu-type", "A100")
    assert clusters_of(member.running(job)) == ["paris"]


def test_a_job_waits_for_its_time(member):
    assert "not to start before" in member.output("run", "--dry-run", "--scratch", "--not-before", "1h", "--", "true")
    job = run(member, "--not-before", "1h", command=["true"])
    member.waiting(job, "not_before")
    with allot.Client(member.env["ALLOT_URL"], member.token) as client:
        soon = client.change(job, not_before=timedelta(seconds=2)).not_before
    assert moment(member.ended(job)["attempts"][0]["started_at"]) >= soon.timestamp()


def test_a_job_that_cannot_meet_its_deadline_is_warned_everywhere(live, member, hooks):
    late = ["--scratch", "--deadline", "1h", "--estimate", "3h"]
    assert "deadline" in member.output("run", "--dry-run", *late, "--", "true")
    job = run(member, *late[1:], "--not-before", "30m", "--notify", f"{hooks[0]}/late")
    warning = member.until(job, lambda job: job["warning"])["warning"]
    assert warning in member.output("why", job)
    assert "misses its deadline" in member.output("jobs")
    assert wait_for(lambda: hooks[1], "the notification")[0].body["event"] == "late"
    with visiting(live.url, member.token) as visitor:
        assert 'class="wrong"' in visitor.get(f"/jobs/{job}")
        assert "misses its deadline" in visitor.reads("/jobs")
    member.output("change", job, "--deadline", "")
    assert member.until(job, lambda job: not job["warning"])["deadline"] is None
    with Terminal([*ALLOT, "run", *late, "--", *FOREVER], member.env) as terminal:
        terminal.shows(" is late. ")


def test_an_elastic_gang_starts_small_and_grows_at_a_restart(live, member):
    blocker = member.submit(FOREVER)
    member.running(blocker)
    script = "echo of $ALLOT_REPLICAS; exec sleep 3600"
    job = run(member, "--replicas", "1..2", "--min-runtime", "0", command=["sh", "-c", script])
    member.printed(job, "of 1")
    assert " 1x1 " in member.output("jobs")
    assert "has no replica 1" in member.cli("exec", "--replica", "1", job, "--", "true").stderr
    member.output("cancel", blocker)
    member.ended(member.submit(["true"], gpus=2))
    assert len(member.running(job, attempt=2)["attempts"][1]["placement"]) == 2
    member.printed(job, "[replica 1] of 2")


def test_every_client_sends_only_what_was_set(live, member, folder):
    (folder / "pyproject.toml").write_text('[tool.allot]\nclass = "training"\nreplicas = "1..2"\ndeadline = "2d"\n')
    (folder / "job.yaml").write_text(
        "command: 'true'\nregions: eu\nreplicas: 1\nnot_before: 2999-01-01 09:00\ndeadline: 2999-02-01"
    )
    from_file = member.job(member.output("submit", folder / "job.yaml").strip())
    flags = ["--not-before", "1d", "--label", "net=ib", "--near", "eu", "--prefer-same", "rack", "--flexible", "any"]
    from_flags = member.job(
        member.output("run", "-d", "--scratch", "-g", "1", *flags, "--", "true", cwd=folder).strip()
    )
    with allot.Client(member.env["ALLOT_URL"], member.token) as client:
        options = {"job_class": "training", "not_before": "1d", "datasets": ["scans"], "idempotency_key": "once"}
        from_python = client.submit(["true"], **options)
        assert client.submit(["true"], **options).id == from_python.id
        client.submit(["true"], deadline=datetime.now(UTC) + timedelta(days=1))
        assert len(list(client.jobs(owner=member.name, job_class="training"))) == 3
    assert [from_file[name] for name in ("gpus", "min_replicas", "clusters", "not_before")] == [
        2,
        None,
        ["paris"],
        "2999-01-01T09:00:00Z",
    ]
    assert [from_flags[name] for name in ("gpus", "min_replicas", "retries", "clusters")] == [1, 1, 3, ["iowa"]]
    assert (from_python.gpus, from_python.min_runtime) == (2, timedelta(hours=2))
    assert len(member.output("jobs", "--class", "training").splitlines()) == 1 + 3

    with visiting(live.url, member.token) as visitor:
        assert 'name="gpus" value=""' in visitor.get("/jobs/new")
        again = visitor.get(f"/jobs/new?like={from_flags['id']}")
        assert all(f'value="{value}"' in again for value in ("1..2", "net=ib", from_flags["not_before"]))
        form = {"class": "training", "command": "true", "resumable": "", "regions": "eu, us", "not_before": "1d"}
        assert "Class training" in visitor.does("/jobs/new", "submit", **form, deadline="2999-01-01 09:00")
    newest = member.get("/jobs", owner=member.name)["items"][0]
    assert [newest[name] for name in ("gpus", "resumable", "clusters")] == [2, True, ["paris", "iowa"]]


def test_limits_take_a_sweep_whole_and_say_when_to_retry(member):
    def sweep(values):
        return member.cli("sweep", "--scratch", "--grid", f"n={values}", "--", "false", "{n}")

    group = sweep("1,2").stdout.strip()
    assert member.cli("wait", group).returncode == 1
    assert {(job["class"], job["min_runtime"]) for job in member.get("/jobs", group=group)["items"]} == {
        ("sweep", "5m")
    }
    refused = sweep("3,4").stderr
    assert "2 jobs submitted in the last hour, and 2 more would pass its limit of 3. Try again in " in refused
    assert timedelta(minutes=50) < parse_duration(re.search("Try again in (.*?),", refused)[1]) <= timedelta(hours=1)
    assert "Trying again" not in refused
    retry = member.http.post(f"/groups/{group}/retry")
    assert (retry.status_code, 3000 < int(retry.headers["retry-after"]) <= 3600) == (429, True)
    assert len(member.get("/jobs", owner=member.name)["items"]) == 2


def test_a_limit_on_live_jobs_has_room_once_one_has_ended(member):
    with allot.Client(member.env["ALLOT_URL"], member.token) as client:
        first = client.submit(FOREVER, job_class="inference")
        with pytest.raises(allot.RefusedError, match="Class inference has 1 job queued or running") as raised:
            client.submit(FOREVER, job_class="inference")
        assert (raised.value.status, raised.value.retry_after) == (429, 60)
        client.wait(client.cancel(first.id).id, timeout=60)
        client.submit(FOREVER, job_class="inference")


def test_neither_a_change_of_budget_nor_a_rename_is_a_way_round_a_limit(live, member):
    limited, settings = live.new_budget(), live.admin.get("/site")
    live.admin.edit({"op": "add_member", "path": limited, "user": member.name})
    live.admin.call("PUT", "/site", settings | {"admission": [*settings["admission"], {"budget": limited, "jobs": 1}]})
    first, second = (member.submit(FOREVER, budget=member.budget, not_before="1h") for _ in range(2))
    for _ in range(2):
        member.call("PATCH", f"/jobs/{first}", {"budget": limited})
    assert member.refused("PATCH", f"/jobs/{second}", {"budget": limited})["status"] == 429

    live.admin.edit({"op": "rename", "path": limited, "name": (renamed := f"{limited}-new")})
    assert f"Budget {renamed} has 1 job" in member.refused("PATCH", f"/jobs/{second}", {"budget": renamed})["detail"]
    assert live.admin.get("/site")["admission"][-1]["budget"] == renamed
    live.admin.cancel_all()
    live.admin.edit({"op": "archive", "path": renamed})
    assert live.admin.get("/site")["admission"] == settings["admission"]


def test_work_fails_over_when_a_region_is_lost_unless_it_must_stay(live, member):
    mobile = run(member, "--region", "eu", "--region", "us")
    resident = run(member, "--region", "eu,us", "--dataset", "scans")
    assert [clusters_of(member.running(job)) for job in (mobile, resident)] == [["paris"], ["paris"]]
    agent = live.child(f"agent-{node_of(live, 'paris')}")
    # Or else it would start the agent again at once.
    (launcher := agent.parent()).suspend()
    try:
        agent.kill()
        moved = member.running(mobile, attempt=2)
        assert (clusters_of(moved), moved["attempts"][0]["outcome"]) == (["paris", "iowa"], "lost")
        member.waiting(resident, "nodes_down")
    finally:
        launcher.resume()
    assert clusters_of(member.running(resident, attempt=2)) == ["paris", "paris"]

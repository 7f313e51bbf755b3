import asyncio

import httpx
import pytest

from tests.harness import FOREVER

TRUE = {"command": ["true"]}


@pytest.mark.parametrize(
    ("spec", "field", "words"),
    [
        ({"gpus": 9}, "gpus", "needs 9 GPUs, and the largest node in main has 8. Ask for 8 or fewer"),
        ({"gpus": 8, "replicas": 3}, "replicas", "for 2 such replicas"),
        ({"cpus": 9999}, "cpus", "9,999 CPUs"),
        ({"memory": "900T"}, "memory", "GiB of memory"),
        ({"gpus": 5, "clusters": ["planned"]}, "gpus", "the largest node in planned has 4"),
        ({"clusters": ["empty"]}, "clusters", "no nodes in empty"),
        ({"clusters": ["mian"]}, "clusters", "Did you mean 'main'?"),
        ({"budget": "defualt"}, "budget", "Did you mean 'default'?"),
        ({"budget": "default"}, "budget", "You are not a member of default"),
        ({"min_runtime": "9h"}, "min_runtime", "at most 8h"),
        ({"min_runtime": 30}, "min_runtime", "30 has no unit. Write 30s, 30m or 30h"),
        ({"grace": "6m"}, "grace", "this site allows 5m"),
        ({"memory": 64}, "memory", "no unit"),
        ({"min_runtim": "1h"}, "min_runtim", "Did you mean 'min_runtime'?"),
        ({"command": ["a\0b"]}, "command[0]", "NUL"),
        ({"command": ["\ud800"]}, "command[0]", "Unicode"),
        ({"command": []}, "command", "empty"),
        ({"command": "python train.py"}, "command", "not a list"),
        ({"env": {"1X": "y"}}, "env.1X", "not a variable name"),
        ({"env": {"A=B\0": "y"}}, "env.A=B\\x00", "not a variable name"),
        ({"env": {"CUDA_VISIBLE_DEVICES": "0,1"}}, "env.CUDA_VISIBLE_DEVICES", "leave it out"),
        ({"gpus": 10**30}, "gpus", "1024 or less"),
        ({"gpus": -1}, "gpus", "0 or more"),
        ({"gpus": True}, "gpus", "give a number"),
        ({"cpus": float("nan")}, "cpus", "finite"),
        ({"timeout": "99999999999d"}, "timeout", "ten years"),
        ({"name": "two\nlines"}, "name", "one line"),
        ({"env": dict.fromkeys("ABC", "x" * 99_000)}, "command", "may have 262,144"),
        ({"workdir": "here"}, "workdir", "absolute"),
        ({"env": {"BIG": "x" * 3_000_000}}, "body", "larger than 2 MiB"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_job_that_can_never_run_is_refused_and_nothing_is_stored(member, spec, field, words):
    problem = member.refused("POST", "/jobs", TRUE | spec)
    assert problem["field"] == field
    assert words.lower() in problem["detail"].lower()
    assert problem["detail"].endswith(problem["remedy"])
    assert member.get("/jobs", owner=member.name)["items"] == []


@pytest.mark.parametrize(
    "body", [b"{", b"", b"[]", b"\xff\xfe{", b"[" * 100_000, b'{"gpus": ' + b"9" * 5000 + b"}"], ids=len
)
def test_a_body_that_is_no_job_gets_a_problem_document(member, body):
    response = member.http.post("/jobs", content=body, headers={"Content-Type": "application/json"})
    assert response.status_code in (400, 422)
    assert response.json()["remedy"]


def test_a_job_that_only_has_to_wait_for_nodes_is_accepted(member):
    job = member.submit(["true"], gpus=4, replicas=2, clusters=["planned"])
    assert "waits for more" in member.waiting(job, "too_large")["message"]


def test_the_defaults_are_filled_in(member):
    response = member.http.post("/jobs", json=TRUE)
    job = response.json()
    assert (response.status_code, response.headers["location"]) == (201, f"/v1/jobs/{job['id']}")
    shown = {name: job[name] for name in ("state", "budget", "gpus", "min_runtime", "grace", "resumable", "clusters")}
    assert list(shown.values()) == ["queued", member.budget, 1, "1h", "2s", True, ["main"]]


def test_the_shortcut_and_the_route_answer_alike(member):
    """A query takes a submission past the shortcut."""

    def both(spec, key):
        headers = {"Idempotency-Key": key}
        answers = (member.http.post(f"/jobs{query}", json=spec, headers=headers) for query in ("", "?dry_run=false"))
        return [(answer.status_code, answer.headers.get("location"), answer.json()) for answer in answers]

    member.get("/me")
    for spec, key in ((TRUE | {"gpus": 9}, "large"), (TRUE | {"gpus": "many"}, "wrong"), (TRUE, "x" * 501)):
        short, routed = both(spec, key)
        assert short == routed
        assert short[0] == 422
    short, routed = both(TRUE | {"clusters": ["planned"], "name": "één"}, "fine")
    assert short[:2] == routed[:2] == (201, f"/v1/jobs/{short[2]['id']}")
    assert short[2] | {"waiting": None} == routed[2] | {"waiting": None}


def test_a_free_job_needs_no_budget_and_gets_a_minute_of_grace_at_most(live):
    job = live.new_user().post("/jobs", TRUE | {"min_runtime": 0, "grace": "5m"})
    assert (job["budget"], job["min_runtime"], job["grace"]) == (None, "0s", "1m")


def test_someone_with_several_budgets_or_none_must_choose(live):
    team = live.new_budget("one", "two")
    person = live.new_user(team)
    assert f"Name one of {team}/one, {team}/two" in person.refused("POST", "/jobs", TRUE)["remedy"]
    assert "only a leaf is charged" in person.refused("POST", "/jobs", TRUE | {"budget": team})["detail"]
    assert person.post("/jobs", TRUE | {"budget": f"{team}/two"})["budget"] == f"{team}/two"
    assert "Ask a manager" in live.new_user().refused("POST", "/jobs", TRUE)["remedy"]


def test_someone_without_an_account_is_refused(live):
    person = live.new_user(live.new_budget(), account=None)
    assert f"allot users set {person.name} --account" in person.refused("POST", "/jobs", TRUE)["remedy"]


def test_a_gang_over_its_cap_is_refused_with_both_figures(live):
    person = live.new_user(team := live.new_budget(cap=4))
    detail = person.refused("POST", "/jobs", TRUE | {"gpus": 4, "replicas": 2})["detail"]
    assert detail.startswith(f"The job needs 8 GPUs at once, and {team} is capped at 4.")


async def test_one_idempotency_key_makes_one_job_even_in_a_race(member):
    headers = {**member.http.headers, "Idempotency-Key": "once"}
    async with httpx.AsyncClient(base_url=member.http.base_url, headers=headers, trust_env=False, timeout=60) as http:
        answers = await asyncio.gather(*(http.post("/jobs", json=TRUE) for _ in range(8)))
        other = await http.post("/jobs", json=TRUE | {"gpus": 2})
    assert len({answer.json()["id"] for answer in answers}) == len(member.get("/jobs", owner=member.name)["items"]) == 1
    assert (other.status_code, other.json()["field"]) == (422, "Idempotency-Key")


def test_a_persons_jobs_are_limited_until_some_end(member):
    jobs = [member.submit(["true"], clusters=["planned"]) for _ in range(30)]
    assert member.refused("POST", "/jobs", TRUE)["status"] == 429
    member.post(f"/jobs/{jobs[0]}/cancel")
    member.ended(jobs[0])
    member.submit(["true"])


@pytest.mark.slow
def test_a_dry_run_says_what_would_happen_and_changes_nothing(live, member):
    assert member.post("/jobs", TRUE | {"gpus": 2}, dry_run=True)["placement"] == [{"node": "main-1", "gpus": [0, 1]}]
    holder = live.new_user(live.new_budget())
    holder.running(holder.submit(FOREVER, gpus=8))
    free = holder.running(holder.submit(FOREVER, gpus=8, min_runtime=0))["id"]

    assert member.post("/jobs", TRUE | {"gpus": 8}, dry_run=True)["stops"] == [free]
    gang = member.post("/jobs", TRUE | {"gpus": 8, "replicas": 2}, dry_run=True)
    assert (gang["starts_now"], gang["stops"], gang["waiting"]["reason"]) == (False, [], "protected")
    assert gang["waiting"]["start_by"]
    assert member.get("/jobs", owner=member.name)["items"] == []
    assert len(holder.running(free)["attempts"]) == 1

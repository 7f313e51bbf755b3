import subprocess

import pytest

from tests.console.visitor import visiting
from tests.fleet.conftest import node_of
from tests.harness import ALLOT, FOREVER, wait_for

JOB = {"command": ["true"]}
ASKED = {
    "read": ("GET", "/v1/jobs", None),
    "metrics": ("GET", "/metrics", None),
    "submit": ("POST", "/v1/jobs", JOB),
    "sign a job in": ("POST", "/v1/jobs", JOB | {"signed_in": True}),
    "sign a sweep in": ("POST", "/v1/groups", {"job": JOB | {"signed_in": True}, "grid": {"n": [1]}}),
    "resume": ("POST", "/v1/nodes/main-1/resume", None),
    "roll": ("POST", "/v1/rollouts", {"nodes": ["none"], "command": ["true"]}),
    "join": ("POST", "/v1/nodes/join", {"name": "main-1"}),
    "issue": ("POST", "/v1/users/admin/tokens", None),
    "link": ("POST", "/v1/users/admin/sign-in-links", None),
}


@pytest.mark.parametrize(
    ("scope", "allowed"),
    [
        (None, set(ASKED)),
        ("read", {"read", "metrics"}),
        ("jobs", {"read", "metrics", "submit"}),
        ("nodes", {"read", "metrics", "resume"}),
        ("join", {"join"}),
        ("metrics", {"metrics"}),
    ],
)
def test_a_scope_narrows_even_an_admins_token(fleet, scope, allowed):
    issued = fleet.admin.post("/users/admin/tokens", {"scope": scope})
    http = fleet.person(issued["token"]).http
    answers = {what: http.request(method, fleet.url + path, json=body) for what, (method, path, body) in ASKED.items()}
    assert {what for what, answer in answers.items() if answer.status_code != 403} == allowed
    assert bool(issued["expires_at"]) is bool(scope)
    with visiting(fleet.url, None) as browser:
        assert browser.http.post("/sign-in", data={"token": issued["token"]}).is_success is (scope is None)


def test_a_token_expires_and_cannot_issue_one_that_outlasts_it(fleet):
    member = fleet.new_user(fleet.new_budget())
    brief = fleet.person((first := member.post(f"/users/{member.name}/tokens", {"lasts": "3s"}))["token"])
    assert brief.post(f"/users/{member.name}/tokens")["expires_at"] == first["expires_at"]
    wait_for(lambda: brief.http.post("/jobs", json={"command": ["true"], "gpus": 99}).status_code == 401)
    assert "has expired" in brief.refused("GET", "/me")["detail"]


def test_a_jobs_sign_in_can_make_no_lasting_one(fleet):
    job = fleet.admin.ended(fleet.admin.submit([*ALLOT, "tokens", "add"], signed_in=True))
    assert "ends with the job" in fleet.admin.logs(job["id"])


def test_disabling_a_person_ends_the_connections_that_they_have_open(fleet):
    member = fleet.new_user(fleet.new_budget())
    job = member.running(member.submit("while sleep 0.1; do echo tick; done"))["id"]
    inside = [*ALLOT, "exec", job, "--", "sh", "-c", "echo in; exec sleep 3600"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with (
        subprocess.Popen(inside, env=member.env, text=True, **pipes) as visit,
        member.http.stream("GET", f"/jobs/{job}/logs", params={"follow": True}) as following,
    ):
        assert visit.stdout.readline() == "in\n"
        fleet.admin.output("users", "set", member.name, "--disable")
        assert "its user is disabled" in following.read().decode()
        assert "its user is disabled" in visit.communicate(timeout=30)[1]
    assert fleet.admin.job(job)["state"] == "running"


def test_a_nodes_token_rotates_under_a_running_job_and_survives_its_agents_restart(fleet):
    admin = fleet.admin
    job = admin.running(admin.submit(f"until [ -e {fleet.marks}/go ]; do sleep 0.05; done; echo done | tee output"))
    agent = fleet.child(f"agent-{node_of(job)}")
    old = fleet.person(agent.environ()["ALLOT_NODE_TOKEN"])
    assert admin.output("nodes", "rotate", "main-[1-4]").count("has a new token") == 4
    assert old.refused("GET", "/agent/examination")["status"] == 401
    agent.kill()
    (fleet.marks / "go").touch()
    assert [attempt["outcome"] for attempt in admin.ended(job["id"])["attempts"]] == ["finished"]
    assert admin.logs(job["id"]) == "done\n"
    wait_for(lambda: admin.get(f"/jobs/{job['id']}/files/outputs")["size"])
    assert admin.running(admin.submit(FOREVER, gpus=2, replicas=4))

import contextlib
import json
import signal
import sqlite3

import pytest
from sqlmodel import select

from allot_store import journal
from allot_store.db.database import Database
from allot_store.repositories.disabling import HELD_BY_DISABLING
from allot_store.repositories.live_jobs import live_ids
from allot_store.schema import migrate
from allot_store.tables.api import JobRow
from tests.console.visitor import visiting
from tests.harness import ALLOT, FOREVER, REPOSITORY, wait_for
from tests.terminals import Terminal


def disable(live, person, **more):
    return live.admin.call("PATCH", f"/users/{person.name}", {"disabled": True, **more})


def with_a_new_token(live, person):
    return live.person(live.admin.post(f"/users/{person.name}/tokens")["token"], person.name)


@pytest.mark.slow
def test_nothing_that_waits_starts_and_no_token_comes_back(live, member):
    admin = live.admin
    member.call("PUT", "/secrets/KEY", {"value": "private"})
    spare = live.person(member.post(f"/users/{member.name}/tokens", {"scope": "read"})["token"])
    first = member.running(member.submit(FOREVER, name="first"))["id"]
    waiting = member.submit(["true"], after_end=[first], secrets=["KEY"])
    group = member.post("/groups", {"job": {"command": ["true"], "after_end": [first]}, "grid": {"n": [1, 2]}})["id"]
    member.post(f"/jobs/{(own_hold := member.submit(['true'], after_end=[first]))}/hold")

    said = admin.output("users", "set", member.name, "--disable")
    assert "Revoked 2 tokens. Held: 4 jobs. Running: 1 job." in said
    assert ["job", first, "first"] in [line.split() for line in said.splitlines()]
    assert f"allot users set {member.name} --stop" in said
    assert admin.job(first)["state"] == "running"
    admin.post(f"/jobs/{first}/cancel", {"force": True})
    admin.ended(first)
    admin.ended(admin.submit(["true"], budget=member.budget))  # The scheduler has had its turn.
    queued = admin.get("/jobs", owner=member.name, state="queued")["items"]
    assert [(job["held"], job["attempts"]) for job in queued] == [(True, [])] * 4
    assert f"when {member.name} was disabled" in admin.output("why", waiting)
    for path in (f"/jobs/{waiting}/release", f"/jobs/{first}/retry", f"/users/{member.name}/tokens"):
        assert f"{member.name} is disabled" in admin.refused("POST", path)["detail"]

    assert "Still held: 3 jobs." in admin.output("users", "set", member.name, "--enable")
    assert [each.refused("GET", "/me")["status"] for each in (member, spare)] == [401, 401]
    back = with_a_new_token(live, member)
    back.post(f"/jobs/{waiting}/release")
    assert back.ended(waiting)["state"] == "succeeded"
    assert "Released 2 jobs." in admin.output("users", "set", member.name, "--release")
    wait_for(lambda: back.get(f"/groups/{group}")["state"] == "succeeded")
    assert back.job(own_hold)["waiting"]["message"].startswith(f"It is held by {member.name}.")


def test_a_job_that_ran_on_and_a_services_standby_do_not_start_again(live, lead):
    admin = live.admin
    job = lead.running(lead.submit(FOREVER))
    service = lead.post("/services", {"job": {"command": FOREVER, "name": "chat"}})["id"]
    (replica,) = wait_for(lambda: admin.get(f"/services/{service}")["running"])
    work = disable(live, lead)["work"]
    assert ([each["id"] for each in work["jobs"]], work["held"]) == ([job["id"]], 3)
    assert work["services"] == [{"id": service, "name": "chat", "gpus": 1}]

    nodes = {job["attempts"][0]["placement"][0]["node"], replica["node"]}
    for node in nodes:
        admin.post(f"/nodes/{node}/drain", {"force": True})
    for each in (job["id"], replica["job"]):
        admin.waiting(each, "held")
    for node in nodes:
        admin.post(f"/nodes/{node}/resume")
    admin.ended(admin.submit(["true"], budget=lead.budget))
    jobs = admin.get("/jobs", group=admin.get(f"/services/{service}")["group"])["items"] + [admin.job(job["id"])]
    assert sorted((each["state"], len(each["attempts"])) for each in jobs) == [("queued", 0), *[("queued", 1)] * 2]

    admin.call("PATCH", f"/users/{lead.name}", {"disabled": False, "release": True})
    admin.running(job["id"], attempt=2)
    wait_for(lambda: admin.get(f"/services/{service}")["running"])


@pytest.mark.slow
def test_all_that_runs_is_stopped_in_the_same_step_and_a_session_gets_a_new_token(live, lead, folder):
    admin, told = live.admin, folder / "tokens"
    told.touch()
    job = lead.running(lead.submit(FOREVER))["id"]
    session = lead.submit(f"echo $ALLOT_TOKEN >> {told}; sleep 3600", gpus=0, session=True, signed_in=True)
    service = lead.post("/services", {"job": {"command": FOREVER}})["id"]
    wait_for(lambda: told.read_text() and admin.get(f"/services/{service}")["running"])
    lead.running(session)

    changed = json.loads(admin.output("users", "set", lead.name, "--disable", "--stop", "--json"))
    assert [(each["id"], each["is_session"]) for each in changed["work"]["jobs"]] == [(job, False), (session, True)]
    assert admin.ended(job)["state"] == admin.get(f"/services/{service}")["state"] == "cancelled"
    assert admin.until(session, lambda each: each["state"] == "queued")["attempts"][0]["outcome"] == "parked"
    (entry,) = admin.get("/audit", subject=f"jobs/{job}", action="job.cancel")["items"]
    assert (entry["actor"], entry["details"]) == ("admin", {"force": True})

    admin.call("PATCH", f"/users/{lead.name}", {"disabled": False, "release": True})
    with_a_new_token(live, lead).post(f"/jobs/{session}/wake")
    old, new = wait_for(lambda: len(tokens := told.read_text().split()) == 2 and tokens)
    assert live.person(old).refused("GET", "/me")["status"] == 401
    assert live.person(new).get("/me")["name"] == lead.name
    admin.cancel_all()


def test_a_job_that_was_just_starting_is_given_no_secret(live, member):
    member.call("PUT", "/secrets/KEY", {"value": "private"})
    with contextlib.ExitStack() as stack:
        (agent := live.child("agent-main-1")).send_signal(signal.SIGSTOP)
        stack.callback(agent.send_signal, signal.SIGCONT)
        job = member.submit("echo ran", secrets=["KEY"], nodelist=["main-1"])
        member.until(job, lambda each: each["state"] == "starting")
        disable(live, member)
    assert "its owner was disabled while it started" in live.admin.ended(job)["message"]
    assert "ran" not in live.admin.logs(job)


def test_a_terminal_is_shown_what_runs_and_asked(live, member):
    job = member.running(member.submit(FOREVER, name="training"))["id"]
    with Terminal([*ALLOT, "users", "set", member.name, "--disable"], live.admin.env) as terminal:
        assert "training" in terminal.shows("Stop 1 job now")
        terminal.types("y")
        terminal.shows("Stopping 1 job.")
        assert terminal.exit_code() == 0
    assert live.admin.ended(job)["state"] == "cancelled"


@pytest.mark.slow
def test_the_console_shows_what_runs_and_disables_stops_and_enables(live, member):
    running = member.running(member.submit(FOREVER, name="<b>training</b>"))["id"]
    waiting, page = member.submit(["true"], after_end=[running]), f"/people/{member.name}"
    with visiting(live.url, live.admin.token) as admin:
        assert f"Running: 1 job. Job {running} <b>training</b>" in admin.reads(page)
        assert "Held: 2 jobs. Stopping 1 job." in admin.confirms(page, "disable", stop="on")
        assert live.admin.ended(running)["state"] == "cancelled"
        admin.does(page, "change", account="nobody")
        assert live.admin.get(f"/users/{member.name}")["disabled"]
        admin.does(page, "change", account=live.admin.get("/me")["account"])
        assert "is enabled. Released 1 job." in admin.does(page, "enable", release="on")
        assert "You cannot disable yourself" in admin.send("/people/admin", "disable").text
    assert live.admin.ended(waiting)["state"] == "succeeded"


def test_no_admin_disables_themselves_and_the_options_fit_the_state(live):
    other = live.new_user()
    path = f"/users/{other.name}"
    live.admin.call("PATCH", path, {"admin": True})
    assert "cannot disable yourself" in other.cli("users", "set", other.name, "--disable").stderr
    assert live.admin.refused("PATCH", path, {"stop": True})["field"] == "stop"
    assert live.admin.refused("PATCH", path, {"disabled": True, "release": True})["field"] == "release"
    assert other.get("/me")["disabled"] is False
    live.admin.call("PATCH", path, {"admin": False})


def test_an_upgrade_holds_the_jobs_of_those_who_were_disabled_before(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "old.db")) as connection:
        connection.executescript((REPOSITORY / "tests/store/stored/0007.sql").read_text())
        connection.executescript("UPDATE users SET disabled = 1 WHERE name = 'a-person'")
    with contextlib.closing(Database(f"sqlite:///{tmp_path}/old.db")) as database:
        migrate(database)
        with database.reading() as session:
            held = set(session.exec(select(JobRow.id).where(JobRow.held_by == HELD_BY_DISABLING)))
            told = {row.job_id for row in journal.unhandled(session, [journal.Topic.JOB])}
            assert held == told == set(session.scalars(live_ids("a-person"))) != set()

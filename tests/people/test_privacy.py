"""A sweep's parameters reach nobody but its owner and admins."""

import re
from types import SimpleNamespace

import pytest
from sqlmodel import select

from allot_api.console.site_map import PAGES
from allot_api.views.job_search import find_page
from allot_api.views.jobs import NewJob, view
from allot_core.lifecycle import attempts as lifecycle
from allot_core.model.endings import Ending, EndingKind
from allot_protocol.jobs.control import JobFilter
from allot_protocol.jobs.specs import JobSpec
from allot_store.repositories.job_names import PUBLIC_NAME
from allot_store.tables.api import GroupRow, JobRow, UserRow
from tests.api.test_every_route import all_routes
from tests.console.visitor import visiting
from tests.core.lab import Lab
from tests.harness import wait_for

HIDDEN = "s3cr3t"


@pytest.mark.slow
def test_no_route_or_page_shows_a_parameter_to_another(live, member):
    def sweep(*values, **job):
        group = member.post("/groups", {"job": job, "grid": {"key": [f"{HIDDEN}{each}" for each in values]}})["id"]
        return group, [job["id"] for job in reversed(member.get("/jobs", group=group)["items"])]

    unnamed, (failed,) = sweep("x", command=["/{key}"])
    member.ended(failed)
    named, members = sweep("a", "b", "c", command=["sleep", "3600"], name="try-{key}", gpus=8, min_runtime="1h")
    wait_for(lambda: member.get(f"/groups/{named}")["states"].get("running") == 2)
    manager = live.new_user(member.budget, role="manager")

    names = {job["id"]: job["name"] for job in manager.get("/jobs", owner=member.name)["items"]}
    assert names == {failed: f"{unnamed} #0"} | {job: f"try-{{key}} #{i}" for i, job in enumerate(members)}
    assert member.job(members[1])["name"] == live.admin.job(members[1])["name"] == f"try-{HIDDEN}b"
    assert "try-{key} #2" in manager.output("why", members[2]) + manager.output("jobs", "--group", named)

    def everywhere(paths):
        for job, group in ((failed, unnamed), *((each, named) for each in members)):
            given = {"job_id": job, "id": job, "group_id": group, "name": "main-1", "kind": "outputs"}
            yield from (re.sub(r"{(\w+).*?}", lambda at: given.get(at[1], "1"), path) for path in paths)  # noqa: B023

    routes = [route.removeprefix("GET ") for route in all_routes() if route.startswith("GET ")]
    for path in {*everywhere(routes), "/v1/usage?by=person&by=budget", "/v1/nodes/main-2/events"}:
        assert HIDDEN not in manager.http.get(live.url + path).text, path
    with visiting(live.url, manager.token) as console:
        for page in ("/", "/schedule"):
            wait_for(lambda: "try-{key} #0" in console.get(page), page)  # noqa: B023
        for path in {*everywhere(PAGES), f"/jobs?group={named}"}:
            assert HIDDEN not in console.http.get(path).text, path

    def counted(asker, name, **more):
        answer = asker.post("/jobs/cancel", {"name": name, "budget": member.budget, **more}, dry_run=True)
        return len(answer["ids"]) + answer["protected"]

    assert [counted(each, f"*{HIDDEN}*") for each in (member, live.admin, manager)] == [3, 3, 0]
    assert [counted(each, f"try-{HIDDEN}a", exact=True) for each in (member, manager)] == [1, 0]
    assert (counted(manager, "try-{key} #2", exact=True), counted(manager, "try-*")) == (1, 3)


@pytest.mark.parametrize(
    ("reader", "name", "found"),
    [
        *[(each, "tune lr=1", [1]) for each in ("ada", "admin")],
        ("bob", "tune lr=1", []),
        ("bob", "tune #1", [2]),
        ("bob", "g2 #0", [3]),
        ("bob", "chat", [4]),
        ("bob", "plain #1", [5]),
    ],
)
def test_a_job_is_found_only_by_the_name_that_the_reader_sees(database, reader, name, found):
    jobs = [("tune lr=1", 1, 0), ("tune lr=2", 1, 1), ("lr=1", 2, 0), ("chat", 3, 0), ("plain #1", None, None)]
    with database.writing() as session:
        session.add(UserRow(name="ada"))
        session.flush()
        for number, title in enumerate(["tune", None, "chat"], 1):
            session.add(GroupRow(id=number, owner="ada", name=title, limit=None, submitted_at=0))
        common = {"owner": "ada", "budget_id": None, "free": True, "spec": {}, "submitted_at": 0}
        session.add_all(JobRow(name=own, group_id=group, member=member, **common) for own, group, member in jobs)
    with database.reading() as session:
        rows, _ = find_page(session, UserRow(name=reader, admin=reader == "admin"), JobFilter(name=name), None)
        public = session.exec(select(JobRow.id, PUBLIC_NAME).order_by(JobRow.id)).all()
    assert [row.id for row in rows] == found
    assert [name for _, name in public] == ["tune #0", "tune #1", "g2 #0", "chat", "plain #1"]


def test_a_node_that_is_suspected_does_not_name_the_program_that_failed():
    site = Lab()
    for number in range(site.site.policy.suspect_failures):
        site.submit(str(number), owner=f"person{number}", hangs=(0,))
        attempt = site.jobs[str(number)].attempt
        ending = Ending(EndingKind.NOT_LAUNCHED, site.now, 126, f"the program './{HIDDEN}' cannot be run")
        lifecycle.replica_ended(site.site, attempt, attempt.replicas[0], ending, site.now)
    (fault,) = site.site.nodes["n1"].health.faults
    assert f"failed to launch, the last being job {number}" in str(fault)
    assert HIDDEN not in str(fault)


def test_an_earlier_attempt_does_not_name_its_program_either():
    spec = JobSpec(command=[HIDDEN], min_runtime="1h", grace="1s").model_dump(mode="json")
    why, row = f"It could not start: {HIDDEN} was not found.", NewJob(1, "ada", None, None, True, spec, 0)
    common = {"cluster": "main", "started_at": 0, "running_at": None, "protected_until": 0, "rate": 0, "stop": None}
    common |= {"ended_at": None, "outcome": None, "exit_code": None, "start_reason": ""}
    attempts = [
        SimpleNamespace(number=number, end_reason=reason, replicas=[{"node": "n", "gpus": [], "ending": end}], **common)
        for number, reason, end in ((1, why, {"kind": "not_launched"}), (2, "", None))
    ]
    status = SimpleNamespace(state="running", note=why, itinerary=None, exit_code=None, ended_at=None)
    own, others = (view(UserRow(name=name), row, None, attempts, status) for name in ("ada", "bob"))
    assert own.message == own.attempts[0].stop_reason == why
    assert HIDDEN not in others.model_dump_json()

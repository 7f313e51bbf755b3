"""A token does no more than its scope, by any detour."""

import contextlib
import re

import pytest

from allot_api.infra.scopes import PROGRESS, SLURM, check_scope
from allot_protocol.base.problems import ProblemError
from tests.api.test_every_route import all_routes
from tests.harness import FOREVER

REPORTS = {"PUT /v1/jobs/{job_id}/progress", "PUT /v1/jobs/{job_id}/steps"}
SLURMS_CHANGES = {
    *(f"POST /v1/jobs/{{job_id}}/{action}" for action in ("cancel", "hold", "release", "requeue", "signal")),
    *(f"POST /v1/groups/{{group_id}}/{action}" for action in ("cancel", "hold", "release")),
    *("POST /v1/slurm/jobs", "POST /v1/jobs/cancel", "PATCH /v1/jobs/{job_id}", "PATCH /v1/groups/{group_id}"),
    "PATCH /v1/slurm/jobs/{job_id}",
}
CHANGES = {
    "read": set(),
    "metrics": set(),
    "join": {"POST /v1/nodes/join"},
    PROGRESS: REPORTS,
    SLURM: SLURMS_CHANGES,
    "nodes": {
        *(f"POST /v1/nodes/{{name}}/{action}" for action in ("drain", "resume", "repair")),
        *("POST /v1/maintenance", "DELETE /v1/maintenance/{window_id}"),
        "DELETE /v1/maintenance/{window_id}/occurrences/{opens_at}",
    },
    "jobs": {
        *SLURMS_CHANGES,
        *REPORTS,
        *(f"POST /v1/jobs/{{job_id}}/{action}" for action in ("extend", "retry", "wake", "park")),
        *("POST /v1/jobs", "POST /v1/groups", "POST /v1/groups/{group_id}/retry", "PUT /v1/snapshots/{digest}"),
    },
}


def scoped(live, person, scope):
    return live.person(person.post(f"/users/{person.name}/tokens", {"scope": scope})["token"])


@pytest.mark.parametrize("scope", CHANGES)
@pytest.mark.slow
def test_no_route_joins_a_scope_unnoticed(scope):
    allowed = set()
    for route in (route for route in all_routes() if not route.startswith("GET ")):
        with contextlib.suppress(ProblemError):
            check_scope(scope, re.sub(r"{\w+}", "1", route))
            allowed.add(route)
    assert allowed == CHANGES[scope]


def test_the_scope_jobs_can_only_stop_a_signed_in_job(live, member):
    script = scoped(live, member, "jobs")
    sessions = {each: member.submit(FOREVER, gpus=0, session=True, signed_in=each) for each in (True, False)}
    for session in sessions.values():
        member.running(session)
        script.post(f"/jobs/{session}/park")
        member.waiting(session, "parked")
        script.post(f"/jobs/{session}/hold")
    path = f"/jobs/{sessions[True]}"
    for request in (
        *(("POST", f"{path}/{action}") for action in ("wake", "release", "retry")),
        ("POST", f"{path}/extend", {"duration": "1h"}),
        ("PATCH", path, {"priority": 1}),
    ):
        assert "is `signed_in`" in script.refused(*request)["detail"]
    assert script.refused("POST", "/jobs", {"command": ["true"], "signed_in": True}, dry_run=True)["status"] == 403

    for action in ("release", "wake"):
        script.post(f"/jobs/{sessions[False]}/{action}")
    member.running(sessions[False], attempt=2)
    assert len(member.job(sessions[True])["attempts"]) == 1
    script.post(f"{path}/cancel")
    assert member.ended(sessions[True])["state"] == "cancelled"


def test_the_scope_jobs_cannot_stop_a_service_by_its_jobs(live, lead):
    script, service = scoped(live, lead, "jobs"), lead.post("/services", {"job": {"command": FOREVER}})
    job = lead.get("/jobs", group=service["group"])["items"][0]["id"]
    for path in (f"/groups/{service['group']}/cancel", f"/jobs/{job}/cancel", f"/jobs/{job}/hold"):
        assert "is part of a service" in script.refused("POST", path)["detail"]
    assert script.post("/jobs/cancel", {"group": service["group"]})["ids"] == []


def test_the_audit_log_hides_from_a_scope_what_the_settings_do(live):
    admin, settings = live.admin, live.admin.get("/site")
    admin.call("PUT", "/site", settings | {"repair": {"burn_in": {"command": "true --password s3cr3t"}}})
    admin.call("PUT", "/site", settings)
    own, others = (str(each.get("/audit", action="site.change")) for each in (admin, scoped(live, admin, "read")))
    assert ("s3cr3t" in own, "s3cr3t" in others, "jobs_per_person" in others) == (True, False, True)

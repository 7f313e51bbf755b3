import httpx
import pytest
import redis

from allot_protocol.models.nodes import PROTOCOL_VERSION
from tests.harness import FOREVER, unique

HARDWARE = {
    "gpus": 0,
    "gpu_model": None,
    "protocol": PROTOCOL_VERSION,
    "virtual": True,
    "millicpus": 1000,
    "memory": 2**30,
    "address": "127.0.0.1",
}


@pytest.fixture
def openapi(live):
    return httpx.get(f"{live.url}/openapi.json", trust_env=False, timeout=60).json()


def test_the_openapi_examples_are_well_formed(live, openapi):
    examples = openapi["components"]["schemas"]["JobSpec"]["examples"]
    assert examples
    for example in examples:
        assert live.admin.post("/jobs", example | {"budget": "default"}, dry_run=True)["starts_now"]


def test_a_member_is_refused_anothers_job_and_budget(live, member):
    job = member.running(member.submit(FOREVER, env={"KEY": "private"}))["id"]
    other = live.new_user(own := live.new_budget())
    for method, action in [
        ("POST", "cancel"),
        ("POST", "hold"),
        ("POST", "release"),
        ("GET", "logs"),
        ("GET", "log-chunks"),
    ]:
        assert other.refused(method, f"/jobs/{job}/{action}")["status"] == 403
    assert other.refused("POST", "/jobs", {"command": ["true"], "budget": member.budget})["status"] == 403
    for path in (member.budget, own):
        edit = other.edit_of({"op": "set_share", "path": path, "share": 99})
        assert other.refused("POST", "/budgets/edits", edit)["status"] == 403
    seen = other.job(job)
    assert (seen["state"], seen["command"], seen["env"]) == ("running", None, None)
    assert "private" not in other.http.get("/jobs").text


def test_an_admin_breaks_a_protection_only_by_audited_force(live, member):
    job = member.running(member.submit(FOREVER))["id"]
    assert "--force" in live.admin.refused("POST", f"/jobs/{job}/cancel")["remedy"]
    live.admin.post(f"/jobs/{job}/cancel", {"force": True})
    assert member.ended(job)["state"] == "cancelled"
    entries = live.admin.get("/audit", subject=f"jobs/{job}")["items"]
    assert [(entry["actor"], entry["action"]) for entry in entries] == [
        ("admin", "job.cancel"),
        (member.name, "job.submit"),
    ]
    assert entries[0]["details"] == {"force": True}


def test_a_forced_drain_stops_a_protected_attempt(live, member):
    job = member.running(member.submit(FOREVER, resumable=False))
    node = job["attempts"][0]["placement"][0]["node"]
    live.admin.post(f"/nodes/{node}/drain", {"force": True})
    live.admin.post(f"/nodes/{node}/resume")
    ended = member.ended(job["id"])
    assert (ended["state"], ended["message"]) == ("preempted", f"admin emptied node {node} by force.")


def test_a_second_drain_adds_its_reason_to_the_first(live):
    admin, node = live.admin, live.admin.get("/nodes")["items"][0]["name"]
    try:
        for reason in ("new fans", "", "bad cable", "new fans"):
            shown = admin.post(f"/nodes/{node}/drain", {"reason": reason})["drain_reasons"]
        assert shown == ["new fans (admin); bad cable (admin)"]
        for digit in "123456789":
            admin.post(f"/nodes/{node}/drain", {"reason": digit * 500})
        assert "Leave this reason out" in str(admin.refused("POST", f"/nodes/{node}/drain", {"reason": "0" * 500}))
    finally:
        admin.post(f"/nodes/{node}/resume")
    assert admin.node_in(node, "ready")["drain_reasons"] == []


def test_tokens_are_stored_hashed_and_can_be_revoked(live, member):
    issued = member.post(f"/users/{member.name}/tokens", {"label": "laptop"})
    laptop = live.person(issued["token"])
    assert laptop.get("/me")["member_of"] == [member.budget]
    assert not any(issued["token"].encode() in path.read_bytes() for path in live.data.glob("allot.db*"))
    member.call("DELETE", f"/users/{member.name}/tokens/{issued['id']}")
    assert laptop.refused("GET", "/me")["status"] == 401
    live.admin.call("PATCH", f"/users/{member.name}", {"disabled": True})
    assert member.refused("GET", "/me")["status"] == 401
    actions = [entry["action"] for entry in live.admin.get("/audit", subject=f"users/{member.name}")["items"]]
    assert actions == ["user.change", "token.revoke", "token.issue", "token.issue", "user.add"]


def test_the_last_admin_stays(live):
    assert "last admin" in live.admin.refused("PATCH", "/users/admin", {"admin": False})["detail"]


def test_a_node_can_reach_only_its_own_streams_and_logs(live, member):
    job = member.ended(member.submit(["true"]))["id"]
    name = unique("node")
    node = live.person(live.admin.post("/nodes", {"name": name, "cluster": "empty"})["token"])
    try:
        assert (
            node.refused("GET", "/jobs")["status"] == member.refused("POST", "/agent/join", HARDWARE)["status"] == 401
        )
        upload = node.http.put(f"/agent/logs/{job}/1/0?offset=0", content=b"forged")
        assert upload.status_code == 403
        with redis.Redis.from_url(node.post("/agent/join", HARDWARE)["redis_url"]) as own:
            own.xread({f"allot:orders:{name}": "0"})
            own.xadd(f"allot:reports:{name}", {"json": "not a report"})
            for overreach in (
                lambda: own.xread({"allot:orders:main-1": "0"}),
                lambda: own.xadd("allot:reports:main-1", {"json": ""}),
                lambda: own.xadd(f"allot:orders:{name}", {"json": ""}),
                own.keys,
            ):
                with pytest.raises(redis.exceptions.NoPermissionError):
                    overreach()
    finally:
        live.admin.call("DELETE", f"/nodes/{name}")
    assert member.ended(member.submit(["true"]))["state"] == "succeeded"


def test_only_an_admin_releases_an_admins_hold(live, member):
    job = member.submit(["true"], clusters=["planned"])
    live.admin.post(f"/jobs/{job}/hold")
    assert "held by admin" in member.refused("POST", f"/jobs/{job}/release")["detail"]


def test_a_failure_to_start_does_not_show_the_command_to_others(live, member):
    job = member.ended(member.submit(["/private/program"]))
    assert "private" in job["message"]
    assert "private" not in str(live.new_user().job(job["id"]))


def test_a_second_agent_with_a_nodes_token_is_turned_away(live):
    token = live.child("agent-main-1").environ()["ALLOT_NODE_TOKEN"]
    problem = live.person(token).refused("POST", "/agent/join", HARDWARE | {"agent_id": "another"})
    assert problem["detail"].startswith("Another agent already serves main-1.")


def test_the_reference_describes_every_route_parameter_and_field(live):
    openapi = live.admin.http.get(f"{live.url}/openapi.json").json()
    schemas = openapi["components"]["schemas"]
    routes = {route["operationId"]: route for path in openapi["paths"].values() for route in path.values()}
    queries = {
        f"{name}?{each['name']}": each
        for name, route in routes.items()
        for each in route.get("parameters", ())
        if each["in"] != "path"
    }
    fields = {
        # A field that says the same as its type's docstring is left with only that.
        f"{name}.{key}": schemas.get(field.get("$ref", "").rpartition("/")[2], {}) | field
        for name, schema in schemas.items()
        for key, field in schema.get("properties", {}).items()
        if name != "PolicySettings"  # Its fields are made from the core's `Policy`, which describes them.
    }
    assert [name for name, each in (routes | queries | fields).items() if not each.get("description")] == []

"""Every route, taken from the application itself, against every kind of caller and against generated input."""

import hashlib
import re
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from fastapi.routing import iter_route_contexts

from allot_api.app import create_app
from allot_api.console.site_map import PAGES
from allot_api.context import Context, Setup
from allot_protocol.models.nodes import PROTOCOL_VERSION
from allot_store.blobs.stores import FolderStore
from tests.harness import ACCOUNT, unique, wait_for

PEOPLE = {"owner", "stranger", "manager", "admin"}
ANYONE, OWNER, MANAGER, ADMIN = (
    PEOPLE | {"nobody", "forger", "revoked", "node", "other node"},
    {"owner", "admin"},
    {"manager", "admin"},
    {"admin"},
)
HARDWARE = {
    "gpus": 0,
    "gpu_model": None,
    "protocol": PROTOCOL_VERSION,
    "virtual": True,
    "millicpus": 1000,
    "memory": 2**30,
    "address": "host",
}
PROGRESS = dict.fromkeys(("total", "succeeded", "failed", "rate", "seconds", "seconds_left", "cores"), 1) | {
    "busy_cores": [1]
}

WHO_MAY = {
    "GET /healthz": ANYONE,
    "GET /authority.pem": ANYONE,
    "GET /docs": ANYONE,
    "GET /openapi.json": ANYONE,
    "POST /v1/jobs": {"owner", "manager", "admin"},
    "POST /v1/slurm/jobs": {"owner", "manager", "admin"},
    "PATCH /v1/slurm/jobs/{job_id}": OWNER,
    "GET /v1/slurm/names": PEOPLE,
    "GET /v1/slurm/jobs": PEOPLE,
    "GET /v1/slurm/nodes": PEOPLE,
    "GET /v1/slurm/associations": PEOPLE,
    "GET /v1/jobs/{job_id}/script": OWNER,
    "GET /v1/jobs": PEOPLE,
    "GET /v1/jobs/{job_id}": PEOPLE,
    "POST /v1/jobs/cancel": PEOPLE,
    "POST /v1/jobs/{job_id}/cancel": OWNER | MANAGER,
    "POST /v1/jobs/{job_id}/extend": OWNER,
    "GET /v1/jobs/{job_id}/idle-clusters": PEOPLE,
    "POST /v1/jobs/{job_id}/retry": OWNER,
    "POST /v1/jobs/{job_id}/requeue": OWNER,
    "POST /v1/jobs/{job_id}/signal": OWNER,
    "PATCH /v1/groups/{group_id}": OWNER,
    "POST /v1/jobs/{job_id}/hold": OWNER,
    "POST /v1/jobs/{job_id}/release": OWNER,
    "GET /v1/jobs/{job_id}/logs": OWNER,
    "GET /v1/jobs/{job_id}/log-chunks": OWNER,
    "PATCH /v1/jobs/{job_id}": OWNER,
    "POST /v1/jobs/{job_id}/wake": OWNER,
    "POST /v1/jobs/{job_id}/park": OWNER,
    "GET /v1/jobs/{job_id}/gpu-use": PEOPLE,
    "GET /v1/jobs/{job_id}/progress": PEOPLE,
    "PUT /v1/jobs/{job_id}/progress": OWNER,
    "PUT /v1/jobs/{job_id}/steps": OWNER,
    "GET /v1/steps": PEOPLE,
    "GET /v1/jobs/{job_id}/forecast": PEOPLE,
    "GET /v1/jobs/{job_id}/notifications": OWNER,
    "GET /v1/jobs/{job_id}/files/{kind}": OWNER,
    "GET /v1/jobs/{job_id}/files/{kind}/{attempt}/{replica}": OWNER,
    "WEBSOCKET /v1/jobs/{job_id}/tunnel": {"owner"},
    "POST /v1/groups": {"owner", "manager", "admin"},
    "GET /v1/groups": PEOPLE,
    "GET /v1/groups/{group_id}": PEOPLE,
    "POST /v1/groups/{group_id}/cancel": OWNER | MANAGER,
    "POST /v1/groups/{group_id}/retry": OWNER,
    "POST /v1/groups/{group_id}/hold": OWNER,
    "POST /v1/groups/{group_id}/release": OWNER,
    "GET /v1/snapshots/{digest}": PEOPLE,
    "PUT /v1/snapshots/{digest}": PEOPLE,
    "GET /v1/secrets": PEOPLE,
    "PUT /v1/secrets/{name}": PEOPLE,
    "DELETE /v1/secrets/{name}": PEOPLE,
    "GET /v1/budgets": PEOPLE,
    "POST /v1/budgets/edits": MANAGER,
    "GET /v1/budgets/edits": PEOPLE,
    "GET /v1/budgets/tree": PEOPLE,
    "PUT /v1/budgets/tree": MANAGER,
    "POST /v1/budgets/edits/{version}/revert": MANAGER,
    "GET /v1/budgets/previews/{preview_id}": MANAGER,
    "GET /v1/budgets/dated-edits": PEOPLE,
    "PATCH /v1/budgets/dated-edits/{edit_id}": MANAGER,
    "POST /v1/budgets/dated-edits/{edit_id}/cancel": MANAGER,
    "GET /v1/budgets/requests": PEOPLE,
    "POST /v1/budgets/requests": {"owner", "manager", "admin"},
    "GET /v1/budgets/requests/{request_id}": PEOPLE,
    "POST /v1/budgets/requests/{request_id}/approve": MANAGER,
    "POST /v1/budgets/requests/{request_id}/decline": {"owner", "manager", "admin"},
    "POST /v1/bookings": MANAGER,
    "GET /v1/bookings": PEOPLE,
    "GET /v1/bookings/{booking_id}": PEOPLE,
    "POST /v1/bookings/{booking_id}/cancel": MANAGER,
    "POST /v1/services": MANAGER,
    "GET /v1/services": PEOPLE,
    "GET /v1/services/{service_id}": PEOPLE,
    "POST /v1/services/{service_id}/stop": MANAGER,
    "GET /v1/usage": PEOPLE,
    "POST /v1/usage/reports": PEOPLE,
    "GET /v1/usage/reports/{report_id}": OWNER,
    "GET /v1/usage/reports/{report_id}/{form}": OWNER,
    "GET /v1/clusters": PEOPLE,
    "GET /v1/nodes": PEOPLE,
    "POST /v1/nodes": ADMIN,
    "GET /v1/nodes/{name}": PEOPLE,
    "POST /v1/nodes/{name}/token": ADMIN,
    "POST /v1/nodes/{name}/drain": ADMIN,
    "POST /v1/nodes/{name}/resume": ADMIN,
    "DELETE /v1/nodes/{name}": ADMIN,
    "POST /v1/nodes/join": ADMIN,
    "GET /v1/nodes/{name}/events": PEOPLE,
    "POST /v1/nodes/{name}/rotate": ADMIN,
    "POST /v1/nodes/{name}/repair": ADMIN,
    "POST /v1/nodes/{name}/inject": ADMIN,
    "GET /v1/maintenance": PEOPLE,
    "POST /v1/maintenance": ADMIN,
    "DELETE /v1/maintenance/{window_id}": ADMIN,
    "GET /v1/maintenance/{window_id}/occurrences": PEOPLE,
    "DELETE /v1/maintenance/{window_id}/occurrences/{opens_at}": ADMIN,
    "GET /v1/rollouts": ADMIN,
    "POST /v1/rollouts": ADMIN,
    "GET /v1/rollouts/{rollout_id}": ADMIN,
    "POST /v1/rollouts/{rollout_id}/cancel": ADMIN,
    "GET /v1/site/doctor": ADMIN,
    "POST /v1/site/prune": ADMIN,
    "GET /metrics": PEOPLE,
    "POST /v1/sign-in/device": ANYONE,
    "POST /v1/sign-in/device/token": ANYONE,
    "POST /v1/agent/token": {"node", "other node"},
    "GET /v1/agent/examination": {"node", "other node"},
    "PUT /v1/agent/examination/{examination}": {"node", "other node"},
    "POST /v1/agent/expired": {"node", "other node"},
    "GET /v1/me": PEOPLE,
    "GET /v1/users": PEOPLE,
    "POST /v1/users": ADMIN,
    "POST /v1/users/batch": ADMIN,
    "GET /v1/users/{name}": PEOPLE,
    "PATCH /v1/users/{name}": ADMIN,
    "POST /v1/users/{name}/sign-in-links": OWNER,
    "GET /v1/users/{name}/tokens": OWNER,
    "POST /v1/users/{name}/tokens": OWNER,
    "DELETE /v1/users/{name}/tokens/{token_id}": OWNER,
    "GET /v1/audit": ADMIN,
    "GET /v1/site": PEOPLE,
    "PUT /v1/site": ADMIN,
    "POST /v1/agent/join": {"other node"},
    "PUT /v1/agent/logs/{job_id}/{attempt}/{replica}": {"node"},
    "POST /v1/agent/samples": {"node", "other node"},
    "WEBSOCKET /v1/agent/tunnels/{tunnel}": set(),
    **{
        request.replace(" ", " /v1/agent/replicas/{job_id}/{attempt}/{replica}"): {"node"}
        for request in (
            *(
                "GET /variables",
                "GET /snapshot",
                "GET /inheritance",
                "GET /inheritance/{kind}/{of_attempt}/{of_replica}",
            ),
            *("GET /handover", "PUT /handover/{kind}", "POST /handover", "POST /outputs"),
            *("PUT /notices", "GET /copies", "PUT /copies/{copy_number}"),
        )
    },
}
SIGNING_IN = ("/sign-in", "/sign-in/provider", "/sign-in/callback")
PAST_THE_DOOR = (
    "no authority of its own",
    "has ended",
    "does not wait",
    "is no session",
    "has no batch script",
    "did not come by Slurm",
    "is not running",
    "has handed over",
    "no sign-in provider",
    "has not joined",
    "has no virtual GPUs",
    "There is no rollout",
    "There is no window",
    "replaced meanwhile",
    "already retried",
    "it would have",
)
"""Refusals that only someone with the right gets to hear."""
UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "A" * 22 + "==",
}


def all_routes():
    """But for the console's, which tests/console/framework/test_access.py takes from the same place."""
    app = create_app(Context(None, None, Setup("redis://", "", FolderStore(Path()), None)))
    others = {*PAGES, *SIGNING_IN, "/static", "/docs/assets", "/guide/{path:path}"}
    routes = (route for route in iter_route_contexts(app.routes) if route.path not in others)
    return [f"{method} {route.path}" for route in routes for method in (route.methods or {"WEBSOCKET"}) - {"HEAD"}]


@pytest.fixture(scope="module")
def cast(shared_site):
    """The callers' tokens, and one of each thing that a route can name. All of them are the owner's."""
    site, admin = shared_site, shared_site.admin
    team = site.new_budget("leaf", "other")
    owner, stranger, revoked = site.new_user(f"{team}/leaf"), site.new_user(site.new_budget()), site.new_user(team)
    job = owner.ended(owner.submit("echo hello | tee output"))
    wait_for(lambda: owner.get(f"/jobs/{job['id']}/files/outputs")["complete"])
    owner.call("PUT", f"/jobs/{job['id']}/progress", PROGRESS)
    group = owner.post("/groups", {"job": {"command": ["true"]}, "grid": {"n": [1]}})["id"]
    revoked.ended(revoked.submit(["true"], budget=f"{team}/leaf"))
    admin.call("PATCH", f"/users/{revoked.name}", {"disabled": True})
    ran_on = job["attempts"][0]["placement"][0]["node"]
    other_node = admin.post("/nodes", {"name": unique("node"), "cluster": "empty"})
    report = owner.post("/usage/reports", {})["id"]
    wait_for(lambda: owner.get(f"/usage/reports/{report}")["state"] == "ready")
    people = {"owner": owner, "stranger": stranger, "manager": site.new_user(team, role="manager"), "admin": admin}
    tokens = {role: person.token for role, person in people.items()} | {
        "nobody": None,
        "forger": "allot_made-up",
        "revoked": revoked.token,
        "node": site.child(f"agent-{ran_on}").environ()["ALLOT_NODE_TOKEN"],
        "other node": other_node["token"],
    }
    spare = owner.post(f"/users/{owner.name}/tokens")["id"]
    names = {"job_id": job["id"], "report_id": report, "form": "csv", "token_id": spare, "attempt": 1, "replica": 0}
    names |= {"group_id": group, "kind": "outputs", "of_attempt": 1, "of_replica": 0, "tunnel": 1, "copy_number": 1}
    names |= {"window_id": 0, "rollout_id": 0, "examination": "0" * 16, "node_token": other_node["token"]}
    names["opens_at"] = "2999-01-01T00:00:00Z"
    names["digest"] = hashlib.sha256().hexdigest()
    for person in people.values():
        person.call("PUT", f"/secrets/{owner.name}", {"value": "kept"})
    leaf, manager = f"{team}/leaf", people["manager"]
    names["version"] = admin.edit({"op": "set_cap", "path": leaf, "cap": 99})["version"]
    change = {"op": "set_share", "path": leaf, "share": 5}
    names["preview_id"] = manager.post("/budgets/edits", manager.edit_of(change), preview=True)["preview"]
    # They end at once, since no other test's new budget could take a share beside them.
    raised = admin.edit({"op": "set_share", "path": team, "share": 10**9})["version"]
    names["booking_id"] = manager.post("/bookings", {"budget": leaf, "gpus": 1, "until": "2999-01-01T00:00:00Z"})["id"]
    names["service_id"] = manager.post("/services", {"job": {"command": ["true"], "budget": leaf}})["id"]
    manager.post(f"/bookings/{names['booking_id']}/cancel")
    manager.post(f"/services/{names['service_id']}/stop")
    admin.post(f"/budgets/edits/{raised}/revert")
    yield tokens, names | {"name": owner.name, "team": team}
    for node in admin.get("/nodes", cluster="empty")["items"]:
        admin.call("DELETE", f"/nodes/{node['name']}")
    for request in admin.get("/budgets/requests", open=True)["items"]:
        admin.post(f"/budgets/requests/{request['id']}/decline")


def request_for(route, admin, owner, names):
    """A valid one, which would change something for the worse."""
    if "/nodes/{name}" in route or route == "POST /v1/rollouts":
        names = names | {"name": admin.post("/nodes", {"name": unique("node"), "cluster": "empty"})["name"]}
    leaf, tree = f"{names['team']}/leaf", admin.get("/budgets/tree")
    next(budget for budget in tree["budgets"] if budget["name"] == names["team"])["children"][0]["share"] = 7
    # Three quarters of the team's GPUs.
    request = {"budget": leaf, "gpus": admin.budgets()[leaf]["gpus"] * 1.5, "reason": "more"}
    if "{edit_id}" in route:
        dated = admin.edit({"op": "set_share", "path": leaf, "share": 5}, since="2999-01-01T00:00:00Z")["dated"]
        names = names | {"edit_id": dated["id"]}
    if "{request_id}" in route:
        names = names | {"request_id": owner.post("/budgets/requests", request)["id"]}
    dry = {"params": {"dry_run": True}}
    method, path = route.format(**names).split()
    options = {
        "POST /v1/jobs": {"json": {"command": ["true"], "budget": leaf}},
        "POST /v1/slurm/jobs": {
            "json": {"job": {"command": ["true"], "budget": leaf, "held": True, "slurm": {"kind": "srun"}}}
        },
        "PATCH /v1/slurm/jobs/{job_id}": {"json": {"slurm": {"comment": "mine"}}},
        "POST /v1/jobs/cancel": {"json": {"budget": leaf}},
        "POST /v1/jobs/{job_id}/extend": {"json": {"duration": "1h"}},
        "POST /v1/jobs/{job_id}/signal": {"json": {"signal": "USR1"}},
        "PATCH /v1/groups/{group_id}": {"json": {"limit": 1}},
        "PATCH /v1/jobs/{job_id}": {"json": {"priority": 1}},
        "POST /v1/groups": {"json": {"job": {"command": ["true"], "budget": leaf}, "grid": {"n": [1]}}},
        "PUT /v1/jobs/{job_id}/progress": {"json": PROGRESS},
        "PUT /v1/jobs/{job_id}/steps": {"json": {"steps": []}},
        "PUT /v1/secrets/{name}": {"json": {"value": "kept"}},
        "POST /v1/agent/samples": {"json": {"items": []}},
        "POST /v1/agent/replicas/{job_id}/{attempt}/{replica}/handover": {"json": {}},
        "PUT /v1/agent/replicas/{job_id}/{attempt}/{replica}/notices": {"json": {"items": []}},
        "PUT /v1/agent/replicas/{job_id}/{attempt}/{replica}/copies/{copy_number}": {"json": {"digests": {}}},
        "POST /v1/budgets/edits": {"json": admin.edit_of({"op": "set_share", "path": leaf, "share": 7}), **dry},
        "PUT /v1/budgets/tree": {"json": tree, **dry},
        "POST /v1/budgets/edits/{version}/revert": dry,
        "PATCH /v1/budgets/dated-edits/{edit_id}": {"json": {"until": None}},
        "POST /v1/budgets/requests": {"json": request},
        "POST /v1/budgets/requests/{request_id}/approve": dry,
        "POST /v1/bookings": {"json": {"budget": leaf, "gpus": 99, "until": "2999-01-01T00:00:00Z"}},
        "POST /v1/services": {"json": {"job": {"command": ["true"], "budget": leaf}, "replicas": 15}},
        "POST /v1/services/{service_id}/stop": {"json": {"force": True}},
        "POST /v1/usage/reports": {"json": {}},
        "POST /v1/nodes": {"json": {"name": unique("node"), "cluster": "empty"}},
        "POST /v1/nodes/join": {"json": {"name": unique("node"), "cluster": "empty"}},
        "POST /v1/nodes/{name}/inject": {"json": {"fault": "ecc"}},
        "POST /v1/maintenance": {"json": {"cluster": "empty", "at": "2999-01-01T00:00:00Z", "length": "1h"}},
        "POST /v1/rollouts": {"json": {"nodes": [names["name"]], "command": ["true"]}},
        "POST /v1/sign-in/device/token": {"json": {"device_code": "code"}},
        "POST /v1/agent/token": {"json": {"token": names["node_token"]}},
        "PUT /v1/agent/examination/{examination}": {
            "json": {"clock": 0, "account": None, "missing_accounts": [], "driver": None}
        },
        "POST /v1/agent/expired": {"json": {"ids": [1]}},
        "POST /v1/users": {"json": {"name": unique("person")}},
        "POST /v1/users/batch": {"json": {"people": [{"name": unique("person")}]}},
        "PATCH /v1/users/{name}": {"json": {"account": ACCOUNT}},
        "PUT /v1/site": {"json": admin.get("/site")},
        "POST /v1/agent/join": {"json": HARDWARE | {"agent_id": "another"}},
        "PUT /v1/agent/logs/{job_id}/{attempt}/{replica}": {"content": b"h", "params": {"offset": 0}},
    }
    return method, path, options.get(route, {})


@pytest.mark.parametrize("route", all_routes())
def test_a_route_lets_in_only_those_it_should(live, cast, route):
    assert route in WHO_MAY, "say above who may use the new route"
    tokens, names = cast
    owner = live.person(tokens["owner"])
    method, path, options = request_for(route, live.admin, owner, names)
    let_in = set()
    with httpx.Client(base_url=live.url, trust_env=False, verify=False, timeout=60) as http:
        for role, token in tokens.items():
            if route.endswith("/decline"):
                method, path, options = request_for(route, live.admin, owner, names)
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            if method == "WEBSOCKET":
                answer = http.get(path, headers=headers | UPGRADE)
            else:
                answer = http.request(method, path, headers=headers, **options)
            assert answer.status_code not in (400, 422, 500), answer.text
            if not answer.is_client_error or any(words in answer.text for words in PAST_THE_DOOR):
                let_in.add(role)
            elif role not in PEOPLE and "/agent/" not in route:
                assert answer.status_code == 401, role
    for node in live.admin.get("/nodes", cluster="empty")["items"]:
        if node["name"] in (path + str(options)).replace("/", "'").split("'"):
            live.admin.call("DELETE", f"/nodes/{node['name']}")
    assert let_in == WHO_MAY[route]


@pytest.mark.slow
def test_generated_requests_cause_no_server_error(start_site, new_postgresql_database, tmp_path):
    """On PostgreSQL, which refuses more than SQLite, and with no agent, so that no generated command is ever run."""
    env = {"ALLOT_DATABASE_URL": new_postgresql_database()}
    site = start_site({"clusters": [{"name": "main", "nodes": 2}]}, virtual=None, env=env)
    site.admin.submit(["true"], gpus=0)
    node = site.admin.post("/nodes", {"name": "n1"})["token"]
    # Left out: what would lock the caller out, and what waits on purpose.
    as_admin = ["--exclude-path-regex", "/agent/|/logs|/log-chunks", "--exclude-operation-id", "change_user"]
    as_node = ["--include-path-regex", "/agent/", "--exclude-operation-id", "replace_own_token"]
    for token, choice in ((node, as_node), (site.admin.token, as_admin)):
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{site.url}/openapi.json", *choice]
        command += ["--header", f"Authorization: Bearer {token}", "--checks", "not_a_server_error", "--seed", "1"]
        command += ["--phases", "examples,fuzzing", "--max-examples", "20", "--generation-database", "none"]
        result = subprocess.run(command, cwd=tmp_path, env=site.env | {"NO_PROXY": "*"}, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        assert int(re.search(r"(\d+) generated", result.stdout)[1]) >= 20

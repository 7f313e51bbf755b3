import contextlib
import json
import re

import pytest

from allot_budget.approvals import time_requests
from allot_budget.approvals.proposals import Mode, propose
from allot_budget.previews import tasks
from allot_core.base.policy import DAY, HOUR
from allot_launcher.demo.history import simulate_history
from allot_protocol.base import units
from allot_protocol.models.budget_edits import EditTerms, SetShare
from allot_protocol.settings.site import SiteFile
from allot_sim.scenario.model import JobRequest, SimulatedJob
from allot_store.budget_edits.changes import after_changes
from allot_store.db.database import Database
from allot_store.repositories.nodes import enrol_node
from allot_store.seed import seed
from allot_store.tables.api import UserRow
from tests.console.visitor import visiting
from tests.harness import wait_for


def test_a_preview_of_a_busy_week_shows_the_new_split_and_whom_it_stops(database):
    """Two teams each want the whole node all week, and have had half."""
    now, teams = units.now(), [{"name": name, "members": [name]} for name in "ab"]
    jobs = [SimulatedJob(JobRequest("", 0, team, team, 1, 1, 2 * HOUR, True, 0), "long", 30 * DAY) for team in "ab" * 8]
    with database.writing() as session:
        seed(session, SiteFile(budgets=teams), None)
        enrol_node(session, "n1", "main", "token", "admin")
        simulate_history(session, jobs, now - 7 * DAY, now, ends_idle=False)

    def ask_for(share):
        change = SetShare(op="set_share", path="a", share=share)
        with database.writing() as session:
            admin = session.get_one(UserRow, "admin")
            return propose(
                session, admin, EditTerms(), lambda old: after_changes(old, [change]), Mode.PREVIEW, now
            ).preview

    replaced, wanted = ask_for(2), ask_for(3)
    for preview in (replaced, wanted, wanted):
        tasks.build(database, preview)
    with database.reading() as session:
        replaced, wanted = (tasks.find(session, UserRow(name="admin"), each) for each in (replaced, wanted))
    assert (replaced.state, wanted.state, wanted.progress, wanted.effects.jobs) == ("failed", "ready", 1, 16)
    hours = {leaf.path: (leaf.without_edit.gpu_hours, leaf.with_edit.gpu_hours) for leaf in wanted.effects.leaves}
    assert hours == {"a": pytest.approx((4 * 168, 6 * 168), rel=0.03), "b": pytest.approx((4 * 168, 2 * 168), rel=0.06)}
    assert list(hours) == ["a", "b"]
    assert {stop.budget for stop in wanted.effects.stops} == {"b"}
    assert "Unfinished jobs (16)" in wanted.effects.assumptions[0]


@pytest.mark.slow
def test_a_file_is_previewed_and_not_applied(live, member, tmp_path):
    member.ended(member.submit("sleep 0.1"))
    tree = live.admin.get("/budgets/tree")
    next(budget for budget in tree["budgets"] if budget["name"] == member.budget)["cap"] = 0
    (tmp_path / "tree.yaml").write_text(json.dumps(tree))
    said = live.admin.output("budgets", "apply", tmp_path / "tree.yaml", "--preview")
    assert f"~ {member.budget}: cap none -> 0" in said
    assert "Nothing was changed: this was a preview." in said
    assert next(line for line in said.splitlines() if line.startswith(f"{member.budget} ")).split()[3:5] == [
        "0",
        "GPU-s",
    ]
    assert live.admin.get("/budgets/tree")["version"] == tree["version"]


@pytest.mark.slow
def test_a_request_is_granted_for_a_time_and_the_service_takes_it_back(live):
    team = live.new_budget("a", "b", share=1000)
    member, manager, leaf = live.new_user(f"{team}/a"), live.new_user(team, role="manager"), f"{team}/a"
    gpus = live.admin.budgets()[team]["gpus"]
    for wanted, words in ((gpus / 4, "already has"), (gpus + 1, f"ask for {team} itself")):
        assert (
            words
            in member.refused("POST", "/budgets/requests", {"budget": leaf, "gpus": wanted, "reason": "x"})["detail"]
        )

    asked = member.output("budgets", "ask", leaf, "--gpus", gpus * 0.75, "-m", "deadline", "--until", "1h")
    assert f"waits for {manager.name} or an admin" in asked
    assert "deadline" in manager.output("budgets", "requests")
    assert "is active" in manager.output("budgets", "approve", number := asked.split()[1])
    assert live.admin.budgets()[leaf]["gpus"] == pytest.approx(gpus * 0.75, abs=0.02)
    assert f"was approved by {manager.name}" in manager.cli("budgets", "decline", number).stderr
    dated = manager.output("budgets", "dated", "--limit", 1).split()[2]
    assert "until 2999-01-01" in manager.output("budgets", "prolong", dated, "2999-01-01")
    assert "is cancelled" in manager.output("budgets", "cancel", dated)
    assert live.admin.budgets()[leaf]["share"] == 1

    manager.output("budgets", "set", leaf, "--share", 5, "--since", "2s")
    wait_for(lambda: live.admin.budgets()[leaf]["share"] == 5)
    assert "share 5 -> 1" in manager.output("budgets", "revert", live.admin.get("/budgets/tree")["version"])
    live.admin.edit({"op": "archive", "path": team})


def test_a_request_minds_caps_and_expires(live):
    admin, team = live.admin, live.new_budget("a", "b", share=1000, cap=6)
    admin.edit({"op": "set_cap", "path": f"{team}/a", "cap": 1})
    wanted = {"budget": f"{team}/a", "gpus": 3, "reason": "x"}
    assert f"{team} is capped at 6" in admin.refused("POST", "/budgets/requests", wanted | {"gpus": 7})["detail"]
    granted = admin.post(f"/budgets/requests/{admin.post('/budgets/requests', wanted)['id']}/approve", dry_run=True)
    assert granted["differences"] == [f"~ {team}/a: cap 1 -> 3"]
    brief = admin.post("/budgets/requests", wanted | {"until": units.to_datetime(units.now() + HOUR).isoformat()})
    with contextlib.closing(Database(f"sqlite:///{live.data}/allot.db")) as database:
        time_requests.expire(database, units.now() + HOUR)
    assert "has expired" in admin.refused("POST", f"/budgets/requests/{brief['id']}/approve")["detail"]
    admin.post(f"/budgets/requests/{int(brief['id']) - 1}/decline")
    admin.edit({"op": "archive", "path": team})


@pytest.mark.slow
def test_the_cli_the_api_and_the_console_name_a_cut_before_it_is_made(live):
    team = live.new_budget("a", "b", share=1000)
    manager, gpus = live.new_user(team, role="manager"), live.admin.budgets()[team]["gpus"]

    def ask(leaf, part, **until):
        wanted = {"budget": f"{team}/{leaf}", "gpus": round(gpus * part), "reason": "x", **until}
        return manager.post("/budgets/requests", wanted)["id"]

    def state(request):
        return manager.get(f"/budgets/requests/{request}")["state"]

    dated = manager.post(f"/budgets/requests/{(first := ask('a', 0.75, until='2998-01-01T00:00:00Z'))}/approve")[
        "dated"
    ]
    second, cut = ask("b", 0.625), f"though request {first} grants it {round(gpus * 0.75)}"
    assert cut in manager.refused("POST", f"/budgets/requests/{second}/approve")["detail"]
    unanswered = manager.cli("budgets", "approve", second)
    assert (cut in unanswered.stdout, "add --yes" in unanswered.stderr, state(second)) == (True, True, "open")
    assert "The tree is now at version" in manager.output("budgets", "approve", second, stdin="y\n")
    assert "It has only" in manager.output("budgets", "requests", "--all", "--limit", 2, env={"COLUMNS": "300"})

    with visiting(live.url, manager.token) as console:
        page = f"/requests/{(third := ask('a', 0.5, until='2997-01-01T00:00:00Z'))}"
        assert f"the {round(gpus * 0.625)} GPUs of request {second}" in console.reads(page)
        assert (console.send(page, "approve").is_client_error, state(third)) == (True, "open")
        console.does(page, "approve", accepted_at=re.search(r'"accepted_at" value="(\d+)"', console.get(page))[1])
        for number in (int(dated["id"]), int(dated["id"]) + 1):
            manager.post(f"/budgets/dated-edits/{number}/cancel")
        assert f"It has ended. {manager.name} cancelled it." in console.reads(page)
    assert [state(each) for each in (first, second, third)] == ["ended", "approved", "ended"]
    assert live.admin.budgets()[f"{team}/b"]["gpus"] == round(gpus * 0.625)

    booking = manager.post("/bookings", {"budget": f"{team}/b", "gpus": 1, "until": "2996-01-01T00:00:00Z"})
    wait_for(lambda: "(booked, unused)" in manager.output("usage", "--by", "person", "--budget", team))
    with visiting(live.url, manager.token) as console:
        wait_for(lambda: "booked, unused" in console.reads(f"/usage?by=person&budget={team}"))
    manager.post(f"/bookings/{booking['id']}/cancel")
    live.admin.edit({"op": "archive", "path": team})

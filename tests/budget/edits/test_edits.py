import csv
import io
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import FOREVER, wait_for


def refusal(person, *changes, **rest):
    return person.refused("POST", "/budgets/edits", person.edit_of(*changes, **rest))


def test_a_budget_keeps_its_id_and_history_through_every_edit(live):
    admin, team, other = live.admin, live.new_budget("one", "two"), live.new_budget("three")
    person = live.new_user(f"{team}/one")
    job = person.ended(person.submit("sleep 0.1"))["id"]
    before = admin.budgets()[f"{team}/one"]
    result = admin.edit(
        {"op": "rename", "path": f"{team}/one", "name": "uno"},
        {"op": "move", "path": f"{team}/uno", "parent": other},
        {"op": "set_share", "path": f"{other}/uno", "share": 2.5},
        {"op": "set_share", "path": f"{other}/uno", "share": 7, "cluster": "planned"},
        {"op": "set_cap", "path": f"{other}/uno", "cap": 4},
        {"op": "archive", "path": team},
        note="reorganised",
    )
    assert sorted(result["differences"]) == [
        f"- {team} (archived)",
        f"- {team}/two (archived)",
        *sorted(
            [
                f"~ {team}/one becomes {other}/uno",
                f"~ {other}/uno: cap none -> 4",
                f"~ {other}/uno: share 1 -> 2.5",
                f"~ {other}/uno: share in planned none -> 7",
            ]
        ),
    ]
    budgets = admin.budgets()
    after = budgets[f"{other}/uno"]
    assert team not in budgets
    assert (after["id"], after["share"], after["members"]) == (before["id"], 2.5, [person.name])
    assert budgets[other]["used_gpu_seconds"] == after["used_gpu_seconds"] == before["used_gpu_seconds"] > 0
    assert person.job(job)["budget"] == f"{other}/uno"
    assert admin.get("/budgets/edits", limit=1)["items"][0]["note"] == "reorganised"
    assert admin.get("/audit", action="budgets.edit", limit=1)["items"][0]["details"]["note"] == "reorganised"


def test_of_two_edits_against_one_version_one_is_refused(live):
    team = live.new_budget("one", "two")
    managers = [live.new_user(team, role="manager") for _ in range(2)]
    edits = [managers[0].edit_of({"op": "set_share", "path": f"{team}/one", "share": share}) for share in (5, 6)]
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda who, edit: who.http.post("/budgets/edits", json=edit), managers, edits))
    won, lost = sorted(answers, key=lambda answer: answer.status_code)
    assert (won.status_code, lost.status_code) == (200, 409)
    assert won.json()["differences"][0] in lost.json()["detail"]


def test_a_manager_edits_what_lies_below_their_budget_and_nothing_else(live):
    team, other = live.new_budget("one"), live.new_budget()
    manager, colleague = live.new_user(team, role="manager"), live.new_user()
    assert manager.get("/me")["role"] == "manager"
    manager.edit(
        {"op": "create", "path": f"{team}/two", "share": 3},
        {"op": "create", "path": f"{team}/two/deep"},
        {"op": "add_member", "path": team, "user": colleague.name},
        {"op": "add_member", "path": f"{team}/two", "user": colleague.name, "role": "manager"},
    )
    for overreach in (
        {"op": "set_share", "path": team, "share": 99},
        {"op": "set_cap", "path": team, "cap": 99},
        {"op": "rename", "path": team, "name": "grand"},
        {"op": "create", "path": "mine"},
        {"op": "create", "path": f"{other}/mine"},
        {"op": "move", "path": other, "parent": team},
        {"op": "move", "path": f"{team}/one", "parent": None},
        {"op": "archive", "path": other},
        {"op": "add_member", "path": other, "user": manager.name, "role": "manager"},
        {"op": "add_member", "path": team, "user": colleague.name, "role": "manager"},
    ):
        assert refusal(manager, overreach)["status"] == 403, overreach


@pytest.mark.parametrize("change", ["archive", "create"])
def test_a_busy_leaf_stays_a_leaf_unless_the_edit_moves_its_jobs(live, member, change):
    running, queued = member.submit(FOREVER, gpus=2), member.submit(["true"], clusters=["planned"])
    before = member.running(running)["attempts"]
    to = f"{member.budget}/child" if change == "create" else live.new_budget()
    edit = {"op": change, "path": to if change == "create" else member.budget}
    problem = refusal(live.admin, edit)
    assert "while it has 2 jobs" in problem["detail"]
    assert f"--move-jobs {member.budget}=" in problem["remedy"]

    live.admin.edit(edit, move_jobs={member.budget: to})
    wait_for(lambda: member.budgets()[to]["held_gpus"] == 2)
    assert [job["id"] for job in member.get("/jobs", budget=to)["items"]] == [queued, running]
    assert member.job(running)["attempts"] == before


def test_a_lowered_cap_breaks_no_protection(live, member):
    protected, brief = member.submit(FOREVER, gpus=4), member.submit(FOREVER, gpus=4, min_runtime="1s")
    member.running(brief)
    live.admin.edit({"op": "set_cap", "path": member.budget, "cap": 2})
    assert "is capped at 2 GPUs" in member.waiting(brief, "cap")["message"]
    assert member.job(protected)["state"] == "running"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"op": "create", "path": "DEFAULT"}, "default already exists"),
        ({"op": "create", "path": "nowhere/child"}, "There is no budget 'nowhere'"),
        ({"op": "create", "path": "=1+1"}, "is not a name"),
        ({"op": "move", "path": "default", "parent": "default"}, "which is part of it"),
        ({"op": "set_share", "path": "default", "share": -1}, "Give 0, or a share from"),
        ({"op": "set_share", "path": "default", "share": 2, "cluster": "nowhere"}, "no cluster 'nowhere'"),
        ({"op": "add_member", "path": "default", "user": "admn"}, "Did you mean 'admin'?"),
        ({"op": "remove_member", "path": "default", "user": "nobody"}, "neither a member nor a manager"),
        ({"op": "delete", "path": "default"}, "archive"),
    ],
)
def test_a_bad_change_is_refused_with_the_rest_of_its_edit(live, change, words):
    before = live.admin.get("/budgets/tree")
    assert words in refusal(live.admin, {"op": "create", "path": "harmless"}, change)["detail"]
    assert live.admin.get("/budgets/tree") == before


def test_the_trees_depth_is_limited(live):
    changes = [{"op": "create", "path": "/".join(["deep"] * depth)} for depth in range(1, 18)]
    assert "more than 16 levels" in refusal(live.admin, *changes)["detail"]


def test_the_worker_builds_a_report_as_csv_and_json(live, member):
    member.ended(member.submit("sleep 0.1"))
    query = {"by": ["day", "person"], "budget": member.budget}
    path = f"/usage/reports/{member.post('/usage/reports', query)['id']}"
    wait_for(lambda: member.get(path)["state"] == "ready")
    expected = member.get("/usage", **query)
    assert member.get(f"{path}/json") == expected
    rows = list(csv.DictReader(io.StringIO(member.http.get(f"{path}/csv").text)))
    assert [(row["person"], float(row["used_gpu_seconds"])) for row in rows] == [
        (member.name, row["used_gpu_seconds"]) for row in expected["items"]
    ]
    assert live.new_user().refused("GET", path)["status"] == 404


def test_archiving_cannot_leave_a_budgets_use_under_a_rival(live):
    team, rival = live.new_budget("heavy", "other"), live.new_budget()
    manager = live.new_user(team, role="manager")
    manager.ended(manager.submit(["true"], budget=f"{team}/heavy"))
    manager.edit(
        {"op": "move", "path": f"{team}/heavy", "parent": rival},
        {"op": "create", "path": f"{rival}/litter"},
        *({"op": "archive", "path": f"{rival}/{name}"} for name in ("heavy", "litter")),
    )
    budgets = manager.budgets()
    assert budgets[rival]["used_gpu_seconds"] == 0 < budgets[team]["used_gpu_seconds"]


def test_a_job_runs_in_the_deepest_budget_with_the_longest_names(live):
    names = [team := live.new_budget(), *["n" * 64] * 15]
    live.admin.edit(*({"op": "create", "path": "/".join(names[:depth])} for depth in range(2, 17)))
    person = live.new_user(team)
    assert person.ended(person.submit(["true"], budget="/".join(names)))["state"] == "succeeded"
    live.admin.edit({"op": "archive", "path": team})


def test_an_id_as_large_as_after_the_restore_of_an_old_backup_is_looked_up(live):
    for route in ("/budgets/requests/{}/decline", "/budgets/dated-edits/{}/cancel"):
        assert live.admin.refused("POST", route.format(10**12))["status"] == 404

import re

from tests.console.visitor import words_of
from tests.harness import FOREVER, wait_for

WAITS = {"clusters": ["planned"]}


def test_a_manager_counts_and_then_cancels_just_those(team, visit):
    protected = team.a.running(team.a.submit(FOREVER))["id"]
    queued = [person.submit(FOREVER, **WAITS) for person in (team.a, team.b)]
    manager, page = visit(team.manager), f"/jobs?budget={team.path}"
    assert "Cancel these" in manager.reads(page)
    assert "Cancel these" not in manager.reads("/jobs")
    counted = manager.send(page, "cancel_matching")
    assert "This cancels 2 jobs of" in words_of(counted.text)
    assert "1 job is left alone: protected" in words_of(counted.text)
    later = team.a.submit(FOREVER, **WAITS)
    assert "Cancelling 2 jobs." in words_of(manager.agrees(counted).text)
    assert [team.a.ended(job)["state"] for job in queued] == ["cancelled"] * 2
    assert [team.a.job(job)["state"] for job in (protected, later)] == ["running", "queued"]
    assert "no such job for you to cancel. 1 job is left" in words_of(
        manager.send(f"{page}&state=running", "cancel_matching").text
    )

    assert f"Cancel… job {protected}" not in manager.reads(f"/jobs/{protected}")
    assert f"Cancel… job {later}" not in visit(team.b).reads(f"/jobs/{later}")
    assert f"Cancel… job {later}" in manager.reads(f"/jobs/{later}")
    manager.confirms(f"/jobs/{later}", "cancel")
    assert team.a.ended(later)["state"] == "cancelled"


def test_an_owner_extends_a_protection(member, visit):
    page, owner = f"/jobs/{member.running(member.submit(FOREVER))['id']}", visit(member)
    assert "Extend its protection" in owner.reads(page)
    for _ in range(2):
        assert "is now protected until" in owner.does(page, "extend", duration="1,5h", key="same")
    refused = owner.send(page, "extend", duration="7h", key="other")
    assert (refused.status_code, "Ask for 5h30m or less." in words_of(refused.text)) == (409, True)


def test_node_lists_are_submitted_shown_and_copied(member, visit):
    owner = visit(member)
    fields = {"command": "true", "budget": member.budget, "nodelist": "main-1, main-2", "exclude": "main-1"}
    shown = owner.does("/jobs/new", "submit", leader="on", **fields)
    assert "Only on main-[1-2] Never on main-1 Leader" in shown
    job = member.ended(re.search(r"Job (\d+) is submitted", shown)[1])
    assert job["attempts"][0]["placement"][0]["node"] == "main-2"
    assert 'value="main-[1-2]"' in owner.get(f"/jobs/new?like={job['id']}")
    assert 'value="main-[1-2]"' not in owner.get(f"/jobs/new?like={job['id']}&any_node=yes")
    assert "There is no node 'main-3'" in words_of(
        owner.send("/jobs/new", "submit", **fields | {"exclude": "main-3"}).text
    )


def test_usage_is_shown_and_exported_by_month(member, visit):
    month = member.ended(member.submit(["true"]))["ended_at"][:7]
    owner, query = visit(member), f"by=month&budget={member.budget}"
    wait_for(lambda: re.search(rf"Held but idle {month} ", owner.reads(f"/usage?{query}")))
    assert f"{month},main,{member.budget}," in owner.get(f"/usage.csv?{query}")


def test_a_failed_job_is_retried_from_its_checkpoint(member, visit):
    member.ended(first := member.submit("cd $ALLOT_CHECKPOINT_DIR; cat step && exit; echo 40 > step; exit 1"))
    assert "It runs again as job" in (owner := visit(member)).does(f"/jobs/{first}", "retry")
    assert member.ended(second := member.job(first)["replaced_by"])["state"] == "succeeded"
    assert f"retried as job {second}" in owner.reads(f"/jobs/{first}")
    assert f"Resumes from {first}" in owner.reads(f"/jobs/{second}")


def test_a_copy_has_the_environment_of_its_model_only_for_its_owner(live, member, visit):
    member.ended(first := member.submit(["true"], inherited_env={"WORD": "inherited"}))
    for person, said in ((member, "inherited\n"), (live.admin, "\n")):
        visitor, page = visit(person), f"/jobs/new?like={first}"
        assert "inherited" not in visitor.reads(page)
        visitor.does(page, "submit", command="sh -c 'echo $WORD'", min_runtime="0")
        person.ended(copy := person.get("/jobs", owner=person.name, limit=1)["items"][0]["id"])
        assert person.logs(copy) == said


def test_an_owner_limits_signals_and_requeues_a_running_job_and_limits_a_group(member, visit):
    job, owner = member.running(member.submit(FOREVER))["id"], visit(member)
    page = f"/jobs/{job}"
    assert "Time limit 2h" in owner.does(page, "change", time_limit="2h", name="")
    assert "is being sent SIGWINCH" in owner.does(page, "signal", signal="winch")
    assert "is being requeued" in owner.confirms(page, "requeue", held="on")
    assert wait_for(lambda: member.job(job)["waiting"])["reason"] == "held"
    group = member.post("/groups", {"job": {"command": ["true"], "held": True}, "grid": {"n": [1, 2]}})["id"]
    assert "1 at a time" in owner.does(f"/jobs?group={group}", "limit_group", group, limit="1")
    assert "now has no limit" in owner.does(f"/jobs?group={group}", "limit_group", group, limit="")

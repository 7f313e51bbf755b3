import csv
import io
import re
from datetime import UTC, datetime, timedelta

import pytest

from allot_protocol.job_fields.declarations import JOB_FIELDS
from tests.console.visitor import visiting, words_of
from tests.harness import ACCOUNT, FOREVER, unique, wait_for
from tests.scheduler.in_process import HARDWARE

WISHES = ("regions", "gpu_types", "not_before", "deadline", "estimate")


def shows(visitor, path, words):
    return wait_for(lambda: words in (text := visitor.reads(path)) and text, f"{path} to show {words!r}")


def test_a_draft_gathers_every_kind_of_change_and_is_applied_as_one(live, team, visit):
    manager, (a, b) = visit(team.manager), (team.ids[leaf] for leaf in "ab")
    job = team.b.submit(["true"], clusters=["planned"])
    manager.does("/budgets", "create", team.id, name="new", share="0,5")
    new = re.search(r'<tr id="(b-\w+)"[^>]*altered', manager.get(f"/budgets?under={team.id}"))[1]
    for action, subject, fields in (
        ("rename", a, {"name": "first"}),
        ("move", a, {"parent": f"{team.path}/new"}),
        ("cap", a, {"cap": "4"}),
        ("cluster_share", a, {"share": "7", "cluster": "planned"}),
        ("add_person", new, {"user": team.b.name, "role": "manager"}),
        ("remove_person", a, {"user": team.a.name}),
        ("archive", b, {}),
    ):
        manager.does("/budgets", action, subject, **fields)
    version = live.admin.edit({"op": "set_cap", "path": team.path, "cap": 12})["version"]

    refused = manager.send("/budgets/draft", "apply", note="reorganised", **{f"move-{b}": ""})
    assert (refused.status_code, 'value="reorganised"' in refused.text) == (409, True)
    assert re.search(rf'id="field-move-{b}"[^>]*aria-invalid', refused.text)
    manager.does("/budgets/draft", "apply", note="reorganised", **{f"move-{b}": f"{team.path}/new/first"})
    (edit,) = live.admin.get("/budgets/edits", limit=1)["items"]
    assert (edit["version"], edit["author"], edit["note"]) == (version + 1, team.manager.name, "reorganised")
    assert [line.replace(team.path, "T") for line in edit["differences"]] == [
        "- T/b (archived)",
        "+ T/new (share 0.5)",
        f"~ T/new: {team.b.name} is now a manager",
        "~ T/a becomes T/new/first",
        "~ T/new/first: share in planned none -> 7",
        "~ T/new/first: cap none -> 4",
        f"~ T/new/first: {team.a.name} is no longer a member",
        "~ 1 job of T/b now charged to T/new/first",
    ]
    assert (live.admin.budgets()[team.path]["cap"], team.b.job(job)["budget"]) == (12, f"{team.path}/new/first")
    assert "Your draft is empty" in manager.reads("/budgets/draft")


@pytest.mark.parametrize(
    ("action", "field", "typed", "words"),
    [
        ("share", "share", "1,000", "could be 1000 or 1.000"),
        ("share", "share", "-1", "Give 0, or a share from"),
        ("share", "share", "", "needs a share"),
        ("cap", "cap", "2,5", "not a whole number"),
        ("rename", "name", "B", "already exists"),
        ("rename", "name", "=1+1", "is not a name"),
        ("create", "name", "x/y", "is not a name"),
        ("move", "parent", "nowhere", "There is no budget"),
        ("add_person", "user", "nobody", "is not a user"),
    ],
)
def test_a_bad_entry_is_marked_at_its_field_and_kept(team, visit, action, field, typed, words):
    path = f"/budgets?under={team.id}&edit={team.ids['a']}"
    page = visit(team.manager).send(path, action, team.ids["a"], role="member", **{field: typed}).text
    marked = re.search(
        r'<input[^>]* name="(\w+)" aria-invalid[^>]* value="(.*?)"[^>]*>\s*<p class="wrong".*?</p>', page
    )
    assert marked.groups() == (field, typed)
    assert words in words_of(marked[0])


def test_a_draft_outlives_the_archiving_of_its_budget_and_a_share_typed_over_a_stale_one_clashes(live, team, visit):
    manager, (a, b) = visit(team.manager), (team.ids[leaf] for leaf in "ab")
    live.admin.edit({"op": "set_share", "path": f"{team.path}/b", "share": 3})
    manager.does("/budgets", "share", b, share="4", **{"saw-share": "1"})
    manager.does("/budgets", "create", a, name="below")
    assert f"{team.path}/b share 1 3 4" in manager.reads("/budgets/draft")
    live.admin.edit({"op": "archive", "path": f"{team.path}/a"})
    assert "below would lie in a budget that is archived" in manager.reads("/budgets/draft")
    assert "It clashes" in manager.reads("/budgets")

    new = re.search(r'value="(b-\w+ present)"', manager.get("/budgets/draft"))[1]
    manager.does("/budgets/draft", "drop", new)
    assert "Your draft is empty" in manager.does("/budgets/draft", "drop", f"{b} share")


@pytest.mark.slow
def test_a_waiting_job_is_told_what_would_start_it_and_that_is_true(live, team, visit):
    for gpus in (8, 4):
        team.a.running(team.a.submit(FOREVER, gpus=gpus, min_runtime="3h"))
    start_by = team.b.waiting(job := team.b.submit(FOREVER, gpus=8, env={"A": "b c"}), "protected")["start_by"]
    owner = visit(team.b)
    assert "It starts by" in shows(owner, f"/jobs/{job}", "It would start now with 4 GPUs")
    assert start_by[:13] in owner.get(f"/jobs/{job}")
    assert f"Job {job} is promised 8 GPUs here" in shows(owner, "/schedule", "promised 8")
    assert "12 charged 0 in free jobs 4 idle" in shows(owner, "/", "Jobs waiting 1 for 8 GPUs")

    form = owner.get(
        re.search(r'href="(/jobs/new\?like=\d+&amp;[^"]*)"', owner.get(f"/jobs/{job}"))[1].replace("&amp;", "&")
    )
    fields = dict(re.findall(r'name="(\w+)"[^>]* value="([^"]*)"', form)) | {"command": "sleep 3600", "env": "A='b c'"}
    assert "A=&#39;b c&#39;" in form
    assert "It would start now" in words_of(owner.http.post("/jobs/new", data=fields | {"action": "check"}).text)
    copies = {owner.http.post("/jobs/new", data=fields | {"action": "submit"}).url.path for _ in range(2)}
    assert team.b.running(copies.pop().removeprefix("/jobs/"))["env"] == {"A": "b c"}
    assert not copies

    assert "Release" in owner.does(f"/jobs/{job}", "hold")
    assert team.b.job(job)["held"]


def test_only_those_who_may_revert_an_edit_are_offered_to(live, team, visit):
    within, above = (
        live.admin.edit({"op": "set_share", "path": path, "share": 2})["version"]
        for path in (f"{team.path}/a", team.path)
    )
    offered = re.findall(r"Revert… version (\d+)", visit(team.manager).reads("/history"))
    assert (str(within) in offered, str(above) in offered) == (True, False)


def test_an_unknown_address_is_a_page_for_a_browser_and_a_problem_for_a_program(visit):
    answers = [visit().http.get("/nowhere", headers={"Accept": kind}) for kind in ("text/html", "*/*")]
    assert [(each.status_code, each.headers["content-type"].split(";")[0]) for each in answers] == [
        (404, "text/html"),
        (404, "application/problem+json"),
    ]


def test_exports_keep_names_as_text(member, visit):
    member.ended(member.submit(["true"], name="=1+1"))
    visitor = visit(member)
    (job,) = csv.DictReader(io.StringIO(visitor.get(f"/jobs.csv?owner={member.name}").removeprefix("\ufeff")))
    assert (job["name"], job["state"]) == ("'=1+1", "succeeded")
    (row,) = csv.DictReader(
        io.StringIO(visitor.get(f"/usage.csv?by=person&person={member.name}").removeprefix("\ufeff"))
    )
    assert (row["person"], row["budget"], float(row["used_gpu_seconds"]) > 0) == (member.name, member.budget, True)


def test_a_nodes_page_says_what_its_agent_cannot_confine(live, visit):
    token = live.admin.post("/nodes", {"name": (name := unique("loose")), "cluster": "planned"})["token"]
    admin, agent = visit(live.admin), {"Authorization": f"Bearer {token}"}

    def page_with(**hardware):
        admin.http.post("/v1/agent/join", json=HARDWARE | hardware, headers=agent).raise_for_status()
        return admin.reads(f"/nodes/{name}")

    try:
        loose = page_with(why_not_isolated="it has no cgroups", missing_limits=["memory", "CPUs"])
        assert "A job here can open another's GPUs, since it has no cgroups." in loose
        assert "Its agent cannot limit a job's memory, CPUs." in loose
        confined = page_with(why_not_isolated=None, missing_limits=[])
        assert "another's GPUs" not in confined
        assert "cannot limit" not in confined
    finally:
        admin.confirms("/nodes", "remove", name)


def test_an_admin_drains_a_node_and_adds_a_person_who_then_makes_a_token(live, member, visit):
    admin, name = visit(live.admin), unique("Zoë+")
    node = member.running(member.submit(FOREVER))["attempts"][0]["placement"][0]["node"]
    admin.does("/nodes", "drain", node, reason="<i>fan</i>")
    try:
        assert "<i>fan</i> (admin)" in shows(admin, "/nodes", "Empty by")
        shows(admin, "/schedule", "empty by")
    finally:
        admin.does("/nodes", "resume", node)

    page = admin.send("/people", "add", name=name, account=ACCOUNT).url.raw_path.decode()
    link = re.search(r'value="/sign-in#(\S+)"', admin.send(page, "link").text)[1]
    newcomer = visit()
    newcomer.http.post("/sign-in", data={"link": link})
    token = re.search(r'value="(allot_\S+)"', newcomer.send(page, "issue", label="laptop").text)[1]
    assert live.person(token).get("/me")["name"] == name
    assert token not in newcomer.get(page)
    admin.confirms(page, "disable")
    admin.does(page, "enable")
    assert newcomer.http.get(page).url.path == "/sign-in"
    visit(live.admin)
    assert "sign-in link from" not in admin.reads(page)


@pytest.mark.slow
def test_every_page_works_on_postgresql_when_empty_and_with_any_query(start_site, new_postgresql_database):
    site = start_site(virtual="1x2", env={"ALLOT_DATABASE_URL": new_postgresql_database()})
    names = "cluster page under q edit cursor preview state owner budget name like attempt replica span back node"
    names += " since until person by drain"
    with visiting(site.url, site.admin.token) as admin:
        assert "There are no jobs yet" in admin.reads("/jobs")
        site.admin.ended(site.admin.submit(["echo", "done"]))
        site.admin.running(site.admin.submit(FOREVER, gpus=2))
        site.admin.waiting(site.admin.submit(FOREVER, gpus=2), "standing")
        for path, words in {
            "/": "Jobs waiting 1 for 2 GPUs",
            "/budgets": "100%",
            "/schedule?span=1h": "Job 2",
            "/usage?budget=default": "share",
            "/jobs/1": "done",
            "/jobs/3": "No smaller",
        }.items():
            shows(admin, path, words)
        preview = site.admin.output("budgets", "set", "default", "--cap", "1", "--preview")
        assert "1 running job could be stopped sooner" in preview

        pages = ["/", "/budgets", "/budgets/draft", "/history", "/requests", "/jobs", "/jobs/1", "/jobs/new", "/usage"]
        for path in (*pages, "/schedule", "/nodes", "/people", "/jobs.csv", "/usage.csv"):
            for value in ("\0", "9" * 30, "²"):
                for some in (names.split(), names.split()[1::2], ["q", "node", "preview", "under", "cursor"]):
                    assert admin.http.get(path, params=dict.fromkeys(some, value)).status_code < 500, (path, value)
        for path in ("/jobs/%00", "/people/%00", f"/requests/{'9' * 30}", "/jobs/x/log.txt"):
            assert admin.http.get(path).status_code in (404, 422)


def test_the_schedule_draws_bookings_until_they_are_cancelled(live, team, visit):
    live.admin.edit({"op": "set_share", "path": team.path, "share": 1000})
    now, reader = datetime.now(UTC), visit(team.b)
    wanted = {"budget": f"{team.path}/a", "gpus": 3, "until": (now + timedelta(hours=5)).isoformat()}
    held = live.admin.post("/bookings", wanted)["id"]
    later = live.admin.post("/bookings", wanted | {"gpus": 2, "since": (now + timedelta(hours=2)).isoformat()})["id"]
    try:
        shows(reader, "/schedule", f"Booking {later} claims 2 GPUs here")
        text = shows(reader, "/schedule", f"Booking {held} holds 3 GPUs here")
        assert f"Booking {held}: 3 GPUs for {team.path}/a, from" in text
        assert reader.get("/schedule").count('<rect class="booked"') == 5, "the legend's, and two for each"
        assert f"Booking {later}" not in reader.reads("/schedule?span=1h")
    finally:
        for booking in (held, later):
            live.admin.post(f"/bookings/{booking}/cancel")
        live.admin.edit({"op": "set_share", "path": team.path, "share": 1})
    assert f"Booking {held}" not in reader.reads("/schedule")


@pytest.mark.slow
def test_a_waiting_job_s_wishes_are_changed_kept_and_taken_away(member, visit):
    job, owner = member.submit(["true"], not_before="2998-01-01T09:00:30Z"), visit(member)
    shows(owner, page := f"/jobs/{job}", "Change it")

    def entries():
        found = re.findall(r'id="field-\w+" name="(\w+)"[^>]* value="([^"]*)"', owner.get(page))
        return {name: value for name, value in found if name in WISHES}

    def wishes():
        return [member.job(job).get(name) for name in ("not_before", "deadline", "estimate")]

    assert entries() == dict.fromkeys(WISHES, "") | {"not_before": "2998-01-01 09:00"}
    owner.does(page, "change", **entries() | {"deadline": "2998-01-02 17:00", "estimate": "1,5h"})
    assert wishes() == ["2998-01-01T09:00:30Z", "2998-01-02T17:00:00Z", "1h30m"]
    for name, typed in (("regions", "mars"), ("gpu_types", "Z 1"), ("deadline", "2998-13-01"), ("estimate", "long")):
        refused = owner.send(page, "change", **entries() | {name: typed})
        assert re.search(rf'id="field-{name}"[^>]*aria-invalid[^>]*value="{typed}"', refused.text), name
    owner.does(page, "change", **entries() | {"deadline": "", "estimate": ""})
    assert wishes() == ["2998-01-01T09:00:30Z", None, None]
    offered = set(re.findall(r'id="field-\w+" name="(\w+)"', owner.get(page)))
    assert offered >= {name for name, field in JOB_FIELDS.items() if field.changeable}
    first = member.submit(["true"], not_before="1d")
    for typed, stored in (((first, "quietest"), ([first], "quietest")), (("", ""), ([], None))):
        owner.does(page, "change", after_end=typed[0], flexible=typed[1], deadline="2998-01-03 17:00")
        assert (member.job(job)["after_end"], member.job(job)["flexible"]) == stored

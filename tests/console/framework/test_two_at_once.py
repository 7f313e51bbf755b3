"""A form that was opened before a colleague's edit never undoes it in silence."""

import html
import re

import pytest
from playwright.sync_api import expect

from tests.browser import press
from tests.console.visitor import hidden_in, words_of
from tests.harness import ACCOUNT


def opened(visitor, path, action, subject=""):
    """Returns what sends that form later, as the page has filled it in but for what is typed."""
    (form,) = re.findall(rf'<form[^>]* data-about="{action} {subject}".*?</form>', visitor.get(path), re.DOTALL)
    filled = {name: html.unescape(value) for name, value in re.findall(r'name="(\w+)"[^>]* value="([^"]*)"', form)}
    filled |= dict.fromkeys(re.findall(r'name="(\w+)" checked', form), "on")
    return lambda **typed: visitor.http.post(path, data=filled | hidden_in(form) | {"key": ""} | typed)


@pytest.mark.slow
def test_each_form_of_a_budget_clashes_with_what_was_set_after_it_was_opened(live, team, visit):
    manager, a, key = visit(team.manager), f"{team.path}/a", team.ids["a"]
    live.admin.edit(*({"op": "create", "path": f"{team.path}/{name}"} for name in "xy"))
    page = f"/budgets?under={team.id}&edit={key}"
    for action, theirs, typed, choice in (
        ("cap", {"op": "set_cap", "cap": 0}, {"cap": "5"}, "cap none 0 5"),
        ("order", {"op": "set_order", "order": "fair"}, {"order": "shortest_first"}, "inherited fair shortest_first"),
        ("cluster_share", {"op": "set_share", "share": 2, "cluster": "main"}, {"share": "3"}, "in main none 2 3"),
        (
            "add_person",
            {"op": "add_member", "user": team.b.name, "role": "manager"},
            {"user": team.b.name, "role": "member"},
            "none manager member",
        ),
        ("rename", {"op": "rename", "name": "c"}, {"name": "d"}, "name a c d"),
        (
            "move",
            {"op": "move", "path": f"{team.path}/c", "parent": f"{team.path}/x"},
            {"parent": f"{team.path}/y"},
            f"parent {team.path} {team.path}/x {team.path}/y",
        ),
    ):
        send = opened(manager, page, action, key)
        live.admin.edit({"path": a} | theirs)
        assert send(**typed).status_code == 200
        refused = manager.send("/budgets/draft", "apply")
        assert (refused.status_code, choice in words_of(refused.text)) == (409, True), words_of(refused.text)
        manager.confirms("/budgets/draft", "discard")


def test_a_first_calendar_clashes_with_a_colleague_s_whose_hours_have_reached_the_form(live, team, visit):
    manager, a, key = visit(team.manager), f"{team.path}/a", team.ids["a"]
    page = f"/budgets?under={team.id}&edit={key}"
    assert "needs a time zone" in opened(manager, page, "calendar", key)(hours="08:00-16:00").text
    live.admin.edit({"op": "set_calendar", "path": a, "calendar": {"zone": "UTC", "hours": "07:00-15:00"}})
    try:
        # A page that is redrawn keeps what it saw only for the fields that were typed in.
        sent = opened(manager, page, "calendar", key)(**{"zone": "Europe/Berlin", "saw-zone": ""})
        assert "It clashes with someone else" in sent.text, words_of(sent.text)
    finally:
        live.admin.edit({"op": "set_calendar", "path": a, "calendar": None})


def test_a_budget_is_not_archived_over_an_edit_that_was_not_seen(live, team, visit):
    manager, b, key = visit(team.manager), f"{team.path}/b", team.ids["b"]
    archive = opened(manager, page := f"/budgets?under={team.id}&edit={key}", "archive", key)
    live.admin.edit({"op": "set_cap", "path": b, "cap": 3})
    assert "was edited after you opened this page" in archive().text
    assert "Your draft archives" in opened(manager, page, "archive", key)().text

    live.admin.edit({"op": "set_cap", "path": b, "cap": 4})
    assert f"{b} budget cap 3 cap 4 archived" in words_of(manager.send("/budgets/draft", "apply").text)
    insist = opened(manager, "/budgets/draft", "insist", f"{key} present")
    live.admin.edit({"op": "set_cap", "path": b, "cap": 5})
    assert "changed again" in insist().text
    opened(manager, "/budgets/draft", "insist", f"{key} present")()
    assert "Applied" in manager.does("/budgets/draft", "apply")
    assert b not in live.admin.budgets()


def test_an_old_form_about_a_person_changes_only_what_was_touched(live, member, visit):
    admin, page, user = visit(live.admin), f"/people/{member.name}", f"/users/{member.name}"
    live.admin.call("PATCH", user, {"admin": True})
    save = opened(admin, page, "change")
    live.admin.call("PATCH", user, {"admin": False, "disabled": True, "expected": {"admin": True}})
    assert save(account="one").status_code == 200
    assert [live.admin.get(user)[name] for name in ("role", "disabled", "account")] == ["member", True, "one"]

    refused = save(account="two")
    assert f"account from {ACCOUNT} to one. Yours is two" in words_of(refused.text)
    assert hidden_in(refused.text)["saw-account"] == "one"
    problem = live.admin.refused("PATCH", user, {"admin": True, "expected": {"disabled": False}})
    assert (problem["status"], problem["field"]) == (409, "expected.disabled")
    assert admin.send(page, "release", **{"saw-disabled": ""}).status_code == 409
    assert [live.admin.get(user)[name] for name in ("role", "disabled", "account")] == ["member", True, "one"]


def test_the_end_of_a_dated_edit_is_moved_only_from_where_it_was_seen(live, team, visit):
    change, manager = {"op": "set_share", "path": f"{team.path}/a", "share": 5}, visit(team.manager)
    edit = live.admin.edit(change, until="2998-01-01T00:00:30Z")["dated"]["id"]
    save = opened(manager, "/history", "prolong", edit)
    assert "has a new end" in save(until="2998-02-01T00:00").text
    assert "Someone else has changed until" in save(until="2998-03-01T00:00").text
    assert "share 5 until Thu 1 Feb 2998" in manager.reads(f"/budgets?under={team.id}")
    shown = manager.send("/history", "cancel", edit)
    assert "End dated edit" in words_of(shown.text)
    assert live.admin.budgets()[change["path"]]["share"] == 5
    manager.agrees(shown)
    assert live.admin.budgets()[change["path"]]["share"] == 1


@pytest.mark.slow
def test_a_holiday_typed_before_a_colleague_set_the_hours_keeps_them(live, team, open_console):
    def set_hours(hours):
        live.admin.edit({"op": "set_calendar", "path": a, "calendar": {"zone": "UTC", "hours": hours}})

    a = f"{team.path}/a"
    set_hours("09:00-18:00")
    try:
        page = open_console(team.manager, f"/budgets?under={team.id}&edit={team.ids['a']}")
        page.get_by_label("Holidays").fill("2998-01-01")
        page.get_by_label("Cap, in GPUs").fill("5")
        set_hours("07:00-15:00")
        live.admin.edit({"op": "set_cap", "path": a, "cap": 4})
        press(page, "Set calendar")
        expect(page.locator("#draft-bar")).to_contain_text("clashes")
        press(page, "Set cap")
        expect(page.locator(f"#{team.ids['a']}")).to_contain_text("cap 5")
        press(page, "See both versions")
        expect(page.locator("#entries .altered", has_text="cap").locator("td strong")).to_have_text(["4", "5"])
        expect(page.locator("#entries .altered", has_text="calendar")).to_contain_text(
            re.compile(r"09:00-18:00.*07:00-15:00.*07:00-15:00.*2998-01-01", re.DOTALL)
        )
    finally:
        live.admin.edit({"op": "set_calendar", "path": a, "calendar": None})

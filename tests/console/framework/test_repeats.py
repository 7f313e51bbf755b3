"""A form that is sent again, because its answer was lost, makes nothing twice."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from tests.console.visitor import words_of
from tests.harness import unique


def key_in(page):
    (key,) = set(re.findall(r'name="key" value="([^"]+)"', page))
    return key


def test_a_repeat_gets_the_first_answer_and_other_entries_are_not_taken_for_one(live, team, visit):
    member, leaf, page = visit(team.a), f"{team.path}/a", f"/people/{team.a.name}"
    key = key_in(member.get("/jobs/new"))
    assert key_in(member.send("/jobs/new", "submit", key=key, command="true", gpus="many").text) == key
    assert key_in(member.send("/jobs/new", "check", key=key, command="true").text) == key
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda _: member.send("/jobs/new", "submit", key=key, command="true"), range(3)))
    (job,) = team.a.get("/jobs", owner=team.a.name)["items"]
    assert {each.url.path for each in answers} == {f"/jobs/{job['id']}"}

    other = member.send("/jobs/new", "submit", key=key, command="false")
    assert (other.status_code, f"Job {job['id']} is submitted" in words_of(other.text)) == (409, True)
    member.does("/jobs/new", "submit", key=key_in(other.text), command="false")
    assert len(team.a.get("/jobs", owner=team.a.name)["items"]) == 2

    assert key_in(member.send(page, "issue", key=key, label="laptop").text) != key
    assert "was made already" in member.does(page, "issue", key=key, label="laptop")
    assert [token["label"] for token in team.a.get(f"/users/{team.a.name}/tokens")["items"]].count("laptop") == 1

    admin, name = visit(live.admin), unique("new")
    assert all(f"{name} is added" in admin.does("/people", "add", key=key, name=name) for _ in range(2))
    asked = {"budget": leaf, "gpus": live.admin.budgets()[team.path]["gpus"] * 0.75, "reason": "more"}
    assert len({team.a.post("/budgets/requests", asked)["id"] for _ in range(2)}) == 1


@pytest.mark.slow
def test_a_booking_whose_answer_was_lost_is_made_once(live, team, open_console):
    def booked():
        return [each for each in live.admin.get("/bookings", live=True)["items"] if team.path in each["budget"]]

    def lose_the_answer(route):
        if route.request.method != "POST":
            return route.continue_()
        route.fetch(max_redirects=0)
        return route.abort()

    def fill_in():
        for label, typed in (("GPUs", "1"), ("From", "2997-03-01T09:00"), ("Until", "2997-03-01T17:00")):
            page.get_by_label(label, exact=True).fill(typed)

    live.admin.edit({"op": "set_share", "path": team.path, "share": 1000})
    try:
        page = open_console(team.manager, "/bookings")
        page.route("**/bookings", lose_the_answer)
        fill_in()
        page.get_by_role("button", name="Book", exact=True).click()
        expect(page.locator("#add .unsent")).to_be_visible()
        expect(page.locator("#bookings")).to_contain_text(team.path)
        expect(page.locator("#trouble")).to_have_text(
            "What you entered last may not be saved: send it again, and it is done only once."
        )
        page.unroute_all(behavior="ignoreErrors")
        page.get_by_role("button", name="Book", exact=True).click()
        expect(page.get_by_role("status")).to_contain_text(f"Booking {booked()[0]['id']} is made")
        expect(page.locator("#trouble")).to_be_empty()
        assert len(booked()) == 1

        fill_in()
        page.get_by_role("button", name="Book", exact=True).click()
        expect(page.locator("#bookings tbody tr", has_text=team.path)).to_have_count(2)
    finally:
        for booking in booked():
            live.admin.post(f"/bookings/{booking['id']}/cancel")
        live.admin.edit({"op": "set_share", "path": team.path, "share": 1})

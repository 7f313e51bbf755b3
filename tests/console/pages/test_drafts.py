"""A draft is judged as a whole, and the tree says which shares are for a time or for one cluster."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser import press, set_share
from tests.console.pages.test_pages import shows
from tests.console.visitor import words_of


def test_a_change_that_would_undercut_a_booking_is_drafted_and_applied_with_an_end_before_it(live, team, visit):
    manager, b = visit(team.manager), f"{team.path}/b"
    live.admin.edit({"op": "set_share", "path": team.path, "share": 1000})
    march = {"since": "2996-03-01T00:00:00Z", "until": "2996-03-08T00:00:00Z"}
    booking = live.admin.post("/bookings", {"budget": f"{team.path}/a", "gpus": 4, **march})["id"]
    try:
        assert "needs dates or another change" in manager.does("/budgets", "share", team.ids["b"], share="30")
        assert f"booking {booking}" in words_of(manager.send("/budgets/draft", "apply").text).lower()
        assert "Applied" in manager.does("/budgets/draft", "apply", until="2996-01-31T00:00")
        assert live.admin.budgets()[b]["share"] == 30
        live.admin.post(f"/budgets/dated-edits/{live.admin.get('/budgets/dated-edits')['items'][0]['id']}/cancel")

        for leaf in "ba":
            manager.does("/budgets", "share", team.ids[leaf], share="30")
        assert "Applied" in manager.does("/budgets/draft", "apply")
    finally:
        live.admin.post(f"/bookings/{booking}/cancel")
        live.admin.edit({"op": "set_share", "path": team.path, "share": 1})


def test_a_request_shows_the_siblings_before_and_after_its_answer(live, team, visit):
    live.admin.edit({"op": "set_share", "path": f"{team.path}/b", "share": 7})
    wanted = {"budget": f"{team.path}/a", "gpus": live.admin.budgets()[team.path]["gpus"] * 0.75, "reason": "more"}
    page, manager = f"/requests/{team.a.post('/budgets/requests', wanted)['id']}", visit(team.manager)
    assert re.search(rf"{team.path}/b now for good [\d.]+ → [\d.]+", shows(manager, page, f"{team.path}/b 7 "))
    manager.does(page, "approve")
    assert "Approved by" in shows(visit(team.a), page, f"{team.path}/b 7 ")


@pytest.mark.slow
def test_a_row_with_many_tags_fits_and_a_draft_returns_to_its_cluster(live, team, open_console):
    a = f"{team.path}/a"
    live.admin.edit(
        {"op": "set_share", "path": a, "share": 2, "cluster": "planned"},
        {"op": "set_cap", "path": a, "cap": 12},
        {"op": "set_order", "path": a, "order": "shortest_first"},
    )
    dates = {"since": "2998-01-01T00:00:00Z", "until": "2998-01-08T00:00:00Z"}
    edit = live.admin.edit({"op": "set_share", "path": a, "share": 9, "cluster": "planned"}, **dates)["dated"]["id"]
    try:
        page = open_console(team.manager, f"/budgets?cluster=planned&under={team.id}")
        set_share(page, a, "3")
        expect(page.locator(f"#{team.ids['a']} .tag")).to_contain_text(
            ["edited", "share for planned only, else 1", "share 9 from Mon 1 Jan 2998 05:45 until Mon 8 Jan"]
        )
        assert page.locator("#tree .scrolls").evaluate("table => table.scrollWidth <= table.clientWidth")
        press(page, "Review and preview")
        press(page, "Apply")
        expect(page.get_by_role("navigation", name="Clusters").locator("[aria-current]")).to_have_text("planned")
    finally:
        live.admin.post(f"/budgets/dated-edits/{edit}/cancel")

"""An accent that is typed as a character of its own names the same budget as the composed letter."""

import unicodedata

from tests.console.visitor import visiting


def test_a_budget_is_the_same_however_its_accents_are_typed(live):
    team = live.new_budget()
    composed = f"{team}/équipe-São"
    apart = unicodedata.normalize("NFD", composed)
    live.admin.output("budgets", "create", apart)
    assert composed in [each["path"] for each in live.admin.get("/budgets")["items"]]
    for path in (composed, apart):
        assert "already" in live.admin.cli("budgets", "create", path).stderr
    person = live.new_user(apart)
    assert person.get("/me")["member_of"] == [composed]
    job = person.ended(person.submit(["true"], budget=apart))
    assert (job["budget"], [each["id"] for each in person.get("/jobs", budget=apart)["items"]]) == (
        composed,
        [job["id"]],
    )
    with visiting(live.url, live.admin.token) as browser:
        assert "équipe-São" in browser.reads(f"/budgets?q={apart}")
        assert "There is no budget" not in browser.reads(f"/usage?budget={apart}")
    live.admin.edit({"op": "rename", "path": apart, "name": unicodedata.normalize("NFD", "Zürich")})
    assert person.get("/me")["member_of"] == [f"{team}/Zürich"]
    live.admin.edit({"op": "archive", "path": team})

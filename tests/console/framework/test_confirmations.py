"""Whatever is wide or hard to undo shows its effect first."""

from tests.console.visitor import words_of


def test_a_revert_shows_what_it_archives_and_does_only_what_it_showed(live, team, visit):
    manager, new = visit(team.manager), f"{team.path}/new"
    version = live.admin.edit({"op": "create", "path": new}, {"op": "create", "path": f"{new}/one"})["version"]
    shown = manager.send("/history", "revert", version)
    assert "archives 2 budgets" in words_of(shown.text)
    assert f"{new}/one (archived)" in words_of(shown.text)

    live.admin.edit({"op": "rename", "path": f"{new}/one", "name": "two"})
    again = manager.agrees(shown)
    assert "Nothing was done" in words_of(again.text)
    assert f"{new}/two" in live.admin.budgets()
    assert "is reverted" in words_of(manager.agrees(again).text)
    assert new not in live.admin.budgets()


def test_a_revert_asks_on_the_page_where_the_jobs_go(live, team, visit):
    manager, new = visit(team.manager), f"{team.path}/new"
    edit = live.admin.edit({"op": "create", "path": new})
    job = team.manager.submit(["true"], budget=new, clusters=["planned"])
    asked = manager.send("/history", "revert", edit["version"])
    assert (f"The jobs of {new} go to" in asked.text, "--move-jobs" in asked.text) == (True, False)
    shown = manager.agrees(asked, **{f"move-{live.admin.budgets()[new]['id']}": f"{team.path}/b"})
    assert f"1 job of {new} now charged to {team.path}/b" in words_of(shown.text)
    manager.agrees(shown)
    assert team.manager.job(job)["budget"] == f"{team.path}/b"

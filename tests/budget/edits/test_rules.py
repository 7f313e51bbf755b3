"""A budget's regions, calendar and order, on the real database and a pretend clock."""

import pytest
from pydantic import ValidationError

from allot_budget.previews.effects import compute_effects
from allot_protocol.base.problems import ProblemError
from allot_protocol.models.budget_files import TreeFile
from allot_protocol.settings.site import SiteFile
from allot_store.budget_edits import changes as budget_changes
from allot_store.budget_edits.rules import rules_of
from allot_store.budget_edits.tree import load_budgets
from allot_store.repositories.settings import site_row
from tests.budget.edits.test_dated_edits import TODAY, Tree

CLUSTERS = [{"name": "paris", "region": "eu"}, {"name": "ohio", "region": "us"}]
GULF = {"zone": "Asia/Riyadh", "weekend": ["fri", "sat"], "holidays": ["2027-02-22"]}


class RuledTree(Tree):
    def __init__(self, database):
        super().__init__(database)
        with database.writing() as session:
            site_row(session).settings = {"clusters": CLUSTERS}

    @property
    def budgets(self):
        with self.database.reading() as session:
            return load_budgets(session)

    def rules(self, path):
        return rules_of(self.budgets.tree.budgets[self.budgets.by_path[path]])

    def refusal(self, *changes, **rest):
        with pytest.raises(ProblemError) as refused:
            self.edit(*changes, **rest)
        return str(refused.value)


@pytest.fixture
def tree(database):
    return RuledTree(database)


def rule(path, **one):
    return {"op": f"set_{next(iter(one))}", "path": path, **one}


def test_rules_are_stored_told_exported_and_reverted(tree):
    made = tree.edit(rule("lab/a", regions=["us", "eu"]), rule("lab/a", calendar=GULF), rule("lab/a", order="fair"))
    assert made.differences == [
        "~ lab/a: regions any -> eu or us",
        "~ lab/a: calendar none -> (09:00-18:00 Asia/Riyadh, weekend fri sat, holidays 2027-02-22, boost 3)",
        "~ lab/a: order inherited -> fair",
    ]
    tree.edit({"op": "set_share", "path": "lab/a", "share": 2})
    exported = TreeFile(budgets=budget_changes.as_specs(tree.budgets))
    assert exported.as_written()["budgets"][0]["children"][0]["calendar"] == GULF
    assert not {"regions", "calendar", "order"} & exported.as_written()["budgets"][0].keys()
    again = budget_changes.after_file(tree.budgets, TreeFile(**exported.as_written()).budgets)
    assert again.tree.budgets == tree.budgets.tree.budgets
    tree.revert(made.version)
    assert (tree.rules("lab/a"), tree.on_day(0)["a"]) == ({}, 2)


def test_overlapping_dated_rules_end_as_they_began(tree):
    tree.edit(rule("lab/a", regions=["eu"]), rule("lab/a", calendar=GULF), until=2)
    tree.edit(rule("lab/a", regions=["us"]), rule("lab/a", calendar={"zone": "UTC"}), since=1, until=3)
    for day, regions in ((0, ["eu"]), (1, ["us"]), (2, ["us"])):
        tree.on_day(day)
        assert tree.rules("lab/a")["regions"] == regions
    tree.on_day(3)
    assert tree.rules("lab/a") == {}


def test_a_manager_sets_their_own_order_but_not_their_own_regions_or_calendar(tree):
    tree.edit(
        rule("lab", order="shortest_first"), rule("lab/a", regions=["eu"]), rule("lab/a", calendar=GULF), by="lead"
    )
    for change in (rule("lab", regions=["eu"]), rule("lab", calendar=GULF)):
        assert "Ask an admin" in tree.refusal(change, by="lead")


def test_unknown_and_clashing_regions_are_named(tree):
    assert "no region 'europe' for lab/a. The site has eu, us" in tree.refusal(rule("lab/a", regions=["europe"]))
    tree.edit(rule("lab/a", regions=["us"]))
    clash = "No region is left for lab/a: budget lab allows eu, and budget lab/a allows us"
    assert clash in tree.refusal(rule("lab", regions=["eu"]))
    budgets = [{"name": "lab", "regions": ["eu"], "children": [{"name": "a", "regions": ["us"]}]}]
    with pytest.raises(ValidationError, match=clash):
        SiteFile(clusters=CLUSTERS, budgets=budgets)


def test_only_someone_who_could_lift_regions_takes_a_budget_out_of_them(tree):
    other = [{"op": "create", "path": path} for path in ("other", "other/x")]
    tree.edit(
        rule("lab", regions=["eu"]), *other, {"op": "add_member", "path": "other", "user": "lead", "role": "manager"}
    )
    away = {"op": "move", "path": "lab/a", "parent": "other"}
    assert "lab/a leaves the regions of lab (eu). Ask an admin" in tree.refusal(
        rule("lab/a", regions=["eu"]), away, by="lead"
    )

    visit = tree.edit({"op": "move", "path": "other/x", "parent": "lab"}, by="lead", until=1)
    tree.edit({"op": "move", "path": "lab/b", "parent": "lab/x"}, by="lead")
    assert "x/b" in tree.on_day(1)
    assert "lab/x stays as it is" in tree.fate(visit)[1]
    assert "~ lab/a leaves the regions of lab (eu)" in tree.edit(away).differences


@pytest.mark.slow
def test_regions_come_back_at_their_date_and_block_no_edit_or_preview(tree):
    tree.edit(rule("lab", regions=["eu"]))
    tree.edit(rule("lab", regions=[]), until=1)
    tree.edit(rule("lab/a", regions=["us"]), rule("lab/a", calendar=GULF), by="lead")
    tree.on_day(1)
    assert tree.rules("lab") == {"regions": ["eu"]}
    assert tree.edit({"op": "set_share", "path": "lab/b", "share": 2}).applied
    assert compute_effects(tree.database, [], {}, TODAY, lambda _: None).jobs == 0

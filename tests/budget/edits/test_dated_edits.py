"""Dated edits and reverts, on the real database and a pretend clock."""

import pytest

from allot_budget.approvals.proposals import Mode, propose, revert
from allot_budget.edits import dated_edits
from allot_core.base.geography import Geography
from allot_core.base.policy import DAY
from allot_protocol.base.problems import ProblemError
from allot_protocol.base.units import to_datetime
from allot_protocol.models.budget_edits import Edit, EditTerms, NewEnd
from allot_protocol.settings.site import SiteFile
from allot_store.budget_edits import changes as budget_changes
from allot_store.budget_edits.tree import current_version, load_budgets
from allot_store.repositories.settings import site_row
from allot_store.seed import seed
from allot_store.tables.api import UserRow
from allot_store.tables.budget import DatedEditRow

TODAY = 30_000 * DAY


class Tree:
    def __init__(self, database):
        self.database = database
        budgets = [{"name": "lab", "managers": ["lead"], "children": [{"name": "a"}, {"name": "b"}]}]
        with database.writing() as session:
            seed(session, SiteFile(budgets=budgets), None)

    def edit(self, *changes, by="admin", **days):
        period = {name: to_datetime(TODAY + day * DAY) for name, day in days.items()}
        with self.database.writing() as session:
            terms = Edit(version=current_version(session), changes=list(changes), **period)
            editor = session.get_one(UserRow, by)
            return propose(
                session, editor, terms, lambda old: budget_changes.after_changes(old, terms.changes), Mode.APPLY, TODAY
            )

    def revert(self, version):
        with self.database.writing() as session:
            admin = session.get_one(UserRow, "admin")
            return revert(session, admin, EditTerms(), version, Mode.APPLY, TODAY)

    def on_day(self, day):
        dated_edits.take_due_steps(self.database, TODAY + day * DAY)
        with self.database.reading() as session:
            budgets = load_budgets(session)
        return {path.removeprefix("lab/"): budgets.tree.budgets[key].share for path, key in budgets.leaves.items()}

    def fate(self, result):
        with self.database.reading() as session:
            row = session.get_one(DatedEditRow, int(result.dated.id))
        return row.state, row.message


@pytest.fixture
def tree(database):
    return Tree(database)


def share(leaf, value):
    return {"op": "set_share", "path": f"lab/{leaf}", "share": value}


def test_it_holds_between_its_dates_and_follows_a_budget_that_is_renamed(tree):
    result = tree.edit(share("a", 2), {"op": "create", "path": "lab/guests"}, since=1, until=3)
    tree.edit({"op": "rename", "path": "lab/a", "name": "z"}, share("b", 5))
    assert not result.applied
    assert [tree.on_day(day) for day in (0, 1, 2, 3)] == [
        {"z": 1, "b": 5},
        *[{"z": 2, "b": 5, "guests": 1}] * 2,
        {"z": 1, "b": 5},
    ]
    assert tree.fate(result) == ("over", None)


@pytest.mark.slow
def test_what_was_set_again_meanwhile_stays(tree):
    result = tree.edit(share("a", 2), share("b", 2), until=1)
    tree.edit(share("a", 7))
    assert tree.on_day(1) == {"a": 7, "b": 1}
    assert "the share of lab/a is now 7" in tree.fate(result)[1]


@pytest.mark.parametrize(
    ("value", "second", "shares"),
    [
        (4, {"until": 3}, [4, 4, 1]),
        (4, {"until": 1}, [2, 1, 1]),
        (4, {"since": 2, "until": 3}, [2, 4, 1]),
        (1, {"until": 3}, [1, 1, 1]),
        (2, {"until": 3}, [2, 2, 1]),
        (2, {"since": 1, "until": 3}, [2, 2, 1]),
        (2, {"since": 3, "until": 4}, [2, 1, 2]),
        (2, {"since": 1}, [2, 2, 2]),
        (2, {}, [2, 2, 2]),
    ],
)
def test_a_second_edit_of_one_share_holds_for_its_own_time(tree, value, second, shares):
    tree.edit(share("a", 2), until=2)
    tree.edit(share("a", value), **second)
    assert [tree.on_day(day)["a"] for day in (1, 2, 3)] == shares


def test_it_ends_on_an_archived_budget_too_and_in_a_cluster_that_is_gone(tree):
    def have_clusters(*names):
        with tree.database.writing() as session:
            site_row(session).settings = {"clusters": [{"name": name} for name in names]}

    have_clusters("main", "spare")
    tree.edit(share("b", 3) | {"cluster": "spare"})
    tree.edit(share("b", None) | {"cluster": "spare"}, share("b", 5), share("a", 9), until=1)
    archived = tree.edit({"op": "archive", "path": "lab/a"}).version
    have_clusters("main")
    assert tree.on_day(1) == {"b": 1}
    tree.revert(archived)
    assert tree.on_day(1) == {"a": 1, "b": 1}


def test_it_gives_no_role_back_to_an_author_who_has_lost_theirs(tree):
    tree.edit({"op": "add_member", "path": "lab/a", "user": "lead", "role": "manager"}, by="lead")
    result = tree.edit({"op": "remove_member", "path": "lab/a", "user": "lead"}, by="lead", until=1)
    tree.edit({"op": "remove_member", "path": "lab", "user": "lead"})
    with pytest.raises(ProblemError, match="could not have made"), tree.database.writing() as session:
        dated_edits.cancel(session, session.get_one(UserRow, "lead"), int(result.dated.id))
    tree.on_day(1)
    with tree.database.reading() as session:
        assert load_budgets(session).paths_of("lead", "manager") == []


def test_its_end_is_moved_only_by_someone_who_could_have_made_it(tree):
    def move_end(result, day):
        end = NewEnd(until=day and to_datetime(TODAY + day * DAY))
        with tree.database.writing() as session:
            dated_edits.move_end(session, session.get_one(UserRow, "lead"), int(result.dated.id), end, TODAY)

    move_end(tree.edit(share("a", 2), {"op": "create", "path": "lab/c"}, until=1), 3)
    move_end(tree.edit(share("b", 2), until=1), None)
    for change in (
        {"op": "set_share", "path": "lab", "share": 9},
        {"op": "add_member", "path": "lab", "user": "admin", "role": "manager"},
        {"op": "create", "path": "top"},
        {"op": "move", "path": "lab/a", "parent": None},
    ):
        with pytest.raises(ProblemError, match="could not have made"):
            move_end(tree.edit(share("a", 5), change, since=10, until=11), None)
    assert [tree.on_day(day) for day in (2, 3)] == [{"a": 2, "b": 2, "c": 1}, {"a": 1, "b": 2}]


def test_it_does_not_begin_once_its_author_has_lost_the_right_or_its_time_has_passed(tree):
    unentitled, missed = tree.edit(share("a", 2), by="lead", since=3), tree.edit(share("b", 2), since=1, until=2)
    tree.edit({"op": "remove_member", "path": "lab", "user": "lead"})
    assert tree.on_day(3) == {"a": 1, "b": 1}
    assert "You may not make this change" in tree.fate(unentitled)[1]
    assert tree.fate(missed)[0] == "failed"


def test_nobody_keeps_a_share_by_standing_in_the_way(tree):
    moved = {"op": "move", "path": "lab/b", "parent": None}
    result = tree.edit(share("a", 2), {"op": "create", "path": "guests", "share": 9}, moved, until=1)
    tree.edit({"op": "create", "path": "guests/one"}, {"op": "create", "path": "lab/b", "share": 3})
    assert tree.on_day(1) == {"a": 1, "b": 3, "b-dated-1": 1, "guests/one": 1}
    with tree.database.reading() as session:
        budgets = load_budgets(session)
    assert budgets.tree.fractions("main", Geography())[budgets.by_path["guests"]] == 0
    assert tree.fate(result)[0] == "failed"
    assert "guests stays, with no share" in tree.fate(result)[1]


def test_an_end_must_lie_ahead(tree):
    for days in ({"until": 0}, {"since": 2, "until": 1}):
        with pytest.raises(ProblemError, match="Choose a later one"):
            tree.edit(share("a", 2), **days)


def test_a_revert_keeps_later_edits_and_refuses_to_undo_them(tree):
    first = tree.edit(share("a", 2), {"op": "archive", "path": "lab/b"}).version
    second = tree.edit(share("a", 3), {"op": "create", "path": "lab/c"}).version
    with pytest.raises(ProblemError, match="the share of lab/a is now 3"):
        tree.revert(first)
    tree.edit({"op": "create", "path": "lab/d"})
    tree.revert(second)
    tree.revert(first)
    assert tree.on_day(0) == {"a": 1, "b": 1, "d": 1}
    assert not tree.revert(first).applied
    with pytest.raises(ProblemError, match="created the site"):
        tree.revert(1)


def test_a_revert_makes_no_twins_and_no_loop(tree):
    archived = tree.edit({"op": "archive", "path": "lab/b"}).version
    tree.edit({"op": "create", "path": "lab/B"}, {"op": "create", "path": "lab/a/inner"})
    with pytest.raises(ProblemError, match="two siblings would be named"):
        tree.revert(archived)
    moved = tree.edit({"op": "move", "path": "lab/a/inner", "parent": "lab"}).version
    tree.edit({"op": "move", "path": "lab/a", "parent": "lab/inner"})
    with pytest.raises(ProblemError, match="inside itself"):
        tree.revert(moved)


@pytest.mark.parametrize("meanwhile", ["revert", 1, 7])
@pytest.mark.slow
def test_a_change_that_is_made_again_for_good_outlasts_the_old_end_date(tree, meanwhile):
    result = tree.edit(share("a", 2), until=2)
    tree.revert(result.version) if meanwhile == "revert" else tree.edit(share("a", meanwhile))
    tree.edit(share("a", 2))
    assert tree.on_day(3)["a"] == 2
    if meanwhile == "revert":
        assert tree.fate(result) == ("cancelled", "Version 3 reverted it.")


@pytest.mark.parametrize("value", [2, 7])
@pytest.mark.parametrize(("day", "shares"), [(1, [2, 1]), (2, [1, 1])])
@pytest.mark.slow
def test_reverting_a_lasting_edit_does_not_make_a_dated_value_last(tree, value, day, shares):
    tree.edit(share("a", 2), until=2)
    lasting = tree.edit(share("a", value)).version
    tree.on_day(day)
    tree.revert(lasting)
    assert [tree.on_day(each)["a"] for each in (day, 3)] == shares


@pytest.mark.parametrize("value", [2, 4])
@pytest.mark.parametrize(("day", "shares"), [(1, [2, 1]), (2, [1, 1])])
def test_reverting_the_later_of_two_dated_edits_leaves_the_first_its_end(tree, value, day, shares):
    tree.edit(share("a", 2), until=2)
    later = tree.edit(share("a", value), until=5)
    tree.on_day(day)
    tree.revert(later.version)
    assert ([tree.on_day(each)["a"] for each in (day, 3)], tree.fate(later)[0]) == (shares, "cancelled")


def test_an_edit_that_is_prolonged_for_ever_outlasts_an_earlier_one_of_the_same_value(tree):
    tree.edit(share("a", 2), until=5)
    number = int(tree.edit(share("a", 2), until=3).dated.id)
    with tree.database.writing() as session:
        dated_edits.move_end(session, session.get_one(UserRow, "admin"), number, NewEnd(until=None), TODAY)
    assert tree.on_day(6)["a"] == 2

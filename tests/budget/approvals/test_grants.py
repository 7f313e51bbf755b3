"""Approved requests among dated edits, on the real database and a pretend clock."""

import contextlib
import random

import pytest

from allot_budget.approvals import time_requests
from allot_budget.approvals.proposals import Mode
from allot_budget.edits import dated_edits
from allot_core.base.geography import Geography
from allot_core.base.policy import DAY
from allot_protocol.base.problems import ProblemError
from allot_protocol.base.units import from_datetime, to_datetime
from allot_protocol.models.budget_edits import NewEnd
from allot_protocol.models.time_requests import Decision, NewTimeRequest
from allot_store.budget_edits.future import load_future
from allot_store.budget_edits.tree import load_budgets
from allot_store.tables.api import NodeRow, UserRow
from allot_store.tables.scheduler import NodeStatusRow
from tests.budget.edits.test_dated_edits import TODAY, Tree, share

pytestmark = pytest.mark.parametrize("new_database", ["sqlite"], indirect=True)


class GrantedTree(Tree):
    """`lab` has 12 of the 24 GPUs, and `lab/a` and `lab/b` have 6 each."""

    def __init__(self, database):
        super().__init__(database)
        idle = {"millicpus": 1, "memory": 1, "reachable": True, "drains": {}, "withheld": [], "jobs": []}
        with database.writing() as session:
            session.add(NodeRow(name="n1", cluster="main", token_digest="n1"))
            session.flush()
            session.add(NodeStatusRow(name="n1", gpus=24, idle_gpus=24, state="ready", **idle))
        self.edit({"op": "create", "path": "rest"})

    @contextlib.contextmanager
    def as_admin(self):
        with self.database.writing() as session:
            yield session, session.get_one(UserRow, "admin")

    def ask(self, leaf, gpus, until=None):
        new = NewTimeRequest(
            budget=f"lab/{leaf}", gpus=gpus, reason="x", until=until and to_datetime(TODAY + until * DAY)
        )
        with self.as_admin() as asker:
            return int(time_requests.ask(*asker, new, TODAY).id)

    def approve(self, number, mode=Mode.APPLY, **decision):
        with self.as_admin() as decider:
            return time_requests.approve(*decider, number, Decision(**decision), mode, TODAY)

    def grant(self, *request):
        return self.approve(self.ask(*request), accept_cuts=True)

    def request(self, number):
        with self.database.reading() as session:
            (shown,) = time_requests.as_views(session, [time_requests.find(session, number)])
        return shown.state, shown.message

    def gpus_on(self, day):
        self.on_day(day)
        with self.database.reading() as session:
            budgets = load_budgets(session)
        return gpus_in(budgets.tree)


def gpus_in(tree):
    parts = tree.fractions("main", Geography())
    leaves = (key for key in tree.budgets if tree.path(key).startswith("lab/") and tree.is_leaf(key))
    return {tree.budgets[key].name: round(float(parts[key] * 24), 2) for key in leaves}


@pytest.fixture
def tree(database):
    return GrantedTree(database)


@pytest.fixture
def three(tree):
    tree.edit({"op": "create", "path": "lab/c"})
    return tree


def test_an_approval_that_cuts_a_grant_says_so_first_and_then_gives_its_gpus_in_every_period(tree):
    tree.grant("a", 10, 7)
    second, week = tree.ask("b", 8), "until 2052-02-27 00:00:00 UTC"
    assert [str(change) for change in tree.approve(second, Mode.DRY_RUN).shares] == [
        f"lab/a has 4 GPUs {week}, though request 1 grants it 10.",
        f"lab/b has 8 GPUs instead of 2 {week}.",
        "lab/b has 8 GPUs instead of 6 from 2052-02-27 00:00:00 UTC.",
        "lab/a has 4 GPUs instead of 6 from 2052-02-27 00:00:00 UTC.",
    ]
    with pytest.raises(ProblemError, match=f"lab/a has 4 GPUs {week}, though request 1 grants it 10"):
        tree.approve(second)
    with pytest.raises(ProblemError, match="made against version 1"):
        tree.approve(second, accept_cuts=True, version=1)
    assert (tree.gpus_on(0), tree.request(second)) == ({"a": 10, "b": 2}, ("open", None))

    tree.approve(second, accept_cuts=True)
    assert tree.request(1) == ("approved", "It has only 4 GPUs at present.")
    assert [tree.gpus_on(day) for day in (0, 7)] == [{"a": 4, "b": 8}] * 2
    assert [tree.request(1), tree.request(2)] == [("ended", "Its time is over."), ("approved", None)]


@pytest.mark.parametrize(
    ("first", "second", "gpus"),
    [
        (7, None, [(5, 4.5, 2.5), (3.75, 4.5, 3.75), (3.75, 4.5, 3.75)]),
        (7, 14, [(5, 4.5, 2.5), (3.75, 4.5, 3.75), (4, 4, 4)]),
        (14, 7, [(5, 4.5, 2.5), (5, 3.5, 3.5), (4, 4, 4)]),
        (None, 7, [(5, 4.5, 2.5), (5, 3.5, 3.5), (5, 3.5, 3.5)]),
    ],
)
def test_grants_that_fit_side_by_side_come_from_the_other_siblings(three, first, second, gpus):
    three.grant("a", 5, first)
    assert not three.approve(three.ask("b", 4.5, second)).cuts
    assert [tuple(three.gpus_on(day)[leaf] for leaf in "abc") for day in (0, 7, 14)] == gpus


def test_a_grant_that_was_cut_for_a_time_gets_its_gpus_back(three):
    three.grant("a", 8)
    three.grant("b", 6, 7)
    assert [three.gpus_on(day)["a"] for day in (0, 7)] == [4.8, 8]


@pytest.mark.parametrize("way", ["cancel", "revert"])
def test_a_grant_that_is_taken_back_has_ended_and_leaves_a_later_one_its_gpus(three, way):
    first = three.grant("a", 6, 7)
    second = three.grant("b", 4)
    if way == "cancel":
        with three.as_admin() as admin:
            dated_edits.cancel(*admin, int(first.dated.id))
    else:
        three.revert(first.version)
    assert three.gpus_on(0) == three.gpus_on(7) == {"a": 4, "b": 4, "c": 4}
    why = {"cancel": "admin cancelled it.", "revert": f"Version {second.version + 1} reverted it."}[way]
    assert three.request(1) == ("ended", why)
    with pytest.raises(ProblemError, match="was approved by admin"):
        three.approve(1)
    three.revert(second.version)
    assert three.request(2)[0] == "ended"


def test_a_grant_ends_when_its_share_is_set_for_good_and_holds_again_if_that_is_reverted(tree):
    tree.grant("a", 8, 7)
    version = tree.edit(share("a", 1)).version
    assert tree.request(1) == ("ended", f"Version {version} set the share again.")
    tree.revert(version)
    assert (tree.request(1), tree.gpus_on(6)["a"], tree.gpus_on(7)["a"]) == (("approved", None), 8, 6)
    tree.grant("b", 8)
    tree.edit({"op": "archive", "path": "lab/b"})
    assert tree.request(2)[0] == "ended"


def test_a_grant_that_is_prolonged_stands_until_its_new_end(tree):
    dated = tree.grant("a", 8, 7).dated
    with tree.as_admin() as admin:
        dated_edits.move_end(*admin, int(dated.id), NewEnd(until=None), TODAY)
    assert (tree.gpus_on(8)["a"], tree.request(1)) == (8, ("approved", None))


def test_a_grant_outlasts_a_parents_dated_edit_or_says_when_it_cannot(tree):
    tree.edit({"op": "set_share", "path": "lab", "share": 3}, until=2)
    tree.edit({"op": "set_share", "path": "lab", "share": 0.5}, since=4, until=6)
    (cut,) = tree.approve(number := tree.ask("a", 10), Mode.DRY_RUN).cuts
    assert (cut.cuts_request, [(from_datetime(at) - TODAY) // DAY for at in (cut.since, cut.until)]) == ("1", [4, 6])
    tree.approve(number, accept_cuts=True)
    assert [tree.gpus_on(day)["a"] for day in (0, 2, 4, 6)] == [10, 10, cut.gpus_after, 10]


def test_an_edit_that_is_made_after_a_grant_is_meant_to_change_it(tree):
    tree.grant("a", 8)
    tree.edit(share("b", 2), since=1, until=2)
    assert [tree.gpus_on(day)["a"] for day in (0, 1, 2)] == [8, 6, 8]


@pytest.mark.parametrize("seed", [*range(6), 35, 182])
@pytest.mark.slow
def test_after_any_approvals_each_grant_has_its_gpus_on_every_day_unless_its_cut_was_announced(three, seed):
    dice, named, excused, set_by_hand = random.Random(seed), {}, set(), set()
    three.edit({"op": "create", "path": "lab/d"})
    for _ in range(dice.randrange(4)):
        since, path = dice.randrange(4), dice.choice(["lab", "rest", "lab/a", "lab/c"])
        three.edit({"op": "set_share", "path": path, "share": dice.choice([0.8, 2])}, since=since, until=since + 3)
        set_by_hand |= {(path.removeprefix("lab/"), since + day) for day in range(3)}
    for _ in range(5):
        leaf, until = dice.choice("abc"), dice.choice([None, 2, 4, 6])
        gpus = round(three.gpus_on(0)[leaf] + dice.choice([0.5, 1, 3]), 1)
        with contextlib.suppress(ProblemError):
            approval = three.grant(leaf, gpus, until)
            named |= {(leaf, day): gpus for day in range(until or 8)}
            excused -= {(leaf, day) for day in range(until or 8)}
            for cut in approval.cuts:
                first, last = (
                    (from_datetime(at) - TODAY) // DAY if at else n for at, n in ((cut.since, 0), (cut.until, 8))
                )
                excused |= {(cut.budget.removeprefix("lab/"), day) for day in range(first, last)}
    with three.database.reading() as session:
        future = load_future(session, load_budgets(session), Geography(), TODAY)
    for day in range(8):
        has = three.gpus_on(day)
        assert has == gpus_in(next(tree for since, tree in reversed(future) if since <= TODAY + day * DAY))
        due = {leaf: gpus for (leaf, its), gpus in named.items() if its == day and (leaf, day) not in excused}
        for leaf, gpus in due.items():
            # A dated edit that sets the budget's own weight may give it more.
            assert has[leaf] == gpus or (has[leaf] > gpus and (leaf, day) in set_by_hand), f"{leaf} on day {day}"


@pytest.mark.parametrize("gpus", [7.005, 8.115, 9.125, 10.905, 11.985])
def test_a_grant_between_two_shown_figures_is_not_taken_for_short(database, gpus):
    tree = GrantedTree(database)
    assert [change.cuts_request for change in tree.approve(tree.ask("a", gpus)).shares] == [None, None]

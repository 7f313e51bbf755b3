"""What may be booked, and what edits may then do, on the real database and a pretend clock."""

import pytest

from allot_api.admission import bookings
from allot_budget.approvals import time_requests
from allot_budget.edits import dated_edits
from allot_core.base.policy import DAY
from allot_protocol.base.problems import ProblemError
from allot_protocol.base.units import to_datetime
from allot_protocol.jobs.bookings import NewBooking
from allot_protocol.models.budget_edits import NewEnd
from allot_protocol.models.time_requests import NewTimeRequest
from allot_protocol.settings.site import SiteSettings
from allot_store.budget_edits.bookings import check_settings_keep_bookings
from allot_store.budget_edits.tree import load_budgets
from allot_store.repositories.settings import lock_site
from allot_store.tables.api import NodeRow, UserRow
from allot_store.tables.scheduler import NodeStatusRow
from tests.budget.edits.test_dated_edits import TODAY
from tests.budget.edits.test_rules import CLUSTERS, RuledTree, rule


class BookedTree(RuledTree):
    """Each of the two leaves has 8 of the 16 GPUs in each cluster."""

    def __init__(self, database):
        super().__init__(database)
        idle = {"millicpus": 1, "memory": 1, "reachable": True, "drains": {}, "withheld": [], "jobs": []}
        with database.writing() as session:
            session.add_all(NodeRow(name=name, cluster=name, token_digest=name) for name in ("paris", "ohio"))
            session.flush()
            for name in ("paris", "ohio"):
                session.add(NodeStatusRow(name=name, gpus=16, state="ready", idle_gpus=16, **idle))

    def book(self, gpus, since, until, budget="lab/a", **rest):
        new = NewBooking(budget=budget, gpus=gpus, since=day(since), until=day(until), **rest)
        with self.database.writing() as session:
            lead = session.get_one(UserRow, "lead")
            return bookings.store_booking(session, lock_site(session), load_budgets(session), lead, new, TODAY)

    def cannot_book(self, *arguments, **rest):
        with pytest.raises(ProblemError) as refused:
            self.book(*arguments, **rest)
        return str(refused.value)


@pytest.fixture
def tree(database):
    return BookedTree(database)


def day(number):
    return to_datetime(TODAY + number * DAY)


def share(path, weight):
    return {"op": "set_share", "path": path, "share": weight}


def test_bookings_sum_to_no_more_than_the_share_at_any_moment(tree):
    for gpus, since, until in ((6, 1, 3), (6, 3, 5), (2, 0, 9)):
        tree.book(gpus, since, until)
    assert tree.cannot_book(1, 0, 2).startswith(
        f"The share of lab/a comes to 8 GPUs of the 16 on paris at {day(1):%Y-%m-%d %H:%M:%S} UTC, and it would have "
        "9 booked: 6 GPUs for booking 1, 2 GPUs for booking 3, 1 GPU for this booking."
    )
    assert [tree.book(6, 0, 1).id, tree.book(8, 0, 9, "lab/b").id, tree.book(8, 0, 9, cluster="ohio").id] == [4, 5, 6]


def test_a_cap_counts_the_bookings_of_all_leaves_and_clusters_below_it(tree):
    tree.edit({"op": "set_cap", "path": "lab", "cap": 10})
    tree.book(8, 0, 2)
    assert "lab is capped at 10 GPUs" in tree.cannot_book(3, 1, 3, "lab/b", cluster="ohio")
    assert "would have 8 booked: 8 GPUs for booking 1" in tree.refusal({"op": "set_cap", "path": "lab/a", "cap": 7})


def test_bookings_keep_to_regions_through_edits_and_settings(tree):
    tree.edit(rule("lab", regions=["us"]))
    assert "budget lab allows us, but paris lies in eu" in tree.cannot_book(1, 0, 1, cluster="paris")
    assert tree.book(1, 0, 1).cluster == "ohio"
    assert "lab/a may not use ohio" in tree.refusal(rule("lab", regions=["eu"]))
    for clusters, words in (
        ([CLUSTERS[0]], "Region us is left out, but budget lab names it"),
        ([{"name": "paris", "region": "us"}], "Cluster ohio is left out, but booking 1 is there"),
        ([{"name": "paris", "region": "us"}, {"name": "ohio", "region": "eu"}], "lab/a may not use ohio"),
    ):
        with tree.database.reading() as session, pytest.raises(ProblemError, match=words):
            check_settings_keep_bookings(
                session, SiteSettings(clusters=CLUSTERS), SiteSettings(clusters=clusters), tree.budgets, TODAY
            )


def test_no_edit_takes_away_what_is_booked(tree):
    tree.book(6, 5, 7)
    for change, words in (
        (share("lab/b", 3), "comes to 4 GPUs"),
        ({"op": "create", "path": "rival"}, "comes to 4 GPUs"),
        ({"op": "archive", "path": "lab"}, "lab/a cannot be archived while it has booking 1"),
        ({"op": "create", "path": "lab/a/below"}, "cannot be given children"),
    ):
        refusal = tree.refusal(change)
        assert words in refusal
        assert "`allot bookings cancel ID`" in refusal
    brief = tree.edit(share("lab/b", 3), until=5)
    assert tree.edit(share("lab/b", 3), since=7).dated
    with pytest.raises(ProblemError, match="comes to 4 GPUs"), tree.database.writing() as session:
        dated_edits.move_end(
            session, session.get_one(UserRow, "admin"), int(brief.dated.id), NewEnd(until=day(6)), TODAY
        )
    assert tree.on_day(5) == {"a": 1, "b": 1}


def test_a_share_for_a_time_is_booked_only_for_that_time(tree):
    first = tree.edit(share("lab/a", 3), until=2)
    tree.edit(share("lab/a", 7), since=1, until=4)
    assert f"8 GPUs of the 16 on paris at {day(4):%Y-%m-%d}" in tree.cannot_book(12, 0, 5)
    tree.book(12, 0, 4)
    tree.book(2, 1, 4)
    with pytest.raises(ProblemError, match="would have 12 booked"), tree.database.writing() as session:
        dated_edits.cancel(session, session.get_one(UserRow, "admin"), int(first.dated.id))
    assert [tree.on_day(number)["a"] for number in (0, 1, 2, 4)] == [3, 7, 7, 1]


def test_a_leaf_that_lost_its_nodes_blocks_only_edits_that_make_it_worse(tree):
    tree.book(8, 0, 9)
    with tree.database.writing() as session:
        session.get_one(NodeStatusRow, "paris").gpus = 8
    assert tree.edit({"op": "rename", "path": "lab/b", "name": "c"}, share("lab/a", 3)).applied
    assert "comes to 4 GPUs" in tree.refusal(share("lab/a", 1))


def test_a_siblings_regions_leave_more_to_book_and_cannot_then_be_lifted(tree):
    tree.edit(rule("lab/a", regions=["eu"]))
    tree.book(16, 1, 2, "lab/b", cluster="ohio")
    assert "would undercut what is booked" in tree.refusal(rule("lab/a", regions=[]))
    wanted = NewTimeRequest(budget="lab/a", gpus=4, reason="x", cluster="ohio")
    with pytest.raises(ProblemError, match="regions of lab/a rule out ohio"), tree.database.writing() as session:
        time_requests.ask(session, session.get_one(UserRow, "admin"), wanted, TODAY)

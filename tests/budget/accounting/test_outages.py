"""The ledger counts by when things happened, however late and in whatever order the scheduler hears of them."""

import contextlib
import random

import pytest

from allot_budget.accounting import ledger
from allot_core.base.policy import DAY, HOUR, MINUTE
from allot_protocol.base.problems import ProblemError
from allot_scheduler.inputs import outbox
from allot_store.snapshot.site_reader import load_history
from tests.budget.world import LEAVES, MIDNIGHT, PEOPLE, World

ON_SQLITE = pytest.mark.parametrize("new_database", ["sqlite"], indirect=True)


@pytest.fixture
def world(database, monkeypatch):
    return World(database, monkeypatch)


def check_books(world):
    """Entitlement is kept in thousandths of a GPU, which may add up to 0.72 GPU-minutes in a day."""
    expected = {key: float(minutes) for key, minutes in world.books.figures(world.start, world.now).items()}
    for _ in ("worked out", "settled"):
        found = world.ledger()
        for figures, slack in ((("used", "free"), 0), (("entitled", "owed"), 0.73)):
            ours, theirs = ({key: n for key, n in each.items() if key[1] in figures} for each in (found, expected))
            assert ours == pytest.approx(theirs, abs=slack)
        ledger.settle(world.database, world.now)
    check_standings(world)


def check_standings(world):
    with world.database.reading() as session:
        reread = load_history(session, world.now)[0].clusters["main"].fair_share
    reread.advance(world.now)
    (in_memory := world.scheduler.site.clusters["main"].fair_share).advance(world.now)
    leaves = world.scheduler.site.tree.budgets
    assert [in_memory.standing(leaf) for leaf in leaves] == [reread.standing(leaf) for leaf in leaves]


def test_bookings_that_end_in_an_outage_are_each_charged_until_their_own_end(world):
    world.book("a", 4, 3 * HOUR)
    world.wait(0)
    world.wait(MINUTE)
    world.book("a", 4, HOUR)
    world.wait(0)
    world.outage()
    world.come_back(5 * HOUR)
    assert world.hours("used", "a") == world.hours("owed", "a") == 16
    check_books(world)


@ON_SQLITE
def test_a_booking_cancelled_just_before_its_end_counts_from_then_though_the_ring_is_lost(world):
    booking = world.book("a", 4, HOUR)
    world.wait(0)
    world.wait(HOUR - 900)
    world.cancel_booking(booking)
    world.scheduler.step({}, False, world.now + 900)
    with world.database.reading() as session:
        (charge,) = load_history(session, world.now + 900)[1]
    assert charge.until - charge.since == HOUR - 900


@ON_SQLITE
@pytest.mark.parametrize("events_at_once", [2, 1000])
def test_a_cancelled_booking_and_a_moved_job_count_from_then_also_behind_a_backlog(world, monkeypatch, events_at_once):
    monkeypatch.setattr(outbox, "EVENTS_AT_ONCE", events_at_once)
    booking = world.book("c", 4, 5 * HOUR)
    world.submit("a", 2, 4 * HOUR)
    world.wait(0)
    world.outage()
    for _ in range(3):
        world.submit(None, 1, HOUR)
    world.wait(30 * MINUTE)
    world.cancel_booking(booking)
    world.move_jobs("a", "b")
    world.wait(HOUR)
    world.move_jobs("b", "a")
    world.wait(3 * HOUR)
    world.move_jobs("a", "c")
    world.come_back(2 * HOUR)
    assert [world.hours("used", leaf) for leaf in LEAVES] == [2 * 3, 2 * 1, 4 * 0.5]
    check_books(world)


@ON_SQLITE
def test_a_job_on_a_booking_is_heard_to_have_ended_after_that_is_over_and_a_restart(world):
    world.book("a", 8, 3 * HOUR)
    world.wait(0)
    world.submit("a", 4, HOUR)
    world.wait(0)
    world.outage()
    world.wait(5 * HOUR)
    for _ in range(2):
        world.restart()
        world.exchange(nodes=[])
    world.exchange()
    people = {row.person: row.used_gpu_seconds / 3600 for row in world.usage("person")}
    assert (people, world.hours("used", "a")) == ({"ann": 4, None: 20}, 24)
    assert [row.person for row in world.usage("person", person="ann")] == ["ann"]
    check_books(world)


@ON_SQLITE
@pytest.mark.parametrize(("answers_again", "hours"), [(False, 8 * 1), (True, 8 * 4)])
@pytest.mark.slow
def test_a_booking_on_a_node_that_is_lost_ends_at_its_last_sign_of_life(world, answers_again, hours):
    world.book("a", 8, 4 * HOUR)
    world.wait(0)
    world.submit("a", 4, DAY)
    world.wait(0)
    world.wait(HOUR)
    (node,) = {hold.gpu[0] for hold in world.books.holds}
    agent = world.agents.pop(node)
    world.outage()
    world.come_back(3 * HOUR)
    world.wait(2 * HOUR)
    world.agents |= {node: agent} if answers_again else {}
    world.wait(HOUR)
    assert world.hours("used", "a") == hours + (4 * 3 if answers_again else 0)


@ON_SQLITE
@pytest.mark.parametrize("is_scheduler_first", [False, True])
@pytest.mark.slow
def test_a_dated_edit_counts_until_its_date_though_the_whole_site_was_down(world, is_scheduler_first):
    world.edit("a", "share", 4, until=world.now + HOUR)
    world.wait(0)
    world.outage()
    world.has_budget_service = False
    world.come_back(5 * HOUR) if is_scheduler_first else world.wait(5 * HOUR)
    world.has_budget_service = True
    world.come_back()
    assert world.hours("entitled", "a") == 16 * 1 + 8 * 4
    check_books(world)


@ON_SQLITE
@pytest.mark.slow
def test_calendars_are_followed_through_an_outage_with_the_tree_of_each_time(new_database, monkeypatch):
    def entitled(*, is_down):
        world = World(new_database(), monkeypatch)
        world.edit("a", "calendar", {"zone": "UTC"})
        world.wait(0)
        if is_down:
            world.outage()
        for hour in range(40):
            if hour == 14:
                world.edit("b", "share", 3)
                world.wait(0)
            world.wait(HOUR)
        world.come_back()
        return {key: minutes for key, minutes in world.ledger().items() if key[1] == "entitled"}

    followed = entitled(is_down=False)
    assert followed[MIDNIGHT // DAY - 1, "entitled", "a", "main"] < 8 * 120, "at night it has less than its third"
    assert entitled(is_down=True) == followed


@ON_SQLITE
@pytest.mark.parametrize("order", ["budget service first", "scheduler first", "scheduler stays"])
@pytest.mark.slow
def test_late_steps_count_from_their_dates_across_calendars_and_nodes_that_joined(new_database, monkeypatch, order):
    def entitled(order):
        world = World(new_database(), monkeypatch)
        world.edit("a", "calendar", {"zone": "UTC"})
        world.edit("b", "share", 4, until=world.now + HOUR)
        world.edit("c", "calendar", {"zone": "Asia/Tokyo"}, world.now + 3 * HOUR, world.now + DAY * 9)
        world.wait(0)
        world.has_budget_service = order is None
        if order in ("budget service first", "scheduler first"):
            world.outage()
        for hour in range(30):
            if hour in (2, 16):
                world.join("main")
                world.wait(0)
            world.wait(HOUR)
        if order == "scheduler first":
            world.come_back()
        world.has_budget_service = True
        world.wait(0) if world.scheduler else world.come_back()
        check_standings(world)
        return {key: minutes for key, minutes in world.ledger().items() if key[1] == "entitled"}

    assert entitled(order) == entitled(None)


@ON_SQLITE
def test_a_late_step_does_not_take_an_edit_that_came_before_it_back_in_time(world):
    world.edit("a", "share", 4, until=world.now + HOUR)
    world.has_budget_service = False
    world.wait(0)
    world.wait(2 * HOUR)
    world.edit("b", "share", 4)
    world.has_budget_service = True
    world.wait(HOUR)
    assert [world.hours("entitled", leaf) for leaf in "ab"] == [16 * 2 + 4, 4 * 2 + 16]


def act(world, dice, bookings, dated_until):
    leaf, other = dice.sample(LEAVES, 2)
    minutes = dice.randrange(20, 400) * MINUTE
    match dice.choices(
        ["submit", "cancel", "book", "unbook", "move", "edit", "date", "join"], [8, 2, 5, 2, 3, 2, 2, 0.3]
    ):
        case ["submit"]:
            world.submit(dice.choice([leaf, leaf, leaf, None]), dice.choice([1, 2, 4]), minutes, dice.choice(PEOPLE))
        case ["cancel"] if world.books.jobs:
            world.cancel(dice.choice(list(world.books.jobs)[-6:]))
        case ["book"]:
            bookings.append(world.book(leaf, dice.choice([1, 2, 4]), minutes, dice.choice([0, 0, HOUR])))
        case ["unbook"] if bookings:
            world.cancel_booking(dice.choice(bookings[-3:]))
        case ["move"]:
            world.move_jobs(leaf, other)
        case ["edit"]:
            terms = [
                ("share", dice.randint(1, 3)),
                ("cap", dice.choice([4, 6, None])),
                ("regions", dice.choice([[], ["eu"]])),
            ]
            world.edit(leaf, *dice.choice(terms))
        case ["date"] if dated_until.get(leaf, 0) <= world.now:
            since = world.now + dice.choice([0, 45 * MINUTE])
            world.edit(leaf, "share", dice.randint(4, 6), since, since + minutes + HOUR)
            dated_until[leaf] = since + minutes + HOUR
        case ["join"]:
            world.join(dice.choice(["main", "far"]))


@ON_SQLITE
@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 18))])
@pytest.mark.slow
def test_a_history_with_outages_matches_books_that_were_kept_apart(world, seed):
    """Over two midnights, with the scheduler away for about half of the time."""
    dice, bookings, dated_until = random.Random(seed), [], {}
    while world.now < MIDNIGHT + DAY + 3 * HOUR:
        world.wait(dice.randrange(1, 40) * MINUTE)
        with contextlib.suppress(ProblemError):
            act(world, dice, bookings, dated_until)
        ledger.settle(world.database, world.now)
        if dice.random() < 0.12:
            if world.scheduler:
                world.outage()
                continue
            for heard in ([], dice.sample(sorted(world.agents), 2)):
                world.restart()
                world.exchange(heard)
        world.exchange()
    world.come_back()
    check_books(world)

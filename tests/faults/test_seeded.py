from collections import Counter

import pytest

from allot_agent.control_plane.state import NodeState
from allot_core.bookings import booked_charges
from allot_core.model.jobs import Attempt
from allot_core.model.nodes import Node
from allot_scheduler import leader
from allot_scheduler.outputs import orders
from allot_store.backups import identifiers
from tests.faults.seeded.store import Store
from tests.faults.seeded.world import World, run_seed
from tests.faults.seeds import scratch

pytestmark = pytest.mark.slow

SEEDS = range(200)


@pytest.fixture(scope="module")
def store():
    with scratch(Store) as store:
        yield store


def test_the_guarantees_hold_for_every_seed(store):
    happened = sum((run_seed(seed, store) for seed in SEEDS), Counter())
    rare = ["stale leader is refused", "fence stops a job", "attempt ends lost", "crash after a commit"]
    rare += ["process is stopped: replica_lost", "node shrinks", "long outage", "booking holds GPUs", "restore"]
    assert all(happened[what] for what in [*rare, "booking is cancelled", "process is stopped: forgotten"])


def test_a_replica_that_ended_before_a_restore_is_not_charged_on_after_a_takeover(store):
    assert run_seed(2618, store)["restore"]


def test_a_late_report_of_a_failed_launch_does_not_end_the_launch_that_followed(store):
    assert run_seed(6773, store)["node shrinks"]


def test_a_seed_replays_exactly_in_another_database(store):
    traces = [], []
    with scratch(Store) as other:
        for trace, database in zip(traces, (store, other), strict=True):
            World(8237, database, trace.append).run()
    assert traces[0] == traces[1] != []


def obey_any_orders(self, message):
    self._orders, self._orders_are_fresh = message, True
    return True


@pytest.mark.parametrize(
    ("owner", "name", "bug", "caught_as"),
    [
        (NodeState, "ordered", obey_any_orders, "ran twice|4: a job was stopped"),
        (Attempt, "is_protected", lambda *_: False, "3: "),
        (orders, "_FENCE", 3, "7: attempts overlap"),
        (leader, "_RENEW", leader.update(leader.LeaderRow).where(leader.bindparam("ours") > 0), "was replaced"),
        (Node, "lacks_devices_of", lambda *_: False, "a GPU that is gone|IndexError"),
        (booked_charges, "booking_ended", lambda *_: None, "6: booking"),
        (identifiers, "leave_gaps", lambda *_: None, "given out twice|ran twice"),
    ],
    ids=["late orders", "no protection", "a late fence", "no epoch", "no shrinking", "late endings", "no gaps"],
)
def test_a_planted_bug_is_caught_and_its_seed_is_named(store, monkeypatch, owner, name, bug, caught_as):
    monkeypatch.setattr(owner, name, bug)
    with pytest.raises(AssertionError, match=rf"Seed \d+: .*({caught_as}).*Replay it"):
        sum((run_seed(seed, store) for seed in SEEDS), Counter())

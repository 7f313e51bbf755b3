import itertools
from datetime import datetime

import pytest

from allot_core.base.policy import HOUR, MINUTE
from allot_core.health import health_checks, maintenance, repairs, rollouts
from allot_core.model.faults import Cure, Fault, Harm
from allot_core.model.health_records import Action, Ladder, Result, Step
from allot_core.schedule import schedule
from allot_protocol.base.units import from_datetime, to_datetime
from allot_store.snapshot.planned_work import as_rollout, as_window, openings_after
from allot_store.tables.api import RolloutRow, WindowRow
from tests.core.lab import START
from tests.store.stored_lab import StoredLab


def window(**fields):
    return WindowRow(
        **{"author": "root", "cluster": "main", "nodes": [], "since": 0, "length": HOUR, "reason": ""} | fields
    )


@pytest.mark.parametrize(
    ("repeat", "after", "openings"),
    [
        ("0 9 * * TUE#2", "2027-03-01T00:00Z", ["2027-03-09T08:00", "2027-04-13T07:00"]),
        # That night has no half past two, and this one has two.
        ("30 2 * * *", "2027-03-27T12:00Z", ["2027-03-28T01:00", "2027-03-29T00:30"]),
        ("30 2 * * *", "2027-10-30T12:00Z", ["2027-10-31T00:30", "2027-11-01T01:30"]),
        ("30 2 * * *", "2027-10-31T01:10Z", ["2027-11-01T01:30"]),
    ],
)
def test_a_window_repeats_by_the_clocks_of_its_zone(repeat, after, openings):
    time = from_datetime(datetime.fromisoformat(after))
    for expected in openings:
        time = as_window(window(repeat=repeat, zone="Europe/Berlin")).opening_after(time)
        assert to_datetime(time).isoformat().startswith(expected)


def test_a_cancelled_occurrence_lets_its_nodes_work_and_the_next_one_opens(database):
    lab = StoredLab(database, nodes=1, shares={"a": 1})
    node, hourly = lab.site.nodes["n1"], window(id=1, since=START, repeat="0 * * * *", zone="UTC", length=30 * MINUTE)
    first, second, third = itertools.islice(openings_after(hourly, START), 3)

    def cancel(*openings):
        with database.writing() as session:
            hourly.cancelled_openings = list(openings)
            session.merge(hourly)
        maintenance.set_windows(lab.site, [as_window(hourly)], lab.now)
        lab.decide()

    cancel()
    lab.run(first + MINUTE - lab.now)
    assert (node.state, node.closing.opens_at) == ("drained", second)
    cancel(first, second)
    assert (node.state, node.closing.opens_at, lab.rebuilt().nodes["n1"].closing.opens_at) == ("ready", third, third)
    lab.run(HOUR)
    assert node.state == "ready"
    lab.run(HOUR)
    assert node.state == "drained"


def test_a_rebuilt_scheduler_carries_repairs_rollouts_and_windows_on(database):
    lab = StoredLab(database, nodes=6, shares={"a": 1})
    ladder = lab.site.ladder = Ladder((Step("reset_gpu", Action.RESET_GPU, MINUTE),))
    planned = window(since=START + 20 * MINUTE, cluster=None, nodes=["n6"], repeat=None, zone=None)
    what = {"command": ["upgrade"], "reboot": False, "at_once": 1, "timeout": MINUTE}
    rolled = RolloutRow(author="root", created_at=0, nodes=["n4", "n5"], **what)
    with database.writing() as session:
        session.add_all([planned, rolled])
    maintenance.set_windows(lab.site, [as_window(planned)], lab.now)
    rollouts.add_rollout(lab.site, rollout := as_rollout(rolled, lab.site.nodes))
    for number in range(1, 7):
        lab.queue(str(number), "a", gpus=8, min_runtime=5 * MINUTE)
    lab.decide()
    health_checks.node_checked(
        lab.site, lab.site.nodes["n1"], [Fault("xid", "48", Cure.RESET, Harm.CERTAIN, (0,))], [3], lab.now
    )

    def facts(site):
        return [(node.state, node.health, node.drains, node.closing, node.idle) for node in site.nodes.values()]

    for _ in range(30):
        lab.run(MINUTE)
        for node in lab.site.nodes.values():
            if (repair := node.health.repair) and repair.task:
                result = Result.FAILED if node.name == "n1" and repair.tasks else Result.SUCCEEDED
                repairs.task_reported(lab.site, node, repair.task.id, result, "said so")
        (twin := lab.rebuilt()).ladder = ladder
        schedule(twin, lab.now)
        lab.plan()
        assert facts(twin) == facts(lab.site)
        for attempt in lab.attempts:
            lab._launch(attempt)
    assert (rollout.state, [node.state for node in lab.site.nodes.values()]) == (
        "succeeded",
        ["needs_human", "ready", "ready", "ready", "ready", "drained"],
    )

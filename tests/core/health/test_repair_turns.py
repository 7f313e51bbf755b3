"""Nodes may be drained beyond the limit on repairs, but their steps keep to it."""

from allot_core.base.policy import MINUTE
from allot_core.health import repairs
from allot_core.model.endings import EndingKind
from allot_core.model.nodes import ADMIN
from tests.core.health.test_repairs import REBOOT, REMAP, Fleet


def watched(**options):
    """Ten nodes, of which two may be repaired at once."""
    fleet = Fleet(outbreak_nodes=100, **options)
    fleet.most_at_once = 0

    def count(_):
        fleet.most_at_once = max(fleet.most_at_once, len(fleet.in_state("repairing")))

    fleet.observers.append(count)
    return fleet


def test_nodes_that_cannot_launch_are_all_drained_and_repaired_in_turn():
    fleet = watched(ladder=(REBOOT,), max_launch_failures=100)
    fleet.submit("job", hangs=(0,))
    for _ in range(5):
        fleet.exits("job", kind=EndingKind.NODE_FAULT, detail="no folder")
    fleet.exits("job")
    assert len(fleet.in_state("drained")) == 5
    assert sum("steps wait for their turn" in event.text for event in fleet.events) == 3
    fleet.run(5 * MINUTE, until=lambda: fleet.in_state("repairing"))
    for _ in range(5):
        fleet.does(name := fleet.in_state("repairing")[-1], "reboot")
        fleet.does(name, "verification")
    assert (fleet.most_at_once, len(fleet.in_state("ready")), fleet.calls) == (2, 10, [])


def test_sick_nodes_that_an_admin_resumes_together_wait_their_turn_unless_one_is_asked_for():
    fleet, names = watched(), ["n1", "n2", "n3", "n4"]
    for name in names:
        fleet.site.drain(fleet.site.nodes[name], ADMIN, "fans", fleet.now)
        fleet.finds(name, REMAP)
    fleet.run(5 * MINUTE)
    for name in names:
        fleet.site.resume(fleet.site.nodes[name], ADMIN)
    fleet.decide()
    assert fleet.in_state("repairing") == ["n1", "n2"]
    repairs.ask_for_repair(fleet.site, fleet.site.nodes["n4"], "admin", fleet.now)
    fleet.decide()
    assert fleet.in_state("repairing") == ["n1", "n2", "n4"]

"""A job that fills a disk fails there. Those that it harms run again."""

import pytest

from allot_core.base.policy import HOUR, MINUTE
from allot_core.health import health_checks
from allot_core.lifecycle import node_lifecycle
from allot_core.model.faults import DISK, Fault, Harm
from tests.core.health.test_repairs import Fleet


def filled_by(job):
    return Fault(DISK, f"the disk is full after job {job.id} wrote 2T", harm=Harm.POSSIBLE, culprits=((job.id, 1),))


@pytest.mark.parametrize("exits_first", [False, True])
def test_it_is_stopped_though_protected_and_not_retried_while_its_neighbour_is_excused(exits_first):
    fleet = Fleet()
    culprit = fleet.running("culprit", gpus=2, on=["n1"], protected_for=HOUR, retries=3)
    fleet.running("beside", gpus=2, on=["n1"], protected_for=HOUR)
    assert fleet.finds("n1", filled_by(culprit)).stopped == {"culprit"}
    if exits_first:
        fleet.exits("culprit", code=1)
    fleet.exits("beside", code=1)
    fleet.run(10 * MINUTE)
    assert (culprit.state, fleet.outcomes("culprit"), fleet.outcomes("beside")) == (
        "failed",
        ["failed"],
        ["lost", None],
    )
    assert culprit.note.startswith(f"It filled a disk of n1: the disk is full after job {culprit.id} wrote 2T.")


def test_a_gang_is_not_excused_because_its_other_node_was_heard_first():
    fleet = Fleet()
    gang = fleet.running("gang", gpus=8, replicas=2, on=["n1", "n2"], protected_for=HOUR)
    fleet.finds("n2", Fault(DISK, "the disk is full", harm=Harm.POSSIBLE))
    fleet.exits("gang", replica=1, code=1)
    fleet.finds("n1", filled_by(gang))
    fleet.run(10 * MINUTE)
    assert (gang.state, gang.note.startswith("It filled a disk of n1")) == ("failed", True)


def test_one_that_is_named_only_after_its_node_began_to_drain_does_not_run_again():
    fleet = Fleet()
    culprit = fleet.running("culprit", gpus=2, on=["n1"], protected_for=HOUR)
    node_lifecycle.force_drain(fleet.site, fleet.site.nodes["n1"], "admin", fleet.now)
    fleet.finds("n1", filled_by(culprit))
    fleet.run(10 * MINUTE)
    assert (culprit.state, fleet.outcomes("culprit")) == ("failed", ["failed"])


def test_one_that_had_finished_has_succeeded_and_a_session_is_parked():
    fleet = Fleet()
    done = fleet.running("done", gpus=2, on=["n1"])
    session = fleet.running("session", gpus=2, on=["n1"], kind="session", wanted_attempts=1)
    health_checks.node_checked(fleet.site, fleet.site.nodes["n1"], [filled_by(done), filled_by(session)], (), fleet.now)
    fleet.exits("done")
    fleet.run(10 * MINUTE)
    assert (done.state, session.gate) == ("succeeded", "parked")

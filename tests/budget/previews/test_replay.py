"""Without an edit, a preview's replay gives what really happened, whatever the site uses."""

import pytest

from allot_budget.previews.effects import compute_effects
from allot_core.base import dimensions
from allot_core.base.policy import HOUR, MINUTE
from allot_core.base.resources import Topology
from allot_core.bookings import reserving
from allot_core.lifecycle import node_lifecycle
from allot_core.model.booked_slots import BookingState
from allot_core.model.nodes import Devices
from allot_store import journal
from allot_store.tables.api import BookingRow
from tests.core.lab import hardware
from tests.store.stored_lab import StoredLab

SHARES = {"a": 1, "b": 1}


def replayed(site):
    """Each leaf's GPU-hours, and its longest wait in hours."""
    site.plan()
    courses = {
        leaf.path: leaf.without_edit for leaf in compute_effects(site.database, (), {}, site.now, lambda _: None).leaves
    }
    return {path: (round(each.gpu_hours, 1), round(each.p90_wait_seconds / 3600, 1)) for path, each in courses.items()}


def test_mig_jobs_wait_for_instances_and_pay_their_part(database):
    site, half = StoredLab(database, shares=SHARES), dimensions.Dimension("3g.40gb", 500)
    sliced = hardware(8)._replace(gpus=7, named=dimensions.counted([half] * 2))
    node_lifecycle.set_hardware(site.site, site.site.nodes["n1"], sliced, Devices((half, half)))
    for job in "1234":
        site.submit(job, "a", gpus=0, mig=half.name, runtime=2 * HOUR, min_runtime=2 * HOUR)
    site.run(5 * HOUR)
    assert replayed(site) == {"a": (4, 2)}


@pytest.mark.parametrize(
    ("wish", "hours"),
    [
        ({}, 0),
        ({"topology": Topology("rack", True)}, 2),
        ({"exclude": ["n1", "n3"]}, 2),
        ({"nodelist": ["n2", "n4"]}, 2),
    ],
)
@pytest.mark.slow
def test_gangs_keep_to_their_racks_and_nodes(database, wish, hours):
    racks = {"topology": {"rack": {"a": "n[1-2]", "b": "n3", "c": "n4"}}}
    site = StoredLab(database, nodes=4, shares=SHARES, places={"clusters": {"main": racks}})
    for job in "12":
        site.submit(job, "a", gpus=8, replicas=2, runtime=2 * HOUR, min_runtime=2 * HOUR, **wish)
    site.run(5 * HOUR)
    assert replayed(site) == {"a": (64, hours)}


@pytest.mark.parametrize("cancelled", [False, True])
def test_a_booking_keeps_its_gpus_from_others_and_is_charged_until_it_ends(database, cancelled):
    site = StoredLab(database, shares=SHARES)
    booking = site.book("b", 4, after=0, length=(9 if cancelled else 3) * HOUR)
    site.submit("1", "a", gpus=8, runtime=HOUR)
    site.run(3 * HOUR)
    if cancelled:
        reserving.end_booking(site.site, booking, BookingState.CANCELLED, "", site.now)
        entry = {"at": site.now, "actor": "lead", "action": "booking.cancel", "subject": "bookings/1", "details": {}}
        with database.writing() as session:
            session.get_one(BookingRow, 1).cancelled_by = "lead"
            journal.audit_all(session, [entry])
    site.run(2 * HOUR)
    assert replayed(site) == {"a": (8, 3), "b": (12, 0)}


def test_a_service_keeps_its_gpus_however_far_over_its_share_it_is(database):
    site = StoredLab(database, shares={"a": 1000, "b": 1})
    site.serve("b", gpus=2, replicas=2)
    site.run(MINUTE)
    site.submit("5", "a", gpus=8, runtime=HOUR)
    site.run(20 * HOUR - MINUTE)
    assert replayed(site) == {"a": (0, 20), "b": (80, 0)}

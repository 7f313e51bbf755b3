"""stored/ holds a database as each schema wrote it. Add a file for a new schema, and never change an old one."""

import contextlib
import sqlite3
from pathlib import Path

import pytest

from allot_api.routes.jobs.progress import progress_of
from allot_core.base.policy import HOUR, MINUTE, SECOND
from allot_core.schedule import schedule
from allot_store.budget_edits.future import load_grants
from allot_store.db.database import Database
from allot_store.db.revisions import REVISIONS
from allot_store.schema import migrate
from allot_store.snapshot.site_reader import load_site
from allot_store.tables.budget import DatedEditRow, TimeRequestRow
from tests.core.lab import START


@pytest.mark.parametrize("revision", REVISIONS)
def test_a_database_of_every_schema_opens_whole(revision, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "old.db")) as connection:
        connection.executescript((Path(__file__).parent / "stored" / f"{revision}.sql").read_text())
    with contextlib.closing(Database(f"sqlite:///{tmp_path}/old.db")) as database:
        migrate(database)
        with database.reading() as session:
            site = load_site(session, now := START + 3 * MINUTE)
            progress = progress_of(session, 2)

    assert schedule(site, now).decisions == 0
    states = {job.id: job.state for job in site.jobs.values()}
    later = {job: states.pop(job) for job in list(states) if int(job) > 100}
    assert states == {"2": "running", "3": "stopping", "4": "queued", "5": "queued", "6": "queued"}
    assert site.jobs["3"].attempt.stop.displacer.job_id == "4"
    assert (site.jobs["4"].promise.firm, site.jobs["4"].promise.start_by) == (True, now + MINUTE)
    assert site.jobs["5"].promise.start_by == START + 2 * MINUTE + 2 * HOUR + 10 * SECOND
    assert site.clusters["main"].fair_share.used_by("a", "a-person") == 8000 * (MINUTE + 2 * HOUR)
    if revision >= "0005":
        sick, rolled = site.nodes["sick"], site.nodes["rolled"]
        assert (sick.state, sick.unusable, sick.health.slate, sick.health.returns) == (
            "needs_human",
            {0, 1},
            2,
            [START],
        )
        assert ([*sick.health.failing], sick.closing.reason) == (["xid", "launches"], "firmware")
        assert [fault.check for fault in sick.health.faults] == ["xid", "launches"]
        assert str(sick.health.repair.tasks[1]) == "reset_gpu failed (it exited with 1)"
        assert (rolled.state, rolled.health.repair.task.step) == ("repairing", site.rollouts["1"].step)
    if revision >= "0006":
        assert later == {"101": "running", "102": "running", "103": "running", "104": "queued", "105": "queued"}
        sliced, elastic, serving, standby, flexible = (site.jobs[job] for job in later)
        assert (sliced.attempt.replicas[0].gpus, sliced.attempt.charge.rate) == ((8,), 500)
        assert (elastic.shape.replicas, elastic.replica_range, elastic.shape.topology) == (3, (2, 4), ("rack", True))
        (slot,) = site.bookings["1"].slots
        assert (site.nodes["far1"].booked_slot_under(serving.attempt.replicas[0]), standby.gate) == (slot, "service")
        assert (flexible.gate, flexible.itinerary.slot.since, flexible.wishes.regions) == (
            "flexible",
            START + 2 * HOUR,
            ("eu",),
        )
        assert site.unused_bookings["far", "c"] == 1000
        budget = site.tree.budgets["c"]
        assert (budget.regions, budget.calendar.zone.key, budget.order) == (("eu",), "Asia/Tokyo", "shortest_first")
        assert flexible.forecast == HOUR
    if revision >= "0007":
        assert (progress.left, progress.busy_cores, progress.attempt) == (599, [7.5, 8], 1)


def test_requests_that_schema_0007_left_approved_have_ended_if_their_grants_have(tmp_path):
    fates = [("active", 9, "approved"), ("over", 9, "ended"), ("cancelled", 9, "ended"), ("over", None, "approved")]
    with contextlib.closing(sqlite3.connect(tmp_path / "old.db")) as connection, connection:
        connection.executescript((Path(__file__).parent / "stored" / "0007.sql").read_text())
        for number, (state, until, _) in enumerate([*fates, ("active", 9, "ended")], 1):
            note, patch = f"x (request {number} of ann)", '[["a", "share", 1, 3]]'
            request = [number, "ann", "a", "main", 12, "x", 0, "approved", 9, "lead", None]
            dated = [number, "lead", note, state, 5, patch, "{}", "[]", until, None]
            for table, row in (("time_requests", request), ("dated_edits", dated)):
                connection.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)
            connection.execute("INSERT INTO revisions VALUES (?, 5, 'lead', ?, '[]', ?)", [10 + number, note, patch])
        connection.execute("INSERT INTO revisions VALUES (20, 6, 'lead', '(reverts version 15)', '[]', NULL)")
    with contextlib.closing(Database(f"sqlite:///{tmp_path}/old.db")) as database:
        migrate(database)
        with database.reading() as session:
            states = [session.get_one(TimeRequestRow, number).state for number in range(1, 6)]
            grants, reverted = load_grants(session), session.get_one(DatedEditRow, 5)
    assert (states, reverted.state) == ([*(state for *_, state in fates), "ended"], "cancelled")
    assert [(grant.request, grant.weight, grant.edit) for grant in grants] == [(1, 3, 1), (4, 3, 4)]

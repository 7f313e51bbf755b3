"""Sweeps with long lists of jobs to wait for, and of nodes, through the real scheduler and database."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from sqlmodel import select

from allot_api.admission.references import References
from allot_api.infra.site_cache import SiteCache
from allot_api.infra.vault import Vault
from allot_api.jobs.groups import store_sweep
from allot_api.jobs.retrying import Retry
from allot_core.model.job_states import JobState
from allot_protocol.jobs.groups import Sweep
from allot_scheduler.scheduler import Scheduler
from allot_store.blobs.stores import FolderStore
from allot_store.repositories.nodes import enrol_node
from allot_store.snapshot.set_aside import RecordKey, RecordKind
from allot_store.tables.api import GroupRow, JobRow, NodeRow, SharedListsRow, UserRow
from allot_store.tables.scheduler import BarrierRow, JobStatusRow
from tests.scheduler.test_scheduler import HARDWARE, Rig


class SweepRig(Rig):
    def __init__(self, database):
        super().__init__(database)
        self.services = SimpleNamespace(site_cache=SiteCache(), references=References(FolderStore(Path()), Vault(None)))

    def waiting_jobs(self, count):
        return [str(self.submit(not_before="1h")) for _ in range(count)]

    def sweep(self, size, limit=None, **spec):
        sweep = Sweep(job={"command": ["x", "{n}"], **spec}, grid={"n": [*range(size)]}, limit=limit)
        with self.database.writing() as session:
            group = store_sweep(self.services, session, session.get(UserRow, "admin"), sweep, None, self.now).id
        self.exchange(rung=True)
        return group

    def members(self, group):
        current = [row for row in self.rows(JobRow) if row.group_id == group and not row.replaced_by]
        return [self.job(row.id) for row in sorted(current, key=lambda row: row.member)]

    def end(self, *jobs):
        for job in jobs:
            self.cancel(int(job))
        self.exchange(rung=True)

    def rows(self, table):
        with self.database.reading() as session:
            return session.connection().execute(select(table)).all()


@pytest.fixture
def rig(database):
    return SweepRig(database)


@pytest.mark.slow
def test_what_is_stored_and_held_for_each_member_does_not_grow_with_its_lists(rig):
    jobs = rig.waiting_jobs(60)
    group = rig.sweep(40, after=jobs[:20], after_failure=jobs[20:40], after_end=jobs[40:])
    last = rig.members(group)[-1]
    assert (last.command, [*last.after, *last.after_failure, *last.after_end]) == (["x", "39"], jobs)

    specs = [row.spec for row in rig.rows(JobRow) if row.group_id]
    kept = [(row.terms["after"], row.gate_details["awaited"]) for row in rig.rows(JobStatusRow)]
    assert [json.dumps(each).count(f'"{jobs[-1]}"') for each in (specs, kept)] == [0, 0]
    assert [len(rig.rows(table)) for table in (SharedListsRow, BarrierRow)] == [1, 1]
    rig.restart()
    assert sum(map(len, rig.scheduler.site.dependents.values())) == 60 + 40


def test_members_start_in_order_once_all_have_ended_also_across_restarts(rig):
    jobs = rig.waiting_jobs(12)
    rig.end(jobs[0])
    group = rig.sweep(3, limit=2, after_end=jobs)
    assert rig.members(group)[0].waiting.message.endswith(f"job {jobs[3]} to end, and for 8 more.")
    rig.end(*jobs[:-1])
    rig.restart()
    assert {job.waiting.message for job in rig.members(group)} == {f"It waits for job {jobs[-1]} to end."}
    rig.end(jobs[-1])
    assert [job.state for job in rig.members(group)] == ["starting", "starting", "queued"]
    assert (rig.rows(BarrierRow), rig.scheduler.site.barriers, rig.scheduler.site.dependents) == ([], {}, {})
    assert rig.members(rig.sweep(1, after_end=jobs))[0].state == "starting"


def test_a_member_that_was_set_aside_meanwhile_starts_when_it_is_back(rig):
    jobs = rig.waiting_jobs(12)
    group = rig.sweep(2, after_end=jobs)
    rig.scheduler = Scheduler(rig.database, rig.lead, rig.now, [RecordKey(RecordKind.JOB, rig.members(group)[1].id)])
    rig.end(*jobs)
    assert [job.state for job in rig.members(group)] == ["starting", "queued"]
    rig.restart()
    assert [job.state for job in rig.members(group)] == ["starting", "starting"]


def test_members_end_with_the_reason_and_are_retried_with_lists_that_are_stored_once_more(rig):
    jobs = rig.waiting_jobs(12)
    group = rig.sweep(3, after=jobs)
    rig.end(jobs[5])
    why = f"It was to run once job {jobs[5]} had succeeded, but that has ended as cancelled."
    assert {(job.state, job.message) for job in rig.members(group)} == {("cancelled", why)}
    assert [job.message for job in rig.members(rig.sweep(1, after=jobs))] == [why]
    with rig.database.writing() as session:
        Retry(rig.services, session, "admin", None, rig.now).members(
            session.get(GroupRow, group), [JobState.CANCELLED], from_scratch=False
        )
    rig.exchange(rung=True)
    retried = [(job.command[1], job.after, job.message) for job in rig.members(group)]
    assert retried == [(member, jobs, why) for member in "012"]
    assert (len(rig.rows(SharedListsRow)), rig.rows(BarrierRow)) == (3, [])


def test_members_keep_off_a_long_list_of_nodes_also_after_a_restart(rig):
    with rig.database.writing() as session:
        for name in (f"n{number}" for number in range(2, 13)):
            enrol_node(session, name, "main", name, "admin")
            session.get_one(NodeRow, name).hardware = HARDWARE
    group = rig.sweep(2, exclude="n[1-11]")
    rig.restart()
    members = rig.members(group)
    assert [(job.state, len(job.exclude)) for job in members] == [("queued", 11)] * 2
    assert [rig.scheduler.site.jobs[members[0].id].shape.lists_allow(name) for name in ("n1", "n12")] == [False, True]

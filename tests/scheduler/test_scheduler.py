"""The real scheduler and database against the agent's real state machine, with messages carried by hand."""

import contextlib
import itertools
from pathlib import Path

import pytest
from sqlmodel import select

from allot_agent.control_plane.state import MoveFence, NodeState, Start, Stop
from allot_api.admission.references import References
from allot_api.admission.submission import Submission, SubmissionWriter
from allot_api.infra.site_cache import SiteCache
from allot_api.infra.vault import Vault
from allot_api.views.jobs import views
from allot_core.base.policy import HOUR, MINUTE, SECOND
from allot_core.model.endings import Ending, EndingKind
from allot_core.model.faults import XID, Cure, Harm
from allot_protocol.base import units
from allot_protocol.jobs.specs import JobSpec
from allot_protocol.models.nodes import PROTOCOL_VERSION
from allot_protocol.settings.site import SiteFile
from allot_protocol.wire.messages import FaultReport, HealthReport
from allot_scheduler.leader import LEASE, ReplacedError, Standby
from allot_scheduler.scheduler import Scheduler
from allot_store import journal
from allot_store.blobs.stores import FolderStore
from allot_store.db.database import Database, DatabaseAwayError
from allot_store.repositories.identity import add_token, digest
from allot_store.repositories.nodes import enrol_node
from allot_store.schema import migrate
from allot_store.seed import seed
from allot_store.tables.api import JobRow, NodeRow, UserRow
from allot_store.tables.scheduler import LeaderRow
from allot_store.tables.shared import OutboxRow

HARDWARE = {
    "gpus": 8,
    "gpu_model": None,
    "protocol": PROTOCOL_VERSION,
    "virtual": True,
    "millicpus": 8000,
    "memory": 2**36,
    "address": "host",
}


class Rig:
    def __init__(self, database, agent_clock_offset=0):
        self.database, self.now, self.offset = database, units.now(), agent_clock_offset
        self.agent, self.instructions = NodeState(itertools.count(5000).__next__), []
        with database.writing() as session:
            seed(session, SiteFile(), "account")
            enrol_node(session, "n1", "main", "token", "admin")
            add_token(session, "admin", "", "secret")
            session.get_one(NodeRow, "n1").hardware = HARDWARE
        self.lead = None
        self.restart()

    def restart(self):
        if self.lead:
            self.lead.resign()
        self.lead = self.standby().try_to_lead()
        self.scheduler = Scheduler(self.database, self.lead, self.now)
        self.exchange()

    def standby(self, clock_offset=0):
        return Standby(self.database, lambda: self.now + clock_offset)

    def exchange(self, *, rung=False, lose_orders=False):
        """The agent reports, and is told. Returns the orders."""
        orders = self.scheduler.step({"n1": self.agent.report(self.now + self.offset)}, rung, self.now).get("n1")
        if orders and not lose_orders:
            self.agent.ordered(orders)
            self.instructions += self.agent.converge(self.now + self.offset)
        return orders

    def submit(self, **spec):
        with self.database.writing() as session:
            submission = Submission(digest("secret"), JobSpec(command=["x"], **spec), None)
            return int(
                SubmissionWriter(SiteCache(), References(FolderStore(Path()), Vault(None)))
                .record(session, [submission], self.now)[0]
                .id
            )

    def cancel(self, job_id):
        with self.database.writing() as session:
            session.get_one(JobRow, job_id).cancelled_by = "admin"
            journal.post(session, journal.Topic.JOB, job_id)

    def job(self, job_id):
        with self.database.reading() as session:
            return views(session, SiteCache(), session.get(UserRow, "admin"), [session.get(JobRow, job_id)])[0]

    def observe(self, job_id, started_at, kind=None):
        ending = kind and Ending(kind, self.now + self.offset, 0)
        self.agent.observed((str(job_id), 1, 0), started_at and started_at + self.offset, ending)


@pytest.fixture
def rig(database):
    return Rig(database)


def test_news_whose_ring_was_lost_is_found_by_the_sweep(rig):
    job = rig.submit()
    rig.exchange()
    assert rig.job(job).state == "queued"
    rig.scheduler.explain(rig.now)
    rig.now = rig.scheduler.wake_at
    rig.exchange()
    assert rig.job(job).state == "starting"
    with rig.database.reading() as session:
        assert session.exec(select(OutboxRow)).all() == []


def test_jobs_cancelled_while_the_scheduler_is_down_all_end_cancelled(rig):
    running, starting, queued = rig.submit(gpus=4), rig.submit(gpus=4), rig.submit(gpus=8)
    rig.exchange(rung=True)
    rig.observe(running, began := rig.now)
    rig.exchange()
    unseen = rig.submit()
    for job in (running, starting, queued, unseen):
        rig.cancel(job)

    rig.now += 10 * SECOND
    rig.restart()
    assert {step.replica[0] for step in rig.instructions if isinstance(step, Stop)} == {str(running), str(starting)}
    rig.observe(running, began, EndingKind.STOPPED)
    rig.observe(starting, None, EndingKind.STOPPED)
    rig.exchange()
    assert [rig.job(job).state for job in (running, starting, queued, unseen)] == ["cancelled"] * 4
    cluster = rig.scheduler.site.clusters["main"]
    (leaf,) = rig.scheduler.site.tree.budgets
    assert (cluster.idle_gpus, cluster.fair_share.used_by(leaf, "admin")) == (8, 8 * 1000 * 10 * SECOND)


@pytest.mark.parametrize("offset", [0, HOUR, -HOUR])
def test_an_agents_clock_makes_no_difference_and_a_late_repeated_ending_counts_once(database, offset):
    rig = Rig(database, agent_clock_offset=offset)
    job, granted = rig.submit(min_runtime="10m"), rig.now
    rig.exchange(rung=True)
    rig.now += 3 * SECOND
    rig.observe(job, granted + SECOND, EndingKind.EXITED)
    rig.now += 5 * SECOND
    for _ in range(2):
        rig.exchange(lose_orders=True)
    (attempt,) = rig.job(job).attempts
    assert units.from_datetime(attempt.protected_until) == granted + 601 * SECOND
    assert units.from_datetime(attempt.ended_at) == granted + 3 * SECOND


def test_lost_orders_are_sent_again_and_late_ones_are_ignored(rig):
    job = rig.submit()
    lost = rig.exchange(rung=True, lose_orders=True)
    rig.now += SECOND
    rig.exchange()
    rig.observe(job, rig.now, EndingKind.EXITED)
    rig.agent.logs_shipped((str(job), 1, 0))
    rig.exchange()
    assert rig.agent.is_empty

    rig.agent.ordered(lost)
    assert rig.agent.converge(rig.now) == []
    assert sum(isinstance(step, Start) for step in rig.instructions) == 1


def test_a_gang_launches_only_when_all_its_replicas_are_ready(rig):
    rig.submit(replicas=2)
    rig.exchange(rung=True)
    assert rig.instructions == []
    rig.restart()
    assert [(step.replica[2], step.port) for step in rig.instructions] == [(0, 5000), (1, 5000)]


def test_a_node_that_has_forgotten_an_attempt_does_not_run_it_twice(rig):
    job = rig.submit()
    rig.exchange(rung=True)
    rig.observe(job, rig.now)
    rig.exchange()
    rig.agent = NodeState(lambda: 1)
    for _ in range(2):
        rig.exchange()
    assert [attempt.outcome for attempt in rig.job(job).attempts] == ["lost", None]
    assert [step.replica[1] for step in rig.instructions if isinstance(step, Start)] == [1, 2]


def test_a_scheduler_that_was_replaced_commits_nothing(rig):
    job = rig.submit()
    rig.now += LEASE
    assert rig.standby().try_to_lead()
    with pytest.raises(ReplacedError):
        rig.exchange(rung=True)
    assert rig.job(job).attempts == []


@pytest.mark.parametrize("clock_offset", [0, -HOUR])
def test_a_standby_takes_over_only_once_the_lease_has_gone_unrenewed(rig, clock_offset):
    standby = rig.standby(clock_offset)
    for _ in range(5):
        rig.now += LEASE - 1
        rig.lead.renew_if_older(0)
        assert standby.try_to_lead() is None
    rig.now += LEASE - 1
    assert standby.try_to_lead() is None
    rig.now += 1
    assert standby.try_to_lead().epoch > rig.lead.epoch


def test_a_leader_that_froze_in_a_transaction_neither_blocks_its_successor_nor_commits(new_postgresql_database):
    url = new_postgresql_database()
    with contextlib.closing(Database(url)) as frozen, contextlib.closing(Database(url)) as other:
        migrate(frozen)
        rig = Rig(frozen)
        successor = Standby(other, lambda: rig.now + LEASE)

        def freeze_while_writing():
            with rig.lead.writing() as session:
                session.get_one(LeaderRow, "scheduler", with_for_update=True).epoch = 99
                session.flush()
                assert successor.try_to_lead().epoch > rig.lead.epoch

        with pytest.raises(DatabaseAwayError):
            freeze_while_writing()
        with pytest.raises(ReplacedError):
            rig.lead.renew_if_older(0)


def test_a_restarted_agent_ignores_the_orders_of_a_replaced_leader(rig):
    job = rig.submit()
    stale = rig.exchange(rung=True, lose_orders=True).model_copy(update={"replicas": []})
    rig.restart()
    agent = NodeState(lambda: 1)
    agent.adopted((str(job), 1, 0), [0], 1, None, rig.now)
    agent.joined(rig.lead.epoch)
    agent.ordered(stale)
    assert agent.converge(rig.now) == []


def test_a_job_that_stops_on_disconnect_starts_only_once_its_node_is_heard_and_is_kept_alive(rig):
    rig.submit(on_disconnect="stop")
    rig.exchange(rung=True)
    assert rig.instructions == []
    rig.now += 1
    rig.exchange()
    (start,) = rig.instructions
    assert start.fenced_until == rig.now + 9 * MINUTE
    rig.now += MINUTE
    rig.exchange()
    assert rig.instructions[1:] == [MoveFence(start.replica, rig.now + 9 * MINUTE)]


def test_after_a_long_outage_nodes_get_their_whole_time_to_report(rig):
    job = rig.submit()
    rig.exchange(rung=True)
    rig.observe(job, rig.now)
    rig.exchange()
    rig.now += 24 * HOUR
    scheduler = Scheduler(rig.database, rig.standby().try_to_lead(), back_at := rig.now)
    for silence, outcome in ((0, None), (10 * MINUTE - 1, None), (10 * MINUTE, "lost")):
        scheduler.step({}, False, back_at + silence)
        assert rig.job(job).attempts[0].outcome == outcome


def test_every_line_of_a_long_queue_is_explained_and_a_new_one_goes_first(rig):
    def explain():
        rig.now += SECOND
        rig.exchange(rung=True)
        rig.scheduler.explain(rig.now)

    rig.submit(gpus=8)
    jobs = [rig.submit(priority=-number) for number in range(70)]
    explain()
    late = rig.submit(priority=-99)
    explain()
    assert rig.job(late).waiting.reason != "new"
    assert "new" in {rig.job(job).waiting.reason for job in jobs}
    for _ in range(2):
        explain()
    assert "new" not in {rig.job(job).waiting.reason for job in jobs}


def test_agents_obey_a_scheduler_whose_database_was_restored_from_a_backup(rig):
    backed_up = rig.lead.epoch
    rig.now += SECOND
    rig.restart()
    rig.agent.newest = (rig.lead.epoch, 1000)
    with rig.database.writing() as session:
        session.get_one(LeaderRow, "scheduler").sqlmodel_update({"epoch": backed_up, "holder": ""})
    rig.now += SECOND
    rig.restart()
    rig.submit()
    rig.exchange(rung=True)
    assert [type(step) for step in rig.instructions] == [Start]


def test_a_fault_that_comes_in_one_report_with_a_failure_excuses_the_job(rig):
    job = rig.submit(gpus=8)
    rig.exchange(rung=True)
    rig.observe(job, began := rig.now)
    rig.exchange()
    rig.now += MINUTE
    rig.agent.observed((str(job), 1, 0), began, Ending(EndingKind.EXITED, rig.now, 1))
    fault = FaultReport(check=XID, detail="GPU 0 reported Xid 94", cure=Cure.RESET, harm=Harm.POSSIBLE, gpus=[0])
    health = HealthReport(slate=0, faults=[fault], foreign=[])
    rig.scheduler.step({"n1": rig.agent.report(rig.now).model_copy(update={"health": health})}, False, rig.now)
    assert (rig.job(job).state, rig.job(job).attempts[0].outcome) == ("queued", "lost")

"""The real scheduler, edits, bookings and agents' state machines on one database and a pretend clock.

What people do and what the hosts run is also written in `Books`, with the times at which it happened.
"""

import itertools
import json
from collections import Counter
from pathlib import Path

from sqlalchemy import text

from allot_agent.control_plane.state import NodeState, Start, Stop
from allot_api.admission import bookings
from allot_api.admission.references import References
from allot_api.admission.submission import Submission, SubmissionWriter
from allot_api.infra.site_cache import SiteCache
from allot_api.infra.vault import Vault
from allot_budget.accounting.usage import usage
from allot_budget.approvals.proposals import Mode, propose
from allot_budget.edits import dated_edits
from allot_core.base.policy import DAY, HOUR
from allot_core.model.endings import Ending, EndingKind
from allot_protocol.base import units
from allot_protocol.jobs.bookings import NewBooking
from allot_protocol.jobs.specs import JobSpec
from allot_protocol.models.budget_edits import Edit, EditTerms
from allot_protocol.models.nodes import PROTOCOL_VERSION
from allot_protocol.models.usage import UsageQuery
from allot_protocol.settings.site import SiteFile
from allot_scheduler.leader import Standby
from allot_scheduler.scheduler import Scheduler
from allot_store import journal
from allot_store.blobs.stores import FolderStore
from allot_store.budget_edits.changes import after_changes
from allot_store.budget_edits.tree import current_version, load_budgets
from allot_store.repositories.identity import add_token, digest
from allot_store.repositories.nodes import enrol_node
from allot_store.repositories.settings import lock_site
from allot_store.seed import seed
from allot_store.tables.api import BookingRow, JobRow, NodeRow, UserRow
from tests.budget.books import Books, Hold, Work

MIDNIGHT = 22_000 * DAY
"""Between a Tuesday and a Wednesday."""
LEAVES, PEOPLE, NEVER = ("a", "b", "c"), ("ann", "bob"), float("inf")
SITE = {
    "clusters": [{"name": "main", "region": "eu"}, {"name": "far", "region": "us"}],
    "budgets": [{"name": leaf, "members": list(PEOPLE)} for leaf in LEAVES],
    "policy": {"unreachable_after": "2h", "lost_after": "3h", "max_min_runtime": "1h"},
}


class World:
    """Three nodes of 8 GPUs in `main`, so that each leaf has 8, and one in `far`."""

    def __init__(self, database, monkeypatch, now=MIDNIGHT - 2 * HOUR):
        self.database, self.start, self.now = database, now, now
        monkeypatch.setattr(units, "now", lambda: self.now)
        self.books, self.agents, self.scheduler, self._lead = Books(LEAVES), {}, None, None
        self._processes, self._run_times, self._booking_ends, self._booked = {}, {}, {}, {}
        self._cancelled, self.has_budget_service = set(), True
        with database.writing() as session:
            seed(session, SiteFile.model_validate(SITE), "account")
            for person in PEOPLE:
                add_token(session, person, "", person)
                session.get_one(UserRow, person).account = person
        for cluster in ("main", "main", "main", "far"):
            self.join(cluster)
        self.restart()
        self.exchange()

    def restart(self):
        """The new scheduler has read the database, and has heard nothing yet."""
        if self._lead:
            self._lead.resign()
        self._lead = Standby(self.database, lambda: self.now).try_to_lead()
        self.scheduler = Scheduler(self.database, self._lead, self.now)

    def outage(self):
        self.scheduler = None

    def wait(self, length):
        """The scheduler hears of what ended meanwhile only afterwards."""
        self.now += length
        if self.has_budget_service:
            dated_edits.take_due_steps(self.database, self.now)
        self.exchange()

    def come_back(self, after=0):
        self.wait(after)
        self.restart()
        self.exchange()

    def exchange(self, nodes=None):
        """These nodes report and obey, until that changes nothing more."""
        self._end_processes()
        names, is_busy = self.agents if nodes is None else nodes, self.scheduler is not None
        while is_busy:
            orders = self.scheduler.step({name: self.agents[name].report(self.now) for name in names}, True, self.now)
            self._note_bookings()
            for name in orders.keys() & self.agents.keys():
                self._obey(name, orders[name])
            is_busy = not orders.keys().isdisjoint(names) or self.scheduler.wake_at <= self.now or self._has_news()
            self.scheduler.explain(self.now)

    def join(self, cluster):
        name = f"n{len(self.books.nodes) + 1}"
        with self.database.writing() as session:
            enrol_node(session, name, cluster, name, "admin")
            hardware = {
                "gpus": 8,
                "gpu_model": None,
                "protocol": PROTOCOL_VERSION,
                "virtual": True,
                "millicpus": 8000,
                "memory": 2**36,
            }
            session.get_one(NodeRow, name).hardware = hardware | {"address": name}
            journal.post(session, journal.Topic.NODE, name=name)
        self.agents[name] = NodeState(itertools.count(5000).__next__)
        self.books.nodes.append((self.now, cluster, 8))

    def submit(self, leaf, gpus, run_time, owner="ann"):
        terms = {"budget": leaf, "min_runtime": "30m"} if leaf else {"budget": "a", "min_runtime": "0"}
        spec = JobSpec(command=["x"], gpus=gpus, clusters=["main"], resumable=True, on_disconnect="continue", **terms)
        with self.database.writing() as session:
            writer = SubmissionWriter(SiteCache(), References(FolderStore(Path()), Vault(None)))
            (job,) = writer.record(session, [Submission(digest(owner), spec, None)], self.now)
        assert not isinstance(job, Exception), job
        self.books.jobs[job.id], self._run_times[job.id] = Work(owner, gpus, [(self.now, leaf)]), run_time
        return job.id

    def cancel(self, job_id):
        with self.database.writing() as session:
            session.get_one(JobRow, int(job_id)).cancelled_by = "admin"
            journal.post(session, journal.Topic.JOB, int(job_id))
        self._cancelled.add(job_id)
        if all(replica[0] != job_id for replica in self._processes):
            self.books.jobs[job_id].ended_at = min(self.now, self.books.jobs[job_id].ended_at)

    def book(self, leaf, gpus, length, after=0):
        times = {"since": units.to_datetime(self.now + after), "until": units.to_datetime(self.now + after + length)}
        with self.database.writing() as session:
            known = (lock_site(session), load_budgets(session), session.get_one(UserRow, "admin"))
            row = bookings.store_booking(session, *known, NewBooking(budget=leaf, gpus=gpus, **times), self.now)
        self._booking_ends[row.id] = leaf, row.until
        return row.id

    def cancel_booking(self, number):
        leaf, until = self._booking_ends[number]
        if self.now < until:
            with self.database.writing() as session:
                (row := session.get_one(BookingRow, number)).cancelled_by = "admin"
                bookings.announce(session, row)
            self._booking_ends[number] = leaf, self.now
            for hold in (hold for key, hold in self._booked.items() if key[0] == number):
                hold.until = self.now

    def edit(self, leaf, name, value, since=None, until=None):
        times = {when: time and units.to_datetime(time) for when, time in (("since", since), ("until", until))}
        with self.database.writing() as session:
            change = {"op": f"set_{name}", "path": leaf, name: value}
            terms = Edit(version=current_version(session), changes=[change], **times)
            admin = session.get_one(UserRow, "admin")
            propose(session, admin, terms, lambda old: after_changes(old, terms.changes), Mode.APPLY, self.now)
        self.books.terms.append((since or self.now, until or NEVER, leaf, name, value))
        self.books.terms.sort(key=lambda term: term[0])

    def move_jobs(self, source, to):
        with self.database.writing() as session:
            admin, terms = session.get_one(UserRow, "admin"), EditTerms(move_jobs={source: to})
            propose(session, admin, terms, lambda old: old, Mode.APPLY, self.now)
        for job in self.books.jobs.values():
            job.payers += [(self.now, to)] if job.payer_at(self.now) == source else []

    def usage(self, *by, **filters):
        with self.database.reading() as session:
            query = UsageQuery(by=by, since=units.to_datetime(self.start).date(), **filters)
            return usage(session, query, self.now).items

    def hours(self, figure, leaf, cluster="main"):
        (row,) = self.usage("budget", budget=leaf, cluster=cluster)
        return getattr(row, f"{figure}_gpu_seconds") / 3600

    def ledger(self):
        """In the form of `Books.figures`."""
        found = Counter()
        for about, figures in (("person", ("used", "free")), ("cluster", ("entitled", "owed"))):
            for row, figure in itertools.product(self.usage("day", "budget", about), figures):
                day = row.day.toordinal() - units.to_datetime(0).toordinal()
                found[day, figure, row.budget, getattr(row, about)] += getattr(row, f"{figure}_gpu_seconds") / 60
        return {key: minutes for key, minutes in found.items() if minutes}

    def _has_news(self):
        with self.database.reading() as session:
            return bool(journal.unhandled(session, journal.FOR_SCHEDULER, 1))

    def _obey(self, name, orders):
        self.agents[name].ordered(orders)
        for step in self.agents[name].converge(self.now):
            if isinstance(step, Start):
                job_id = step.replica[0]
                holds = [Hold((name, gpu), self.books.jobs[job_id], self.now) for gpu in step.launch.gpus]
                self.books.holds += holds
                self._processes[step.replica] = name, self.now, holds
                self.agents[name].observed(step.replica, self.now, None)
            elif isinstance(step, Stop):
                self._end(step.replica, EndingKind.STOPPED, self.now)

    def _end_processes(self):
        for replica, (name, started_at, _) in list(self._processes.items()):
            if name in self.agents and (end := started_at + self._run_times[replica[0]]) <= self.now:
                self._end(replica, EndingKind.EXITED, end)

    def _end(self, replica, kind, at):
        name, started_at, holds = self._processes.pop(replica)
        self.agents[name].observed(replica, started_at, Ending(kind, at, 0))
        self.agents[name].logs_shipped(replica)
        for hold in holds:
            hold.until = at
        if kind is EndingKind.EXITED or replica[0] in self._cancelled:
            self.books.jobs[replica[0]].ended_at = at

    def _note_bookings(self):
        """Which GPUs a booking gets, and when, is the scheduler's decision. When it ends is not."""
        with self.database.reading() as session:
            rows = session.connection().execute(text("SELECT booking_id, CAST(stakes AS TEXT) FROM booking_status"))
            held = {(n, each["node"], gpu) for n, slots in rows for each in json.loads(slots) for gpu in each["gpus"]}
        for key in self._booked.keys() - held:
            hold = self._booked.pop(key)
            hold.until = min(hold.until, self.now)
        for key in held - self._booked.keys():
            leaf, until = self._booking_ends[key[0]]
            self.books.holds.append(self._booked.setdefault(key, Hold(key[1:], leaf, self.now, until)))

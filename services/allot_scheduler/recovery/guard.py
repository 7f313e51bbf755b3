"""Wraps the scheduler so that a record which makes a step fail is set aside, and scheduling goes on without it."""

import contextlib
import logging
import traceback
from collections.abc import Callable, Iterator, Mapping, Set

from sqlmodel import Session

from allot_core.api.scheduling import Site
from allot_protocol.wire.messages import NodeReport, Orders
from allot_scheduler.inputs.outbox import StaleError
from allot_scheduler.inputs.write_offs import write_off
from allot_scheduler.leader import Leadership, ReplacedError
from allot_scheduler.outputs.telemetry import SET_ASIDE, report_plan
from allot_scheduler.recovery.records import store_set_aside
from allot_scheduler.recovery.search import Culprits, Suspect, find_culprits
from allot_scheduler.recovery.suspects import list_suspects
from allot_scheduler.scheduler import Scheduler
from allot_store import journal
from allot_store.db import Database, DatabaseAwayError
from allot_store.snapshot import RecordKey, RecordKind, SetAside, set_aside_records

_NO_RECORDS_FAULT = (DatabaseAwayError, ReplacedError, StaleError)

_log = logging.getLogger(__name__)


class StuckError(Exception):
    """The step fails whatever is left out. The alert has been raised."""


class RecoveringScheduler:
    """Has the interface of a `Scheduler`, and recovers from its failures.

    A new one retries whatever was set aside before.
    """

    def __init__(
        self, database: Database, lead: Leadership, now: int, on_trial: Callable[[], None] = lambda: None
    ) -> None:
        self._database, self._lead, self._on_trial = database, lead, on_trial
        with database.reading() as session:
            self._aside = set_aside_records(session)
        self.node_names: dict[str, None] = {}
        """Names every node that it has known, set aside or not, in the order in which they came."""
        if self._aside:
            self._try_again(now)
        try:
            self._build(now)
        except _NO_RECORDS_FAULT:
            raise
        except Exception as error:
            self._recover(error, {}, now)

    @property
    def site(self) -> Site:
        return self._scheduler.site

    @property
    def wake_at(self) -> int:
        return self._scheduler.wake_at

    def reconnected(self, now: int) -> None:
        self._scheduler.reconnected(now)

    def explain(self, now: int) -> None:
        self._scheduler.explain(now)

    def step(self, reports: Mapping[str, NodeReport], has_events: bool, now: int) -> dict[str, Orders]:
        try:
            orders = self._scheduler.step(reports, has_events, now)
        except _NO_RECORDS_FAULT:
            raise
        except Exception as error:
            self._recover(error, reports, now)
            orders = self._scheduler.step(reports, True, now)
        if len(self.site.nodes) != self._nodes_known:
            self._note_nodes()
        return orders

    @property
    def _records(self) -> set[RecordKey]:
        """Returns the records to leave out.

        An outbox event is not one: it has been dropped, and its id may be used again.
        """
        return {each for each in self._aside if each.kind not in (RecordKind.EVENT, RecordKind.SITE)}

    def _build(self, now: int) -> None:
        self._scheduler = Scheduler(self._database, self._lead, now, self._records, on_commit=report_plan)
        self._note_nodes()

    def _note_nodes(self) -> None:
        set_aside = sorted(name for kind, name in self._aside if kind is RecordKind.NODE)
        self.node_names.update(dict.fromkeys([*self.site.nodes, *set_aside]))
        self._nodes_known = len(self.site.nodes)

    def _recover(self, error: Exception, reports: Mapping[str, NodeReport], now: int) -> None:
        """Finds the records at fault, sets them aside and rebuilds.

        If the step passes on a state that is fresh from the database, only the memory was at fault.
        """
        if RecordKey(RecordKind.SITE) not in self._aside:
            _log.error("A step has failed. Looking for the record that is at fault", exc_info=error)
        inquiry = _Bisection(self._database, self._lead, reports, now, self._on_trial)
        kept = self._records
        culprits = inquiry.among_all(kept) if inquiry.trial(kept) else {}
        if culprits is None:
            self._store(kept, {RecordKey(RecordKind.SITE): error}, now)
            raise StuckError from error
        jobs = {each for each in culprits if each.kind is RecordKind.JOB}
        if jobs and (others := inquiry.in_the_place_of(jobs | kept)):
            kept, culprits = set(), others
        self._store(kept, culprits, now)
        self._build(now)

    def _try_again(self, now: int) -> None:
        """Takes back the set-aside records that now pass.

        If another record fails now, all stay aside until a step has found that one.
        """
        inquiry = _Bisection(self._database, self._lead, {}, now, self._on_trial)
        culprits = inquiry.among(self._aside) if inquiry.trial(set()) else {}
        self._store(self._aside if culprits is None else set(), culprits or {}, now)

    def _store(self, kept: Set[RecordKey], culprits: Culprits, now: int) -> None:
        with self._lead.writing() as session:
            store_set_aside(session, kept, culprits, now)
            self._aside = {*kept, *culprits}
            if ended := write_off(session, SetAside(session, self._aside), now):
                self._aside -= ended
                store_set_aside(session, self._aside, {}, now)
        SET_ASIDE.set(len(self._aside))


class _RolledBackLeadership(Leadership):
    """Writes as the leader does, but rolls every transaction back."""

    @contextlib.contextmanager
    def writing(self) -> Iterator[Session]:
        with contextlib.suppress(_RollBackError), self._database.writing() as session:
            yield session
            session.flush()
            raise _RollBackError


class _RollBackError(Exception):
    pass


class _Bisection:
    """Repeats one step from the database with the same events and reports, leaving out different records each time."""

    def __init__(
        self,
        database: Database,
        lead: Leadership,
        reports: Mapping[str, NodeReport],
        now: int,
        on_trial: Callable[[], None],
    ) -> None:
        self._database, self._reports, self._now, self._on_trial = database, reports, now, on_trial
        self._rehearsal = _RolledBackLeadership(database, lead.epoch, lambda: now)
        with database.reading() as session:
            events = journal.unhandled(session, journal.FOR_SCHEDULER)
            self._tiers = list_suspects(session, events)
        self._last_event = max((row.id for row in events), default=0)
        self.subjects = {each.subject for tier in self._tiers for each in tier}
        self._placed: set[str] = set()
        """The jobs that held GPUs after the last trial that passed."""

    def trial(self, aside: Set[RecordKey]) -> Exception | None:
        self._on_trial()
        try:
            scheduler = Scheduler(self._database, self._rehearsal, self._now, aside, last_event=self._last_event)
            scheduler.step(self._reports, True, self._now)
        except _NO_RECORDS_FAULT:
            raise
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # Each culprit's would else keep a whole site in memory.
            return error
        self._placed = {job.id for job in scheduler.site.jobs.values() if job.attempt}
        return None

    def among(self, subjects: Set[RecordKey]) -> Culprits | None:
        return find_culprits(self._tiers_of(subjects), self.trial)

    def among_all(self, already: Set[RecordKey]) -> Culprits | None:
        return find_culprits(self._tiers_of(self.subjects - already), self.trial, already)

    def in_the_place_of(self, blamed: Set[RecordKey]) -> Culprits | None:
        """Looks for a culprit other than the blamed jobs.

        A node or an edit may fail only when a job comes to it, and it is at fault if such a job runs without it.
        """
        others = self.among({each for each in self.subjects if each.kind is not RecordKind.JOB})
        return others if others and any(RecordKey(RecordKind.JOB, job) in blamed for job in self._placed) else None

    def _tiers_of(self, subjects: Set[RecordKey]) -> list[list[Suspect]]:
        return [[each for each in tier if each.subject in subjects] for tier in self._tiers]

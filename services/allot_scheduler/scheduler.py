"""One scheduler's state, and one step of it. Redis and the clock are the loop's."""

import logging
from collections.abc import Mapping

from allot_core.explain import why_waiting
from allot_core.plan import Plan
from allot_core.policy import SECOND
from allot_core.schedule import schedule
from allot_protocol.messages import NodeReport, Orders
from allot_scheduler.leader import Lead
from allot_scheduler.news import apply_news, needs_rebuild
from allot_scheduler.orders import Dispatcher
from allot_scheduler.reports import apply_report
from allot_store import journal
from allot_store.database import Database
from allot_store.site_reader import load_site
from allot_store.site_writer import Waits, save_changes, save_waits
from allot_store.tables.journals import OutboxRow

_SWEEP = 2 * SECOND
_SIGNS_OF_LIFE = 10 * SECOND
_WAITS = SECOND // 5
_WAITS_PER_LINE = 2
_NEWS_AT_ONCE = 2000

_log = logging.getLogger(__name__)


class StaleError(Exception):
    """The scheduler must be built again from the database."""


class Scheduler:
    """After any exception its memory may be ahead of the database, and it must be thrown away."""

    def __init__(self, database: Database, lead: Lead, now: int) -> None:
        self._database, self._lead = database, lead
        with database.writing() as session:
            lead.check(session)
            journal.mark_handled(session, journal.unhandled(session, [journal.Topic.SITE]))
        with database.reading() as session:
            self.site = load_site(session, now)
        self._dispatcher = Dispatcher(database, self.site, lead)
        self._saved_waits: Waits | None = None
        self._waits_are_stale = False
        self._unsaved_nodes: set[str] = set()
        self._plan_at: int | None = now
        self._sweep_at = self._save_waits_at = self._save_nodes_at = now

    @property
    def wake_at(self) -> int:
        times = [self._sweep_at, self._plan_at, self._save_waits_at if self._waits_are_stale else None]
        return min(time for time in times if time is not None)

    def reconnected(self, now: int) -> None:
        self.site.listening_since = self._sweep_at = now
        self._dispatcher.forget_what_was_sent()

    def step(self, reports: Mapping[str, NodeReport], rung: bool, now: int) -> dict[str, Orders]:
        """Take in what happened, decide, commit, and return the orders to send."""
        site = self.site
        news = self._read_news(now) if rung or now >= self._sweep_at else []
        for name, report in reports.items():
            apply_report(site, site.nodes[name], report, now)
            self._dispatcher.heard(site.nodes[name], report, now)
            self._unsaved_nodes.add(name)

        is_due = self._plan_at is not None and now >= self._plan_at
        plan = Plan()
        if news or is_due or site.plan.changes.jobs or site.plan.changes.nodes:
            plan = schedule(site, now)
            self._plan_at = plan.wake_at
            self._waits_are_stale = True
        if now >= self._save_nodes_at:
            plan.changes.nodes.update(dict.fromkeys(self._unsaved_nodes))
            self._unsaved_nodes, self._save_nodes_at = set(), now + _SIGNS_OF_LIFE
        changes = plan.changes
        if news or changes.jobs or changes.nodes or changes.entitlements or changes.demands:
            with self._database.writing() as session:
                self._lead.check(session)
                save_changes(session, site, changes, now)
                journal.mark_handled(session, news)
            _tell(plan)
        return self._dispatcher.orders_due(changes.nodes, now)

    def save_waits(self, now: int) -> None:
        """Apart from the plan and a few times a second at most, so that explaining never delays a start."""
        if not self._waits_are_stale or now < self._save_waits_at:
            return
        lines = self.site.lines
        waits = dict(zip(lines, why_waiting(self.site, lines.values(), now), strict=True))
        if waits != self._saved_waits:
            with self._database.writing() as session:
                self._lead.check(session)
                save_waits(session, self._saved_waits, waits)
        self._saved_waits, self._waits_are_stale = waits, False
        self._save_waits_at = now + max(_WAITS, len(lines) * _WAITS_PER_LINE)

    def _read_news(self, now: int) -> list[OutboxRow]:
        with self._database.reading() as session:
            rows = journal.unhandled(session, journal.FOR_SCHEDULER, _NEWS_AT_ONCE)
            if needs_rebuild(session, self.site, rows):
                raise StaleError
            apply_news(session, self.site, rows, now)
        self._sweep_at = now if len(rows) == _NEWS_AT_ONCE else now + _SWEEP
        return list(rows)


def _tell(plan: Plan) -> None:
    for attempt in plan.ended:
        _log.info("job %s attempt %d %s. %s", attempt.job.id, attempt.number, attempt.outcome, attempt.end_reason)
    for attempt in plan.stops:
        _log.info("job %s stops. %s", attempt.job.id, attempt.stop and attempt.stop.reason)
    for promise, reason in plan.withdrawals:
        _log.info("job %s loses its promise: %s", promise.job.id, reason)
    for attempt in plan.starts:
        _log.info("job %s starts on %s. %s", attempt.job.id, ", ".join(attempt.takes), attempt.reason)

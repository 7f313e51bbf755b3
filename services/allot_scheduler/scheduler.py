"""Holds the scheduler's state and takes one step with it. It uses neither Redis nor a clock, so tests can drive it."""

from collections.abc import Callable, Iterable, Mapping
from itertools import islice

from allot_core.api.scheduling import Plan, schedule
from allot_core.api.units import SECOND
from allot_protocol.wire.messages import NodeReport, Orders
from allot_scheduler.inputs.agent_versions import check_agent_versions
from allot_scheduler.inputs.outbox import EVENTS_AT_ONCE, Outbox
from allot_scheduler.inputs.outbox_events import apply_events
from allot_scheduler.inputs.reports import ReportReader
from allot_scheduler.inputs.write_offs import catch_up_with_write_offs
from allot_scheduler.leader import Leadership
from allot_scheduler.outputs.explainer import Explainer
from allot_scheduler.outputs.orders import Dispatcher
from allot_store import journal
from allot_store.db import Database
from allot_store.snapshot import RecordKey, RecordKind, SetAside, load_site, save_changes

_SWEEP = 2 * SECOND
_SIGNS_OF_LIFE = 10 * SECOND
_SIGNS_OF_LIFE_AT_ONCE = 100


class Scheduler:
    """Rebuilds the core's state from the database, and then keeps both in step.

    After any exception its memory may be ahead of the database, and it must be thrown away.
    """

    def __init__(
        self,
        database: Database,
        lead: Leadership,
        now: int,
        without: Iterable[RecordKey] = (),
        *,
        last_event: int | None = None,
        on_commit: Callable[[Plan, int], None] = lambda plan, now: None,
    ) -> None:
        self._database, self._lead, self._on_commit = database, lead, on_commit
        with database.reading() as session:
            self._aside = aside = SetAside(session, without)
            self.site, self._outbox = load_site(session, now, aside=aside), Outbox(session, aside, last_event)
            self.site.jobs_set_aside = aside.names(RecordKind.JOB)
            catch_up_with_write_offs(session, self.site, now)
            check_agent_versions(session, self.site, now)
            self._dispatcher = Dispatcher(database, self.site, lead, aside.settings(session), aside)
        kept = {node: frozenset(gpu for each in frozen for gpu in each.gpus) for node, frozen in aside.frozen.items()}
        self._reports, self._explainer = ReportReader(self.site, kept), Explainer(self.site, lead)
        self.explain = self._explainer.explain
        self._unsaved_nodes: dict[str, None] = {}
        self._plan_at: int | None = now
        self._read_events_at = self._save_nodes_at = now

    @property
    def wake_at(self) -> int:
        return min(time for time in (self._read_events_at, self._plan_at, self._explainer.wake_at) if time is not None)

    def reconnected(self, now: int) -> None:
        self.site.listening_since = self._read_events_at = now
        self._dispatcher.forget_what_was_sent()

    def step(self, reports: Mapping[str, NodeReport], has_events: bool, now: int) -> dict[str, Orders]:
        """Take in what happened, decide, commit, and return the orders to send."""
        site = self.site
        is_due = self._plan_at is not None and now >= self._plan_at
        # A ring may be lost, and a timer must not end what was cancelled before its time.
        must_read = has_events or is_due or now >= self._read_events_at
        # Nor must an exit end a job that has just asked to be requeued.
        must_read = must_read or any(seen.ended for report in reports.values() for seen in report.replicas)
        events = self._read_events(now) if must_read else []
        for name, report in reports.items():
            if node := site.nodes.get(name):
                self._reports.apply(node, report, now)
                self._unsaved_nodes[name] = None
            self._dispatcher.heard(name, report, now)

        if events or is_due or site.plan.changes.jobs or site.plan.changes.nodes:
            plan = schedule(site, now)
            self._plan_at = plan.wake_at
            self._explainer.planned(plan.changes.lines)
        else:
            plan = Plan()
        changes = plan.changes
        changes.nodes.update(self._signs_of_life_due(now))
        if events or changes:
            with self._lead.writing() as session:
                save_changes(session, site, changes, now)
                journal.mark_handled(session, events)
                if plan.ended:
                    self._outbox.check_no_requeue_is_missed(session, plan.ended)
            self._on_commit(plan, now)
        return self._dispatcher.orders_due(changes.nodes, now)

    def _signs_of_life_due(self, now: int) -> dict[str, None]:
        if now < self._save_nodes_at:
            return {}
        due = dict.fromkeys(islice(self._unsaved_nodes, _SIGNS_OF_LIFE_AT_ONCE))
        for name in due:
            del self._unsaved_nodes[name]
        self._save_nodes_at = now + _SIGNS_OF_LIFE // (1 + len(self.site.nodes) // _SIGNS_OF_LIFE_AT_ONCE)
        return due

    def _read_events(self, now: int) -> list[journal.OutboxEvent]:
        with self._database.reading() as session, self._aside.hidden_in(session):
            events = self._outbox.read(session, self.site)
            apply_events(session, self.site, events, now)
        self._read_events_at = now if len(events) == EVENTS_AT_ONCE else now + _SWEEP
        return events

"""Applies outbox events to the core. They tell of what the API and the budget service have written."""

from collections.abc import Sequence

from sqlalchemy import bindparam
from sqlmodel import Session, col, select

from allot_core.api.events import (
    gates,
    interruptions,
    maintenance,
    node_lifecycle,
    repairs,
    requests,
    reserving,
    rollouts,
)
from allot_core.api.model import ADMIN, NOTHING, BookingState, Extension, Node, RolloutState, Signal
from allot_core.api.scheduling import Site
from allot_protocol.models.nodes import Hardware
from allot_scheduler.inputs.agent_versions import check_agent_version
from allot_scheduler.inputs.budget_events import JobHistory, ShareHistory, happened_at, read_budgets
from allot_store.db import AnyRow
from allot_store.journal import OutboxEvent, Topic
from allot_store.repositories import (
    CURRENT_BUDGET,
    SharedLists,
    group_id,
    load_groups,
    load_results,
    load_starts,
    new_job,
)
from allot_store.snapshot import as_booking, as_rollout, as_window, live_windows, load_forecasts
from allot_store.tables import (
    BookingRow,
    BookingStatusRow,
    ExtensionRow,
    GroupRow,
    JobMoveRow,
    JobRow,
    JobStatusRow,
    NodeRow,
    RolloutRow,
    RolloutStatusRow,
)

_JOBS = (
    select(JobRow, CURRENT_BUDGET.label("budget"), JobStatusRow.state)
    .outerjoin(JobMoveRow)
    .outerjoin(JobStatusRow)
    .where(col(JobRow.id).in_(bindparam("ids")))
    .order_by(col(JobRow.id))
)


def needs_rebuild(session: Session, site: Site, rows: Sequence[OutboxEvent]) -> bool:
    """Says whether the settings have changed or a node has changed its cluster. Both are too rare to apply in place."""
    named = (site.nodes.get(row.details["name"]) for row in rows if row.topic == Topic.NODE)
    moved = (node.cluster != session.get_one(NodeRow, node.name).cluster for node in named if node)
    return any(row.topic == Topic.SITE for row in rows) or any(moved)


def apply_events(session: Session, site: Site, rows: Sequence[OutboxEvent], now: int) -> None:
    job_ids = [row.job_id for row in rows if row.job_id is not None]
    found = session.connection().execute(_JOBS, {"ids": job_ids}).all() if job_ids else []
    # A long backlog is taken in parts, and a job may name a budget from a later part.
    unknown_budget = any(stored.budget and stored.budget not in site.tree.budgets for stored in found)
    topics = {row.topic for row in rows}
    is_edited = unknown_budget or Topic.BUDGETS in topics or Topic.BOOKING in topics
    payers, shares = read_budgets(session, site, rows, now) if is_edited else {}, ShareHistory(session, site, rows, now)
    for row in rows:
        if row.topic == Topic.BOOKING:
            _read_booking(session, site, session.get_one(BookingRow, row.details["id"]), happened_at(row, now), now)
        elif row.topic == Topic.EXTENSION:
            _read_extension(session, site, row)
        elif row.topic in (Topic.REQUEUE, Topic.SIGNAL):
            _read_interruption(site, row, now)
        elif row.topic == Topic.GROUP:
            if group := site.groups.get(group_id(row.details["id"])):
                gates.set_group_limit(site, group, session.get_one(GroupRow, row.details["id"]).limit, now)
        elif row.job_id is None:
            with shares.dating(row):
                _read_about_nodes(session, site, row, now)
    _read_jobs(session, site, found, JobHistory(site, rows, payers, now), now)
    if Topic.FORECASTS in topics or Topic.BUDGETS in topics:
        for job_id, run_time in load_forecasts(session, site).items():
            if job := site.jobs.get(str(job_id)):
                requests.set_forecast(site, job, run_time, now)


def _read_booking(session: Session, site: Site, row: BookingRow, at: int, now: int) -> None:
    is_known = str(row.id) in site.bookings or any(each.id == str(row.id) for each in site.plan.changes.bookings)
    if not is_known and session.get(BookingStatusRow, row.id) is None:
        reserving.add_booking(site, as_booking(row))
    if row.cancelled_by and (booking := site.bookings.get(str(row.id))):
        reserving.end_booking(site, booking, BookingState.CANCELLED, f"{row.cancelled_by} cancelled it.", now, at)


def _read_extension(session: Session, site: Site, row: OutboxEvent) -> None:
    """Passes a request for longer protection to the core. One that was sent twice is answered once."""
    asked = row.details
    is_known = any(each.id == asked["id"] for each in site.extensions)
    if not is_known and session.get(ExtensionRow, asked["id"]) is None:
        requests.extend(site, Extension(asked["id"], str(asked["job"]), asked["attempt"], asked["until"]))


def _read_interruption(site: Site, row: OutboxEvent, now: int) -> None:
    """Passes a request to requeue or to signal an attempt to the core, unless that attempt is over."""
    asked = row.details
    if (job := site.jobs.get(str(asked["job"]))) is None or not job.attempt or job.attempt.number != asked["attempt"]:
        return
    if row.topic == Topic.SIGNAL:
        interruptions.send_signal(site, job.attempt, Signal(asked["id"], asked["signal"], asked["to"], asked["step"]))
        return
    interruptions.requeue(site, job.attempt, asked["by"], now)
    if asked["held"]:  # The event of the hold itself may be far behind in a backlog.
        requests.set_held(site, job, True, now)


def _read_about_nodes(session: Session, site: Site, row: OutboxEvent, now: int) -> None:
    name, by = row.details.get("name", ""), row.details.get("by", "An admin")
    match row.topic:
        case Topic.NODE:
            _read_node(site, session.get_one(NodeRow, name), now)
            if row.details.get("resumed"):
                repairs.resume_by_admin(site, site.nodes[name], by, now)
        case Topic.FORCE_DRAIN if name in site.nodes:
            node_lifecycle.force_drain(site, site.nodes[name], by, now)
        case Topic.REPAIR if name in site.nodes:
            repairs.ask_for_repair(site, site.nodes[name], by, now)
        case Topic.WINDOWS:
            maintenance.set_windows(site, map(as_window, live_windows(session, now)), now)
        case Topic.ROLLOUT:
            _read_rollout(session, site, session.get_one(RolloutRow, row.details["id"]))


def _read_rollout(session: Session, site: Site, row: RolloutRow) -> None:
    if str(row.id) not in site.rollouts and session.get(RolloutStatusRow, row.id) is None:
        rollouts.add_rollout(site, as_rollout(row, site.nodes))
    if row.cancelled_by and (rollout := site.rollouts.get(str(row.id))):
        rollouts.stop_rollout(site, rollout, RolloutState.CANCELLED, f"{row.cancelled_by} cancelled it.")


def _read_jobs(session: Session, site: Site, rows: Sequence[AnyRow], history: JobHistory, now: int) -> None:
    lists = SharedLists(session)
    specs = {row.id: lists.for_the_core(row.spec) for row in rows}
    # A job waits for a barrier only from its submission on.
    of_new_jobs = {each for row in rows if row.state is None for each in specs[row.id].after}
    barriers = {name: after for name, after in lists.barriers.items() if name in of_new_jobs}
    needed = {each for after in (*(spec.dependencies for spec in specs.values()), *barriers.values()) for each in after}
    awaited, starts = {each.id for each in needed}, load_starts(session, needed)
    results = load_results(session, awaited - site.jobs.keys() - site.groups.keys() - lists.barriers.keys())
    for row in rows:
        terms = specs[row.id].terms(row.budget)
        if row.state is None:
            job = new_job(row, specs[row.id], terms)
            if job.group and job.group not in site.groups:
                (site.groups[job.group],) = load_groups(session, [row.group_id])
            with history.submitting(job):
                requests.submit(site, job, results, starts)
        elif known := site.jobs.get(str(row.id)):
            if terms.budget and known.attempt:
                requests.move_job(site, known, terms.budget, now)
            with history.changing(known):
                requests.change(site, known, terms, results, now, starts)
                if known.id in site.jobs:
                    requests.rename(site, known, row.name or "", now)
                    interruptions.set_time_limit(site, known, specs[row.id].time_limit_ms, now)
    for name, after in barriers.items():
        gates.add_barrier(site, name, after, results, now, starts)
    # Newest first, so that no member of a group that is being cancelled takes the place of another.
    for row in reversed(rows):
        if live := site.jobs.get(str(row.id)):
            with history.changing(live):
                requests.set_held(site, live, row.held_by is not None, now)
                if row.cancelled_by:
                    requests.cancel(site, live, row.cancelled_by, now)
                elif row.wanted_attempts is not None:
                    requests.want_attempts(site, live, row.wanted_attempts, now)


def _read_node(site: Site, row: NodeRow, now: int) -> None:
    if row.name not in site.nodes:
        node_lifecycle.add_node(site, Node(row.name, row.cluster, NOTHING, reachable=False))
    node = site.nodes[row.name]
    if row.removed:
        node_lifecycle.remove_node(site, node, now)
    elif row.hardware:
        hardware = Hardware.model_validate(row.hardware)
        node_lifecycle.set_hardware(site, node, hardware.resources, hardware.devices)
        check_agent_version(site, node, row.hardware, now)
    if row.drain_reason is None:
        site.resume(node, ADMIN)
    else:
        site.drain(node, ADMIN, row.drain_reason, now)

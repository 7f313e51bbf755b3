"""Rebuilds the core's state from the database, for the scheduler and for dry runs."""

from collections import Counter
from typing import Any

from sqlmodel import Session, col, func, select

from allot_core.api.events import maintenance, node_lifecycle, restore, restore_booked_charges
from allot_core.api.model import (
    BARRIER_MARK,
    LIVE_STATES,
    NO_DEVICES,
    Attempt,
    Barrier,
    Cause,
    Charge,
    Dependency,
    Devices,
    Ending,
    EndingKind,
    Gate,
    Group,
    Job,
    JobState,
    Lane,
    Node,
    NodeState,
    Preemptor,
    Promise,
    Replica,
    Resources,
    Signal,
    Stop,
    Terms,
    When,
    dimensions,
)
from allot_core.api.scheduling import Site
from allot_core.api.shares import follow_calendars, resume_entitlements
from allot_store.budget_edits.tree import load_tree
from allot_store.db.database import AnyRow
from allot_store.repositories.groups import group_id, load_groups
from allot_store.repositories.itineraries import restore_itinerary, wishes_from
from allot_store.repositories.job_specs import StoredSpec, new_job
from allot_store.repositories.live_jobs import CURRENT_BUDGET
from allot_store.repositories.nodes import health_of
from allot_store.repositories.settings import load_attempt_floor
from allot_store.repositories.shared_lists import SharedLists
from allot_store.repositories.spans import DEMAND, END_OF_TIME, ENTITLEMENT, load_charges, load_levels
from allot_store.snapshot.booked_slots import load_bookings
from allot_store.snapshot.damaged_specs import DAMAGE, set_aside_or_damaged
from allot_store.snapshot.planned_work import as_window, live_windows, load_rollouts
from allot_store.snapshot.set_aside import RecordKind, SetAside, load_set_aside
from allot_store.snapshot.site_writer import line_of
from allot_store.tables.api import JobRow, NodeRow
from allot_store.tables.budget import ForecastRow
from allot_store.tables.scheduler import (
    IS_RESCUE,
    AttemptRow,
    BarrierRow,
    ChargeRow,
    JobStatusRow,
    NodeStatusRow,
    PromiseRow,
)
from allot_store.tables.shared import JobMoveRow

_LIVE_JOBS = (
    select(JobStatusRow, JobRow.id, JobRow.spec, JobRow.submitted_at)
    .add_columns(col(JobRow.group_id), col(JobRow.member), col(JobRow.wanted_attempts), CURRENT_BUDGET.label("payer"))
    .add_columns(col(JobRow.name))
    .join_from(JobStatusRow, JobRow)
    .outerjoin(JobMoveRow)
    .where(col(JobStatusRow.state).in_(LIVE_STATES))
    .order_by(col(JobStatusRow.job_id))
    .execution_options(yield_per=2000)
)
_LIVE_GROUPS = (
    select(JobRow.group_id)
    .join(JobStatusRow)
    .where(col(JobStatusRow.state).in_(LIVE_STATES), col(JobRow.group_id).is_not(None))
    .distinct()
)
_HAS_GPUS = (col(JobStatusRow.state) != JobState.QUEUED) | col(JobStatusRow.job_id).in_(select(PromiseRow.job_id))
_LAST_RESCUES = (
    select(ChargeRow.cluster, ChargeRow.budget_id, func.max(ChargeRow.since))
    .where(IS_RESCUE)
    .group_by(col(ChargeRow.cluster), col(ChargeRow.budget_id))
)


def load_history(session: Session, now: int, aside: SetAside | None = None) -> tuple[Site, list[Charge]]:
    """Returns a site that has its standings but no nodes or jobs, and the charges behind those standings."""
    aside = load_set_aside(session) if aside is None else aside
    settings = aside.settings(session)
    policy = settings.core_policy()
    # A cluster that was dropped from the settings lives on while any record names it.
    since = END_OF_TIME if aside.names(RecordKind.HISTORY) else now - policy.memory
    charges = load_charges(session, since, END_OF_TIME, aside.spares(RecordKind.JOB, ChargeRow.job_id))
    entitlements = load_levels(session, ENTITLEMENT, since)
    demands = load_levels(session, DEMAND)
    named = {span.cluster for span in (*charges, *entitlements, *demands)}
    named.update(session.exec(select(NodeRow.cluster).distinct()))
    with aside.hidden_in(session):
        tree = load_tree(session)
    site = Site(policy, dict.fromkeys([*settings.cluster_names, *sorted(named)]), tree, settings.geography())
    site.ladder = settings.repair.as_ladder(settings.health)
    for span in entitlements:
        restore.restore_entitlement(site, span)
    for span in demands:
        restore.restore_demand(site, span)
    restore.restore_charges(site, charges)
    follow_calendars(site, now)
    return site, charges


def load_site(session: Session, now: int, *, with_queue: bool = True, aside: SetAside | None = None) -> Site:
    """Loads the state as of the scheduler's last commit. Events that are still in the outbox are not applied.

    Without its queue, it has only the jobs that hold GPUs or are promised some, and those for which a cap may be kept.
    By default it leaves out what the scheduler has set aside, and any job whose spec is damaged.
    """
    if aside is not None:
        return _load_site(session, now, with_queue, aside)
    try:
        return _load_site(session, now, with_queue, load_set_aside(session))
    except DAMAGE:
        return _load_site(session, now, with_queue, set_aside_or_damaged(session))


def _load_site(session: Session, now: int, with_queue: bool, aside: SetAside) -> Site:
    site, charges = load_history(session, now, aside)
    site.listening_since, site.attempt_floor = now, load_attempt_floor(session)
    for cluster, leaf, rescued_at in session.exec(_LAST_RESCUES):
        if leaf is not None and cluster in site.clusters:
            restore.restore_rescue(site, cluster, leaf, rescued_at)
    nodes = (
        select(NodeRow.cluster, NodeStatusRow).join(NodeStatusRow).where(aside.spares(RecordKind.NODE, NodeRow.name))
    )
    for cluster, status in session.exec(nodes):
        devices = _devices(status.devices) if status.devices else NO_DEVICES
        hardware = Resources(status.gpus, status.millicpus, status.memory, dimensions.counted(devices.instances))
        node = Node(status.name, cluster, hardware, status.reachable, status.seen_at, dict(status.drains))
        node.withheld, node.health, node.devices = frozenset(status.withheld), health_of(status.health), devices
        # Until it reports again, a node that was draining with no attempt left was still uploading.
        node.is_handing_over = status.state == NodeState.DRAINING and not (status.jobs or status.withheld)
        node_lifecycle.add_node(site, node)
    in_hand = {repair.rollout for node in site.unhealthy if (repair := node.health.repair) and repair.rollout}
    for rollout in load_rollouts(session, aside, site.nodes, in_hand):
        restore.restore_rollout(site, rollout)
    with aside.hidden_in(session):
        maintenance.set_windows(site, map(as_window, live_windows(session, now)), now)
    for booking, slots in load_bookings(session, aside):
        restore.restore_booking(site, booking, slots)
    restore_booked_charges(site, charges)
    resume_entitlements(site)

    open_charges = {charge.job_id: charge for charge in charges if charge.until is None}
    moved = {(each.job_id, each.attempt): list[Charge]() for each in open_charges.values() if each.part}
    for charge in charges if moved else ():
        if charge.until is not None and (charge.job_id, charge.attempt) in moved:
            moved[charge.job_id, charge.attempt].append(charge)
    rows = session.connection().execute
    under_way = select(AttemptRow).where(
        col(AttemptRow.ended_at).is_(None), aside.spares(RecordKind.JOB, AttemptRow.job_id)
    )
    attempts = {row.job_id: row for row in rows(under_way)}
    promises = {
        row.job_id: row
        for row in session.exec(select(PromiseRow).where(aside.spares(RecordKind.JOB, PromiseRow.job_id)))
    }
    void = {job_id for job_id, row in promises.items() if not aside.names(RecordKind.NODE).isdisjoint(row.nodes)}
    site.groups = _load_live_groups(session, aside)
    outdated, forecasts = [], load_forecasts(session, site)
    lists = SharedLists(session)
    under_a_cap = col(JobStatusRow.budget_id).in_([key for key, caps in site.tree.caps.items() if caps])
    live = _LIVE_JOBS.where(aside.spares(RecordKind.JOB, JobRow.id))
    with rows(live if with_queue else live.where(_HAS_GPUS | under_a_cap)) as streamed:
        for row in streamed:
            job = _job(row, lists.for_the_core(row.spec))
            attempt = _attempt(job, attempts[row.id], open_charges[job.id]) if row.id in attempts else None
            if attempt and attempt.charge.part:
                attempt.earlier_charges = tuple(sorted(moved[job.id, attempt.number], key=lambda charge: charge.part))
            promise = _promise(job, promises[row.id]) if row.id in promises and row.id not in void else None
            job.resize(len(attempt.replicas) if attempt else len(promise.nodes) if promise else None)
            job.forecast = forecasts.get(row.id)
            restore.restore_job(site, job, attempt, promise)
            if line_of(site, job) != row.line or row.id in void:
                outdated.append(job)
    _restore_barriers(session, site)
    restore.finish_restoring(site)
    for job in outdated:
        site.touch(job)
    return site


def _load_live_groups(session: Session, aside: SetAside) -> dict[str, Group]:
    """Loads the groups that have a live member. A member that is set aside keeps its group from ending."""
    of_members = select(JobRow.group_id).where(
        aside.covers(RecordKind.JOB, JobRow.id), col(JobRow.group_id).is_not(None)
    )
    missing = Counter(filter(None, session.exec(of_members) if aside.names(RecordKind.JOB) else ()))
    groups = {each.id: each for each in load_groups(session, {*session.scalars(_LIVE_GROUPS), *missing})}
    for number, members in missing.items():
        groups[group_id(number)].live += members
    return groups


def _restore_barriers(session: Session, site: Site) -> None:
    """Restores the barriers that the restored jobs wait for."""
    for name in [each for each in site.dependents if each.startswith(BARRIER_MARK)]:
        if row := session.get(BarrierRow, name):
            restore.restore_barrier(site, Barrier(name, _dependencies(row.awaited)))


def load_forecasts(session: Session, site: Site) -> dict[int, int | None]:
    """Loads the predicted running time of each live job, if any leaf serves the shortest job first."""
    live = select(ForecastRow.job_id, ForecastRow.run_time).join(
        JobStatusRow, col(JobStatusRow.job_id) == ForecastRow.job_id
    )
    return (
        dict(session.exec(live.where(col(JobStatusRow.state).in_(LIVE_STATES))).all())
        if site.tree.shortest_first
        else {}
    )


def _devices(stored: dict[str, Any]) -> Devices:
    return Devices(
        tuple(dimensions.Dimension(*each) for each in stored["instances"]), tuple(map(tuple, stored["groups"]))
    )


def _job(status: AnyRow, spec: StoredSpec) -> Job:
    wanted = spec.terms(status.payer)
    job = new_job(status, spec, _terms(status) if status.terms else spec.terms(status.budget_id))
    if status.state != JobState.QUEUED and wanted != job.terms:
        job.next_terms = wanted
    if details := status.gate_details:
        job.gate, job.awaited, job.retry_at = Gate(status.gate), _dependencies(details["awaited"]), details["until"]
    job.state, job.held, job.cancelled = JobState(status.state), status.held, status.cancelled
    job.queued_at, job.attempts, job.ran_for = status.queued_at, status.attempts, status.ran_for
    job.last_attempt, job.waiting_since = status.last_attempt, status.waiting_since or status.queued_at
    job.retries_used, job.launch_failures = status.retries_used, status.launch_failures
    job.disk_suspect_in = status.disk_suspect_in
    if status.requeued_at:
        job.requeued_at = status.requeued_at
        job.derive()
    job.truce_until, job.note = status.truce["until"] if status.truce else 0, status.note
    if status.itinerary:
        restore_itinerary(job, status.itinerary)
    return job


def _terms(status: AnyRow) -> Terms:
    stored = status.terms
    lengths, after = (stored["min_runtime"], stored["grace"]), _dependencies(stored["after"])
    return Terms(
        status.budget_id,
        stored["priority"],
        tuple(stored["clusters"]),
        *lengths,
        after,
        wishes_from(stored.get("wishes")),
    )


def _dependencies(stored: list[list[Any]]) -> tuple[Dependency, ...]:
    return tuple(Dependency(subject, When(when), *more) for subject, when, *more in stored)


def _attempt(job: Job, row: AnyRow, charge: Charge) -> Attempt:
    replicas = [
        Replica(
            node=replica["node"],
            gpus=tuple(replica["gpus"]),
            need=Resources(
                **replica["need"], named=((dimensions.Dimension(*replica["mig"]), 1),) if "mig" in replica else ()
            ),
            acknowledged=replica["acknowledged"],
            started_at=replica["started_at"],
            ending=_ending(replica["ending"]) if replica["ending"] else None,
            last_sign=replica.get("last_sign"),
        )
        for replica in row.replicas
    ]
    attempt = Attempt(
        job, row.number, row.cluster, replicas, row.started_at, row.protected_until, charge, row.start_reason
    )
    attempt.running_at, attempt.requeued_by = row.running_at, row.requeued_by
    attempt.signals = tuple(Signal(**each) for each in row.signals or ())
    if stop := row.stop:
        displacer = Preemptor(**stop["displacer"]) if stop["displacer"] else None
        attempt.stop = Stop(Cause(stop["cause"]), stop["at"], stop["reason"], displacer)
    return attempt


def _ending(stored: dict[str, Any]) -> Ending:
    return Ending(**stored)._replace(kind=EndingKind(stored["kind"]))


def _promise(job: Job, row: PromiseRow) -> Promise:
    return Promise(job, row.cluster, tuple(row.nodes), row.start_by, row.made_at, row.basis, row.firm, Lane(row.lane))

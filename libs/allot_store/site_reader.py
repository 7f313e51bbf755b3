"""Rebuilds the core's state from the database, for the scheduler and for dry runs."""

from typing import Any

from sqlmodel import Session, col, select

from allot_core import drain, restore
from allot_core.jobs import (
    LIVE_STATES,
    Attempt,
    Cause,
    Displacer,
    Ending,
    EndingKind,
    Job,
    JobState,
    Promise,
    Replica,
    Stop,
)
from allot_core.nodes import Node
from allot_core.resources import Resources
from allot_core.site import Site
from allot_core.usage import Charge, Lane
from allot_protocol.units import millis
from allot_store.budget_tree import load_tree
from allot_store.job_specs import StoredSpec
from allot_store.settings import load_settings
from allot_store.site_writer import line_of
from allot_store.spans import DEMAND, ENTITLEMENT, load_charges, load_levels
from allot_store.tables.api import JobRow, NodeRow
from allot_store.tables.scheduler import AttemptRow, JobStatusRow, NodeStatusRow, PromiseRow


def load_history(session: Session, now: int) -> tuple[Site, list[Charge]]:
    """A site with its standings, but no nodes or jobs; and the charges behind the standings."""
    settings = load_settings(session)
    policy = settings.core_policy()
    # A cluster that was dropped from the settings lives on while any record names it.
    charges = load_charges(session, now - policy.memory)
    entitlements = load_levels(session, ENTITLEMENT, now - policy.memory)
    demands = load_levels(session, DEMAND)
    named = {span.cluster for span in (*charges, *entitlements, *demands)}
    named.update(session.exec(select(NodeRow.cluster).distinct()))
    site = Site(policy, dict.fromkeys([*settings.cluster_names, *sorted(named)]), load_tree(session))
    for span in entitlements:
        restore.restore_entitlement(site, span)
    for span in demands:
        restore.restore_demand(site, span)
    for charge in charges:
        restore.restore_charge(site, charge)
    return site, charges


def load_site(session: Session, now: int) -> Site:
    """The state as of the scheduler's last commit. What is still in the outbox is not applied."""
    site, charges = load_history(session, now)
    site.listening_since = now
    for cluster, status in session.exec(select(NodeRow.cluster, NodeStatusRow).join(NodeStatusRow)):
        hardware = Resources(status.gpus, status.millicpus, status.memory)
        node = Node(status.name, cluster, hardware, status.reachable, status.seen_at, dict(status.drains))
        node.withheld = frozenset(status.withheld)
        drain.add_node(site, node)

    open_charges = {charge.job_id: charge for charge in charges if charge.until is None}
    attempts = {row.job_id: row for row in session.exec(select(AttemptRow).where(col(AttemptRow.ended_at).is_(None)))}
    promises = {row.job_id: row for row in session.exec(select(PromiseRow))}
    live = select(JobRow, JobStatusRow).join(JobStatusRow).where(col(JobStatusRow.state).in_(LIVE_STATES))
    in_another_line = []
    for row, job_status in session.exec(live.order_by(col(JobRow.id))):
        job = _job(row, job_status)
        attempt = _attempt(job, attempts[row.id], open_charges[job.id]) if row.id in attempts else None
        restore.restore_job(site, job, attempt, _promise(job, promises[row.id]) if row.id in promises else None)
        if line_of(site, job) != job_status.line:
            in_another_line.append(job)
    restore.finish_restoring(site)
    for job in in_another_line:
        site.touch(job)
    return site


def new_job(row: JobRow, budget: str | None) -> Job:
    spec = StoredSpec.model_validate(row.spec)
    return Job(
        id=str(row.id),
        owner=row.owner,
        budget=None if row.free else budget,
        shape=spec.shape,
        clusters=tuple(spec.clusters),
        min_runtime=millis(spec.min_runtime),
        grace=millis(spec.grace),
        submitted_at=row.submitted_at,
        serial=row.id,
        resumable=spec.resumable,
        priority=spec.priority,
        timeout=millis(spec.timeout) if spec.timeout else None,
        retries=spec.retries,
    )


def _job(row: JobRow, status: JobStatusRow) -> Job:
    job = new_job(row, status.budget_id)
    job.state, job.held, job.cancelled = JobState(status.state), status.held, status.cancelled
    job.queued_at, job.attempts, job.ran_for = status.queued_at, status.attempts, status.ran_for
    job.retries_used, job.launch_failures = status.retries_used, status.launch_failures
    job.truce_until, job.note = status.truce["until"] if status.truce else 0, status.note
    return job


def _attempt(job: Job, row: AttemptRow, charge: Charge) -> Attempt:
    replicas = [
        Replica(
            node=replica["node"],
            gpus=tuple(replica["gpus"]),
            need=Resources(**replica["need"]),
            acknowledged=replica["acknowledged"],
            started_at=replica["started_at"],
            ending=_ending(replica["ending"]) if replica["ending"] else None,
        )
        for replica in row.replicas
    ]
    attempt = Attempt(
        job, row.number, row.cluster, replicas, row.started_at, row.protected_until, charge, row.start_reason
    )
    attempt.running_at = row.running_at
    if stop := row.stop:
        displacer = Displacer(**stop["displacer"]) if stop["displacer"] else None
        attempt.stop = Stop(Cause(stop["cause"]), stop["at"], stop["reason"], displacer)
    return attempt


def _ending(stored: dict[str, Any]) -> Ending:
    return Ending(**stored)._replace(kind=EndingKind(stored["kind"]))


def _promise(job: Job, row: PromiseRow) -> Promise:
    return Promise(job, row.cluster, tuple(row.nodes), row.start_by, row.made_at, row.basis, row.firm, Lane(row.lane))

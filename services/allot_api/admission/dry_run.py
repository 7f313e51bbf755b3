"""Asks the core what it would do with a job, or with a change to one, on a copy of the scheduler's state."""

from sqlmodel import Session

from allot_api.views.jobs import NewJob
from allot_core.api.admission import filters_of, passes
from allot_core.api.events import requests
from allot_core.api.explain import find_alternatives, why_gated, why_promised, why_waiting
from allot_core.api.model import MILLI, Job, charge_rate
from allot_core.api.scheduling import Site, line_key, schedule
from allot_core.api.units import HOUR
from allot_protocol.base import units
from allot_protocol.base.units import to_datetime
from allot_protocol.views.jobs import DryRun, Placement, Waiting
from allot_store.repositories import as_submitted, load_results, load_starts
from allot_store.snapshot import load_site

_AFTER_EVERY_JOB = 2**62


def what_would_happen(session: Session, row: NewJob) -> DryRun:
    """Schedules a copy of the site with this job in it.

    That reads the whole site, so it belongs in the `DryRunQueue`.
    """
    now = units.now()
    site, job = load_site(session, now), as_submitted(row._replace(id=row.id or _AFTER_EVERY_JOB), row.budget_id)
    schedule(site, now)
    results = load_results(session, (dependency.id for dependency in job.after))
    starts = load_starts(session, job.after)
    if known := site.jobs.get(job.id):
        requests.change(site, known, job.terms, results, now, starts)
        job = known
    else:
        requests.submit(site, job, results, starts)
        requests.set_held(site, job, row.held_by is not None, now)
    plan = schedule(site, now)

    replicas, gpus = job.attempt.replicas if job.attempt else [], _charged_gpus(site, job)
    is_in_line = not (job.attempt or job.gate or job.held or job.ended_at or (job.promise and job.promise.firm))
    return DryRun(
        starts_now=job.attempt is not None,
        budget=row.spec["budget"],
        placement=[Placement(node=replica.node, gpus=list(replica.gpus)) for replica in replicas],
        stops=[a.job.id for a in plan.stops if a.stop and a.stop.displacer and a.stop.displacer.job_id == job.id],
        waiting=None if job.attempt else _waiting(site, job, now),
        charged_gpus=gpus,
        protected_gpu_hours=gpus * job.min_runtime / HOUR,
        sooner=[way.change for way in find_alternatives(site, job, now)] if is_in_line else [],
        itinerary=(job.itinerary.reason or None) if job.itinerary else None,
        warning=(job.itinerary.warning or None) if job.itinerary else None,
    )


def _waiting(site: Site, job: Job, now: int) -> Waiting:
    if job.ended_at:
        return Waiting(reason="dependency", message=job.note)
    if job.held:
        return Waiting(reason="held", message="It is held.")
    if job.gate:
        return Waiting(reason=job.gate, message=why_gated(site, job))
    if job.promise:
        reason, message = why_promised(job.promise)
        return Waiting(reason=reason, message=message, start_by=to_datetime(job.promise.start_by))
    reason, message = next(why_waiting(site, [site.lines[line_key(job, site.policy)]], now))
    return Waiting(reason=reason, message=message)


def _charged_gpus(site: Site, job: Job) -> float:
    """Returns the GPUs that a job is charged for.

    Until it is placed, that is on the kind of node where it would cost most.
    """
    if job.free:
        return 0
    if job.attempt:
        return job.attempt.charge.rate / MILLI
    filters = filters_of(job.shape)
    kinds = {node.hardware for node in site.nodes.values() if node.cluster in job.clusters and passes(filters, node)}
    rates = [charge_rate(need, kind) for kind in kinds if kind.covers(need := job.shape.need(kind))]
    return max(rates, default=job.shape.gpus * MILLI) * job.shape.replicas / MILLI

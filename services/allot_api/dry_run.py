"""Asks the core what it would do with a job, on a copy of the scheduler's state."""

from sqlmodel import Session

from allot_api.job_views import NewJob
from allot_core import requests
from allot_core.explain import why_promised, why_waiting
from allot_core.queue import line_key
from allot_core.schedule import schedule
from allot_protocol.jobs import DryRun, Placement, Waiting
from allot_protocol.units import to_datetime
from allot_store.job_specs import StoredSpec
from allot_store.site_reader import load_site, new_job

_AFTER_EVERY_JOB = 2**62


def what_would_happen(session: Session, row: NewJob) -> DryRun:
    now, spec = row.submitted_at, StoredSpec.model_validate(row.spec)
    site, job = load_site(session, now), new_job(_AFTER_EVERY_JOB, row.owner, row.budget_id, spec, now)
    schedule(site, now)
    requests.submit(site, job)
    plan = schedule(site, now)

    waiting = None
    if job.promise:
        reason, message = why_promised(job.promise)
        waiting = Waiting(reason=reason, message=message, start_by=to_datetime(job.promise.start_by))
    elif not job.attempt:
        reason, message = next(why_waiting(site, [site.lines[line_key(job, site.policy)]], now))
        waiting = Waiting(reason=reason, message=message)
    replicas = job.attempt.replicas if job.attempt else []
    return DryRun(
        starts_now=job.attempt is not None,
        budget=row.spec["budget"],
        placement=[Placement(node=replica.node, gpus=list(replica.gpus)) for replica in replicas],
        stops=[a.job.id for a in plan.stops if a.stop and a.stop.displacer and a.stop.displacer.job_id == job.id],
        waiting=waiting,
    )

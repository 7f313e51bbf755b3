"""Shows one job with its attempts, log, files and plots, and lets its owner change it."""

from collections.abc import Container
from datetime import UTC
from typing import NamedTuple

from fastapi import Response

from allot_api.console.framework.forms import validated
from allot_api.console.framework.page_context import PageContext
from allot_api.console.framework.rendering import link
from allot_api.console.framework.serving import Action
from allot_api.console.parts import budget_rows, job_actions, job_terms, log_tail, slurm_job
from allot_api.console.parts.charts import TimeAxis
from allot_api.console.parts.gpu_plots import plots_of
from allot_api.console.parts.job_inputs import other_fields
from allot_api.console.parts.task_plots import plot_of_busy_cores
from allot_api.routes.jobs import details, files, forecasts
from allot_api.routes.jobs.logs import read_logs
from allot_api.routes.jobs.progress import progress_of
from allot_api.routes.jobs.slurm_submitting import read_script
from allot_api.routes.jobs.submitting import read_job
from allot_api.views.jobs import find_own_job
from allot_core.api.explain import Alternative, find_alternatives
from allot_core.api.model import Gate
from allot_core.api.scheduling import Site, schedule
from allot_core.api.units import SECOND, duration
from allot_protocol.base.node_ranges import fold
from allot_protocol.base.problems import ProblemError
from allot_protocol.base.units import from_datetime, millis
from allot_protocol.jobs.spec_forms import JobChange
from allot_protocol.models.budgets import Budget
from allot_protocol.views.jobs import DryRun, Files, Job
from allot_protocol.wire.replicas import Kind
from allot_store.blobs import StoreUnavailableError
from allot_store.repositories import SharedLists, as_submitted
from allot_store.snapshot import load_site
from allot_store.tables import JobRow


class Advice(NamedTuple):
    """Describes a change with which a waiting job would start now, with a link to submit it that way."""

    change: str
    stops: int
    url: str


def show(ctx: PageContext, rehearsal: DryRun | None = None) -> Response:
    job = read_job(ctx.services, ctx.user, ctx.request.path_params["id"])
    is_trusted = ctx.user.admin or job.owner == ctx.user.name
    sizes = {each.number: len(each.placement) for each in job.attempts}
    attempt = _chosen(ctx.query["attempt"], sizes, default=job.last_attempt)
    replicas = sizes.get(attempt, job.replicas)
    replica = _chosen(ctx.query["replica"], range(replicas), default=0)
    excerpt = None
    if is_trusted and job.attempts:
        with ctx.services.database.reading() as session:
            find_own_job(session, ctx.user, job.id)
        excerpt = log_tail.of_replica(ctx.services, (job.id, attempt, replica), ctx.query["q"][:200])
    budget = ctx.budgets.by_path.get(job.budget or "")
    uses = details.read_gpu_use(ctx.services, ctx.user, job.id, attempt or None, replica).items
    with ctx.services.database.reading() as session:
        progress = progress_of(session, int(job.id))
    may_have_files = is_trusted and job.attempts
    return ctx.show(
        "job.html",
        plots=plots_of(uses[0], ctx.zone) if uses else [],
        progress=progress,
        busy_cores=progress and plot_of_busy_cores(progress, ctx.zone),
        idle_since=uses[0].idle_since if uses and job.state == "running" and attempt == job.last_attempt else None,
        stored={kind: _stored(ctx, job, kind) for kind in Kind if may_have_files},
        notifications=details.list_notifications(ctx.services, ctx.user, job.id).items if job.notify else [],
        leaves=list(dict.fromkeys([*filter(None, [job.budget]), *ctx.budgets.leaves_of(job.owner)])),
        changeable=job_terms.fields_of(job),
        terms=job_terms.shown(job, ctx.zone),
        slurm=slurm_job.details_of(ctx, job) if job.slurm and is_trusted else None,
        other_fields=other_fields(job),
        nodelist=fold(job.nodelist),
        exclude=fold(job.exclude),
        rehearsal=rehearsal,
        forecast=forecasts.read_forecast(ctx.services, ctx.user, job.id),
        job=job,
        is_trusted=is_trusted,
        may_cancel=is_trusted or ctx.budgets.manages(ctx.user.name, budget),
        axis=_axis(ctx, job),
        colour=ctx.colours.of(budget if job.min_runtime else None),
        advice=_advice(ctx, job, budget)
        if job.waiting and not job.service and job.waiting.reason not in ("held", *Gate)
        else False,
        budget=_standing(ctx, job, budget) if job.waiting and job.min_runtime else None,
        attempt=attempt,
        replica=replica,
        replicas=replicas,
        excerpt=excerpt,
        searched_mib=log_tail.SEARCHED_BYTES // 2**20,
    )


def _stored(ctx: PageContext, job: Job, kind: Kind) -> Files:
    try:
        return files.read_files(ctx.services, ctx.user, job.id, kind)
    except StoreUnavailableError as error:
        return Files(attempt=None, replicas=[], size=0, complete=True, message=str(error))


def download_log(ctx: PageContext) -> Response:
    response = read_logs(ctx.services, ctx.caller, job_id := ctx.request.path_params["id"])
    response.headers["Content-Disposition"] = f'attachment; filename="job-{job_id}.log"'
    return response


def download_script(ctx: PageContext) -> Response:
    response = read_script(ctx.services, ctx.user, job_id := ctx.request.path_params["id"])
    response.headers["Content-Disposition"] = f'attachment; filename="job-{job_id}.sh"'
    return response


def download_files(ctx: PageContext) -> Response:
    job_id, kind = (ctx.request.path_params[name] for name in ("id", "kind"))
    if kind not in list(Kind):
        raise ProblemError(404, "There is no such folder.", "Choose outputs or checkpoint.")
    return files.all_parts(ctx.services, ctx.user, job_id, Kind(kind))


def _chosen(text: str, among: Container[int], default: int) -> int:
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 10 and int(text) in among else default


def _axis(ctx: PageContext, job: Job) -> TimeAxis:
    start, end = from_datetime(job.submitted_at), from_datetime(job.ended_at) if job.ended_at else ctx.now
    if job.waiting and job.waiting.start_by:
        end = max(end, from_datetime(job.waiting.start_by) + millis(job.min_runtime))
    elif job.attempts and not job.attempts[-1].ended_at and job.attempts[-1].protected_until:
        end = max(end, from_datetime(job.attempts[-1].protected_until))
    margin = max(SECOND, (end - start) // 40)
    return TimeAxis(start - margin, end + margin, ctx.zone)


def _standing(ctx: PageContext, job: Job, budget: str | None) -> Budget | None:
    try:
        return (budget_rows.standings(ctx, job.clusters[0]) or {}).get(budget or "")
    except ProblemError:
        return None


def _advice(ctx: PageContext, job: Job, budget: str | None) -> list[Advice] | None:
    """Returns the ways in which the job could start now, or None while they are being computed."""
    database, now = ctx.services.database, ctx.now

    def read_site() -> tuple[Site, int]:
        with database.reading() as session:
            site = load_site(session, now, with_queue=False)
        schedule(site, now)
        return site, now

    if (known := ctx.cached("site", read_site)) is None:
        return None
    site, read_at = known
    if job.min_runtime and budget not in site.tree.budgets:
        return None

    def find_ways() -> list[Alternative]:
        with database.reading() as session:
            row = session.get_one(JobRow, int(job.id))
            anew = as_submitted(row, budget, SharedLists(session).whole(row.spec))
        anew.submitted_at = read_at
        return find_alternatives(site, anew, read_at)

    # In turn, since the core keeps what it has worked out in the site, even when it only reads it.
    key = ("advice", job.id, *job_terms.shown(job, UTC).values())
    if (ways := ctx.cached(key, find_ways, in_turn=True)) is None:
        return None
    return [
        Advice(
            way.change,
            way.stops,
            link(
                "/jobs/new",
                like=job.id,
                instead="on" if job.owner == ctx.user.name else None,
                gpus=way.job.shape.gpus,
                replicas=way.job.shape.replicas,
                min_runtime=duration(way.job.min_runtime),
                priority=way.job.priority,
                clusters=" ".join(way.job.clusters),
                any_node="yes" if (job.nodelist or job.exclude) and not way.job.shape.filters else None,
                exclusive="off" if job.exclusive and not way.job.shape.exclusive else None,
                one_per_node="off" if job.one_per_node and not way.job.shape.one_per_node else None,
            ),
        )
        for way in ways
    ]


def _change(ctx: PageContext) -> Response:
    job = read_job(ctx.services, ctx.user, ctx.request.path_params["id"])
    if not (touched := job_terms.touched(ctx, job)):
        return ctx.done("Nothing was changed.")
    change = validated(JobChange, **touched, expected=job.model_dump(mode="json", include=set(touched)))
    details.change_job(ctx.services, ctx.user, job.id, change)
    return ctx.done(f"Job {job.id} is changed.")


def _rehearse(ctx: PageContext) -> Response:
    job = read_job(ctx.services, ctx.user, ctx.request.path_params["id"])
    change = validated(JobChange, **job_terms.touched(ctx, job) or {"priority": job.priority})
    rehearsal = details.change_job(ctx.services, ctx.user, job.id, change, dry_run=True)
    assert isinstance(rehearsal, DryRun)
    return show(ctx, rehearsal)


ACTIONS: dict[str, Action] = job_actions.JOB_ACTIONS | {"change": _change, "rehearse": _rehearse}

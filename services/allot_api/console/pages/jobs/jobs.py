"""Lists and exports the jobs that match a filter, and cancels them in bulk."""

from collections.abc import Iterator
from typing import Any

from fastapi import Response

from allot_api.console.framework.confirmations import Confirmation
from allot_api.console.framework.forms import given, validated
from allot_api.console.framework.page_context import PageContext
from allot_api.console.framework.serving import with_confirmation
from allot_api.console.parts import job_actions
from allot_api.routes.jobs import groups
from allot_api.routes.jobs.submitting import cancel_jobs, list_jobs
from allot_core.api.model import LIVE_STATES
from allot_core.api.units import count
from allot_protocol.base.paging import Page
from allot_protocol.base.problems import ProblemError
from allot_protocol.base.spreadsheets import as_csv
from allot_protocol.base.units import to_datetime
from allot_protocol.jobs.control import MOST_IDS, JobFilter, JobSelection
from allot_protocol.views.jobs import Job

MOST_EXPORTED = 10_000

_VIEWS = {
    "All": [],
    "Queued": ["queued"],
    "Running": ["starting", "running", "stopping"],
    "Succeeded": ["succeeded"],
    "Failed": ["failed", "preempted"],
    "Cancelled": ["cancelled"],
}
_COLUMNS = (
    "id",
    "name",
    "owner",
    "budget",
    "state",
    "gpus",
    "replicas",
    "submitted_at",
    "ended_at",
    "charged_gpu_hours",
)


def show(ctx: PageContext) -> Response:
    page = None
    with ctx.query.catching_field_errors():
        page = _page(ctx, 50, ctx.query["cursor"])
    group = groups.read_group(ctx.services, ctx.user, ctx.query["group"]) if ctx.query["group"] else None
    return ctx.show(
        "jobs.html",
        page=page,
        group=group,
        views=_VIEWS,
        most_exported=MOST_EXPORTED,
        offers_cancelling=bool(_selection(ctx)) and page is not None and any(not job.ended for job in page.items),
    )


def export(ctx: PageContext) -> Response:
    def rows() -> Iterator[list[object]]:
        cursor, now = None, to_datetime(ctx.now)
        for _ in range(MOST_EXPORTED // 1000):
            page = _page(ctx, 1000, cursor)
            for job in page.items:
                seconds = sum(
                    a.charged_gpus * ((a.ended_at or now) - a.started_at).total_seconds() for a in job.attempts
                )
                yield [*map(job.model_dump(mode="json").get, _COLUMNS[:-1]), round(seconds / 3600, 4)]
            if (cursor := page.next) is None:
                return

    return ctx.download("jobs.csv", as_csv(_COLUMNS, rows()))


def _page(ctx: PageContext, limit: int, cursor: str | None) -> Page[Job]:
    query = ctx.query
    wanted = given(state=query.every("state"), owner=query["owner"], budget=query["budget"])
    wanted |= given(group=query["group"]) | _named(ctx)
    return list_jobs(ctx.services, ctx.user, validated(JobFilter, limit=limit, **wanted, **given(cursor=cursor)))


def _named(ctx: PageContext) -> dict[str, Any]:
    """Returns the filter on names, which matches any part of a name or, in double quotes, a whole name."""
    text = ctx.query["name"]
    return given(name=text[1:-1]) if text[:1] == text[-1:] == '"' and text[2:] else given(name_contains=text)


def _selection(ctx: PageContext) -> dict[str, Any]:
    """Returns the page's filters for cancelling. They are empty if it has none, or shows only jobs that have ended."""
    query, states = ctx.query, ctx.query.every("state")
    live = [state for state in states if state in LIVE_STATES]
    if states and not live:
        return {}
    return given(state=live, **{name: query[name] for name in ("owner", "budget", "group")}) | _named(ctx)


def _confirm_cancelling(ctx: PageContext) -> Confirmation | None:
    """Counts the jobs that would be cancelled. It does so only once, since on a busy site the count keeps changing."""
    if "ids" in ctx.form:
        return None
    wanted = validated(JobSelection, **_selection(ctx), exact=True)
    counted = cancel_jobs(ctx.services, ctx.caller, wanted, dry_run=True)
    if not counted.ids:
        raise ProblemError(409, "There is no such job for you to cancel.", " ".join(counted.left_alone))
    summary = " ".join([f"This cancels {counted.summary}.", *counted.left_alone])
    return Confirmation(f"Cancel {count(len(counted.ids), 'job')}", summary, entries={"ids": " ".join(counted.ids)})


def _cancel_counted(ctx: PageContext) -> Response:
    """Cancels the jobs whose ids the confirmation holds, so that nothing submitted since is cancelled."""
    ids = ctx.form.names("ids")
    parts = [validated(JobSelection, ids=ids[at : at + MOST_IDS]) for at in range(0, len(ids), MOST_IDS)]
    cancelled = sum(len(cancel_jobs(ctx.services, ctx.caller, part).ids) for part in parts)
    missed = f" {len(ids) - cancelled:,} had ended, been cancelled or become protected." if cancelled < len(ids) else ""
    return ctx.done(f"Cancelling {count(cancelled, 'job')}.{missed}")


ACTIONS = job_actions.GROUP_ACTIONS | {"cancel_matching": with_confirmation(_confirm_cancelling, _cancel_counted)}

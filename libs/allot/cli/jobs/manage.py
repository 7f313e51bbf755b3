"""allot jobs, why, wait, cancel, extend, hold, release"""

from typing import TYPE_CHECKING, Annotated

import typer

from allot.cli.common.options import (
    DryRun,
    JobId,
    Json,
    Yes,
    complete_job,
    connect,
    new_group,
    own_name,
    print_json,
    tell,
)
from allot.cli.jobs import forecasts, groups
from allot.errors import AllotError, RefusedError

if TYPE_CHECKING:
    from allot.transport.connection import Connection
    from allot_protocol.views.jobs import Job

app = new_group()

_Ids = Annotated[list[str], typer.Argument(metavar="JOB...", autocompletion=complete_job)]
_TIMED_OUT = 124


@app.command("jobs")
def list_jobs(
    state: Annotated[list[str] | None, typer.Option(help="Only jobs in this state. Repeatable.")] = None,
    user: Annotated[str | None, typer.Option(help="Someone else's jobs.")] = None,
    budget: Annotated[str | None, typer.Option(help="Everyone's jobs in this budget and below it.")] = None,
    name: Annotated[str | None, typer.Option(help="Only jobs with this name.")] = None,
    name_contains: Annotated[str | None, typer.Option(help="Only jobs with this in their name.")] = None,
    group: Annotated[str | None, typer.Option(help="The members of this group.")] = None,
    job_class: Annotated[str | None, typer.Option("--class", help="Only jobs of this class.")] = None,
    everyone: Annotated[bool, typer.Option("--all", "-a", help="Everyone's jobs.")] = False,
    limit: Annotated[int, typer.Option(min=1, help="How many of the newest to list.")] = 50,
    as_json: Json = False,
) -> None:
    """List your jobs, newest first."""
    from allot_protocol.base.paging import Page
    from allot_protocol.views.jobs import Job

    with connect() as api:
        owner = user or (None if everyone or budget or group else own_name(api))
        filters = {"owner": owner, "budget": budget, "name": name, "group": group, "class": job_class}
        page = api.pages(Page[Job], "/jobs", limit, state=state, name_contains=name_contains, **filters)
    if as_json:
        return print_json(page)
    if not page.items:
        return tell("No jobs. Start one with `allot run -- COMMAND`, or see everyone's with --all.")
    show_jobs(page.items)
    return tell("There are more: raise --limit, or filter.") if page.next else None


@app.command()
def why(job_id: JobId, as_json: Json = False) -> None:
    """Say why a job waits, runs or has ended."""
    import time

    from allot.cli.jobs import following

    with connect() as api:
        if groups.is_group(job_id):
            group = groups.read_group(api, job_id)
            return print_json(group) if as_json else print(groups.status_line(group))
        job, deadline = following.read_job(api, job_id), time.monotonic() + 1
        while job.waiting and job.waiting.reason == "new" and time.monotonic() < deadline:
            time.sleep(0.05)
            job = following.read_job(api, job_id)
        if as_json:
            return print_json(job)
        notes = [*_idle_clusters(api, job), *following.side_notes(api, job), *forecasts.lines_for_why(api, job)]
        return print(following.headline(job), *following.history(job), *notes, sep="\n")


def _idle_clusters(api: "Connection", job: "Job") -> list[str]:
    from allot_core.base.formatting import count
    from allot_protocol.base.paging import Page
    from allot_protocol.views.control import IdleCluster

    if not job.waiting:
        return []
    return [
        f"Cluster {cluster.name} has {count(cluster.idle_gpus, 'idle GPU') if job.gpus else 'room'}, "
        f"and it would start there now: allot change {job.id} --cluster {cluster.name}"
        for cluster in api.call(Page[IdleCluster], "GET", f"/jobs/{job.id}/idle-clusters").items
    ]


@app.command()
def wait(
    job_ids: _Ids,
    timeout: Annotated[str | None, typer.Option(help=f"Give up after this long, with exit code {_TIMED_OUT}.")] = None,
    as_json: Json = False,
) -> None:
    """Wait for jobs or groups to end.

    Exits with the code of the first that did not succeed.
    """
    import time

    from allot.cli.jobs import following
    from allot.client import Client
    from allot_protocol.base.units import parse_duration

    try:
        deadline = time.monotonic() + (parse_duration(timeout).total_seconds() if timeout else float("inf"))
    except ValueError as error:
        raise AllotError(f"--timeout: {error}.") from None
    codes = []
    with Client() as client, connect() as api:
        for job_id in job_ids:
            if groups.is_group(job_id):
                group = groups.follow_group(api, groups.read_group(api, job_id), deadline)
                print_json(group) if as_json else print(groups.status_line(group))
                codes.append(int(group.state != "succeeded") if group.ended else _TIMED_OUT)
                continue
            try:
                job = client.wait(job_id, timeout=deadline - time.monotonic())
            except TimeoutError as error:
                tell(f"allot: {error}")
                raise typer.Exit(_TIMED_OUT) from None
            print_json(job) if as_json else print(following.headline(job))
            codes.append(following.exit_code(job))
    raise typer.Exit(next(filter(None, codes), 0))


@app.command()
def cancel(
    job_ids: Annotated[list[str] | None, typer.Argument(metavar="[JOB...]", autocompletion=complete_job)] = None,
    name: Annotated[str | None, typer.Option(help="Your jobs and sweeps with this name. * is any text.")] = None,
    state: Annotated[list[str] | None, typer.Option(help="Your jobs in this state. Repeatable.")] = None,
    budget: Annotated[str | None, typer.Option(help="All that you may cancel in this budget and below it.")] = None,
    group: Annotated[str | None, typer.Option(help="All that you may cancel of this group.")] = None,
    user: Annotated[str | None, typer.Option(help="All that you may cancel of this person's jobs.")] = None,
    mine: Annotated[bool, typer.Option("--mine", help="All your jobs, and nobody else's.")] = False,
    force: Annotated[bool, typer.Option("--force", help="As an admin, even someone's protected job.")] = False,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Cancel jobs or groups. A running one gets its grace.

    Give their ids, or flags that they must all meet. Those are counted first, and you are asked.
    """
    flags = {"name": name, "state": state, "budget": budget, "group": group, "owner": user}
    conditions = {field: value for field, value in flags.items() if value is not None}
    if "" in conditions.values():
        raise AllotError("A flag has an empty value, so nothing was cancelled. Give it one, or leave it out.")
    if job_ids and (conditions or mine or dry_run):
        raise AllotError("Ids are cancelled as they are, with no count. Give either ids, or flags that choose jobs.")
    if job_ids:
        return _ask_each(job_ids, "cancel", {"force": force}, "is being cancelled", as_json)
    if not (conditions or mine):
        raise AllotError("Say which jobs: give their ids, or --name, --state, --budget, --group, --user or --mine.")
    if mine and user:
        raise AllotError("--mine and --user contradict each other. Give one.")
    from allot.cli.jobs.cancelling import cancel_matching

    return cancel_matching(conditions, mine=mine, force=force, yes=yes, dry_run=dry_run, as_json=as_json)


@app.command()
def extend(
    job_id: JobId,
    duration: Annotated[str, typer.Argument(metavar="DURATION", help="How much longer, as in 2h.")],
    as_json: Json = False,
) -> None:
    """Protect a running job for longer.

    It is granted within the site's maximum, where it delays no promise, drain, maintenance or booking.
    """
    import uuid

    from allot.cli.common.tables import local_time
    from allot.transport.link import segment
    from allot_protocol.views.control import Protection

    path, once = f"/jobs/{segment(job_id)}/extend", {"Idempotency-Key": str(uuid.uuid4())}
    with connect() as api:
        granted = api.call(Protection, "POST", path, {"duration": duration}, headers=once)
    until = local_time(granted.protected_until)
    print_json(granted) if as_json else print(f"Job {granted.job} is now protected until {until}.")


@app.command()
def hold(job_ids: _Ids, as_json: Json = False) -> None:
    """Keep jobs from starting until they are released."""
    _ask_each(job_ids, "hold", None, "is held: it starts no new attempt", as_json)


@app.command()
def release(job_ids: _Ids, as_json: Json = False) -> None:
    """Let held jobs start."""
    _ask_each(job_ids, "release", None, "is released", as_json)


def _ask_each(job_ids: list[str], action: str, body: object, result: str, as_json: bool) -> None:
    """One refusal does not keep the request from the other jobs."""
    from allot.transport.link import segment
    from allot_protocol.views.groups import Group
    from allot_protocol.views.jobs import Job

    refusals = []
    with connect() as api:
        for job_id in job_ids:
            kind: type[Job | Group] = Group if action == "cancel" and groups.is_group(job_id) else Job
            try:
                job = api.call(kind, "POST", f"/{kind.__name__.lower()}s/{segment(job_id)}/{action}", body)
            except RefusedError as refusal:
                refusals.append(str(refusal))
                continue
            said = f"has already ended: {job.state}" if job.ended else result
            print_json(job) if as_json else print(f"{kind.__name__} {job.id} {said}.")
    if refusals:
        raise AllotError("\nallot: ".join(refusals))


def show_jobs(jobs: list["Job"]) -> None:
    from allot.cli.common.tables import show, table

    show(table(["ID>", "NAME", "OWNER", "BUDGET", "GPUS>", "STATE", "RAN>", "NOTE"], map(_row, jobs)))


def _row(job: "Job") -> list[str | None]:
    import shlex
    import textwrap
    from datetime import UTC, datetime, timedelta

    from allot.cli.common.tables import span
    from allot_protocol.views.jobs import WAITS

    now = datetime.now(UTC)
    ran = sum(((attempt.ended_at or now) - attempt.started_at for attempt in job.attempts), timedelta())
    protected_until = job.attempts[-1].protected_until if job.state == "running" else None
    if job.waiting:
        by = job.waiting.start_by
        note = f"starts within {span(now, by)}" if by else WAITS.get(job.waiting.reason, job.waiting.reason)
    elif protected_until and protected_until > now:
        note = f"protected for {span(now, protected_until)}"
    else:
        note = textwrap.shorten(job.message or "", 70, placeholder="...") if job.state == "failed" else ""
    title = job.name or shlex.join(job.command or [])
    return [
        job.id,
        title if len(title) <= 32 else f"{title[:29]}...",
        job.owner,
        job.budget if job.min_runtime else "(free)",
        job.size,
        job.state,
        span(now - ran, now) if job.attempts else None,
        "; ".join(filter(None, ["misses its deadline", note])) if job.warning and not job.ended else note,
    ]

"""The commands that list and control jobs, such as `allot jobs`, `why`, `wait`, `cancel`, `requeue` and `hold`."""

import os
import shlex
import textwrap
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated

from allot.cli.common.options import (
    DryRun,
    JobId,
    Json,
    Yes,
    complete_job,
    connect,
    print_json,
    tell,
)
from allot.cli.common.tables import local_time, print_table, span
from allot.cli.jobs import arrays, following, forecasts
from allot.cli.parsing.declarations import Argument, CommandGroup, Option
from allot.errors import AllotError, RefusedError
from allot_core.api.units import count
from allot_protocol.base.units import parse_duration
from allot_protocol.views.groups import Group, is_group
from allot_protocol.views.jobs import WAITS

if TYPE_CHECKING:
    from allot.client import Client
    from allot_protocol.views.jobs import Job

app = CommandGroup()

_Ids = Annotated[list[str], Argument(metavar="JOB...", complete=complete_job)]
_Force = Annotated[bool, Option("--force", help="As an admin, even someone's protected job.")]
_TIMED_OUT = 124
_FIRST_LOOK_SECONDS = 1
"""How long `allot why` waits for the scheduler to look at a new job."""
_MOST_MEMBERS_READ = 1000
"""Jobs are listed newest first, so of a larger group `allot why` explains the earliest of so many."""


@app.command("jobs")
def list_jobs(
    state: Annotated[list[str] | None, Option(help="Only jobs in this state. Repeatable.")] = None,
    user: Annotated[str | None, Option(help="Someone else's jobs.")] = None,
    budget: Annotated[str | None, Option(help="Everyone's jobs in this budget and below it.")] = None,
    name: Annotated[str | None, Option(help="Only jobs with this name.")] = None,
    name_contains: Annotated[str | None, Option(help="Only jobs with this in their name.")] = None,
    group: Annotated[str | None, Option(help="The members of this group.")] = None,
    job_class: Annotated[str | None, Option("--class", help="Only jobs of this class.")] = None,
    everyone: Annotated[bool, Option("--all", "-a", help="Everyone's jobs.")] = False,
    limit: Annotated[int, Option(min=1, help="How many of the newest to list.")] = 50,
    as_json: Json = False,
) -> None:
    """List your jobs, newest first."""

    with connect() as client:
        owner = user or (None if everyone or budget or group else client.me().name)
        page = client.newest_jobs(
            limit,
            states=state or (),
            owner=owner,
            budget=budget,
            name=name,
            name_contains=name_contains,
            group=group,
            job_class=job_class,
        )
    if as_json:
        return print_json(page)
    if not page.items:
        return tell("No jobs. Start one with `allot run -- COMMAND`, or see everyone's with --all.")
    show_jobs(page.items)
    return tell("There are more: raise --limit, or filter.") if page.next else None


@app.command()
def why(job_id: JobId, as_json: Json = False) -> None:
    """Say why a job waits, runs or has ended."""

    with connect() as client:
        if is_group(job_id := arrays.job_or_group(client, job_id)):
            group = client.group(job_id)
            if as_json:
                return print_json(group)
            print(following.status_line(group))
            for state in filter(group.states.get, ("failed", "queued")):
                for job in client.newest_jobs(_MOST_MEMBERS_READ, group=group.id, states=[state]).items[-1:]:
                    _explain(client, job)
            return None
        for job in client.watch(job_id, timeout=_FIRST_LOOK_SECONDS):
            if not (job.waiting and job.waiting.reason == "new"):
                break
        return print_json(job) if as_json else _explain(client, job)


def _explain(client: "Client", job: "Job") -> None:
    notes = [*_idle_clusters(client, job), *following.side_notes(client, job), *forecasts.lines_for_why(client, job)]
    print(following.headline(job), *following.history(job), *notes, sep="\n")


def _idle_clusters(client: "Client", job: "Job") -> list[str]:

    if not job.waiting:
        return []
    return [
        f"Cluster {cluster.name} has {count(cluster.idle_gpus, 'idle GPU') if job.gpus else 'room'}, "
        f"and it would start there now: allot change {job.id} --cluster {cluster.name}"
        for cluster in client.idle_clusters(job.id)
    ]


@app.command()
def wait(
    job_ids: _Ids,
    timeout: Annotated[str | None, Option(help=f"Give up after this long, with exit code {_TIMED_OUT}.")] = None,
    as_json: Json = False,
) -> None:
    """Wait for jobs or groups to end.

    Exits with the code of the first that did not succeed.
    """

    try:
        deadline = time.monotonic() + (parse_duration(timeout).total_seconds() if timeout else float("inf"))
    except ValueError as error:
        raise AllotError(f"--timeout: {error}.") from None
    codes = []
    with connect() as client:
        for job_id in job_ids:
            codes.append(_wait_for(client, job_id, deadline, as_json))
    raise SystemExit(next(filter(None, codes), 0))


def _wait_for(client: "Client", job_id: str, deadline: float, as_json: bool) -> int:
    """Wait for one job or group, say how it ended, and return the exit code for that."""
    if is_group(job_id):
        group = following.follow_group(client, job_id, deadline - time.monotonic())
        print_json(group) if as_json else print(following.status_line(group))
        return int(group.state != "succeeded") if group.ended else _TIMED_OUT
    try:
        job = client.wait(job_id, timeout=deadline - time.monotonic())
    except TimeoutError as error:
        tell(f"allot: {error}")
        raise SystemExit(_TIMED_OUT) from None
    if array := arrays.array_named(job, job_id):
        return _wait_for(client, array, deadline, as_json)
    print_json(job) if as_json else print(following.headline(job))
    return following.exit_code(job)


@app.command()
def cancel(
    job_ids: Annotated[list[str] | None, Argument(metavar="[JOB...]", complete=complete_job)] = None,
    name: Annotated[str | None, Option(help="Your jobs and sweeps with this name. * is any text.")] = None,
    state: Annotated[list[str] | None, Option(help="Your jobs in this state. Repeatable.")] = None,
    budget: Annotated[str | None, Option(help="All that you may cancel in this budget and below it.")] = None,
    group: Annotated[str | None, Option(help="All that you may cancel of this group.")] = None,
    user: Annotated[str | None, Option(help="All that you may cancel of this person's jobs.")] = None,
    mine: Annotated[bool, Option("--mine", help="All your jobs, and nobody else's.")] = False,
    force: _Force = False,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Cancel jobs or groups. A running one gets its grace.

    Give their ids, or flags that they must all meet. Those are counted first, and you are asked.
    """
    flags = {"name": name, "states": state, "budget": budget, "group": group, "owner": user}
    conditions = {field: value for field, value in flags.items() if value is not None}
    if "" in conditions.values():
        raise AllotError("A flag has an empty value, so nothing was cancelled. Give it one, or leave it out.")
    if job_ids and (conditions or mine or dry_run):
        raise AllotError("Ids are cancelled as they are, with no count. Give either ids, or flags that choose jobs.")
    if job_ids:

        def cancel_one(client: "Client", each: str) -> "Job | Group":
            each = arrays.job_or_group(client, each)
            return client.cancel_group(each, force=force) if is_group(each) else client.cancel(each, force=force)

        return _for_each(job_ids, cancel_one, "is being cancelled", as_json)
    if not (conditions or mine):
        raise AllotError("Say which jobs: give their ids, or --name, --state, --budget, --group, --user or --mine.")
    if mine and user:
        raise AllotError("--mine and --user contradict each other. Give one.")
    from allot.cli.jobs.bulk_cancel import cancel_matching

    return cancel_matching(conditions, mine=mine, force=force, yes=yes, dry_run=dry_run, as_json=as_json)


@app.command()
def extend(
    job_id: JobId,
    duration: Annotated[str, Argument(metavar="DURATION", help="How much longer, as in 2h.")],
    as_json: Json = False,
) -> None:
    """Protect a running job for longer.

    It is granted within the site's maximum, where it delays no promise, drain, maintenance or booking.
    """
    with connect() as client:
        granted = client.extend(job_id, duration)
    until = local_time(granted.protected_until)
    print_json(granted) if as_json else print(f"Job {granted.job} is now protected until {until}.")


@app.command()
def requeue(
    job_ids: _Ids,
    held: Annotated[bool, Option("--held", help="Hold them too, until they are released.")] = False,
    force: _Force = False,
    as_json: Json = False,
) -> None:
    """Stop running jobs with their grace, and queue them again. That uses no retry."""

    def requeue_one(client: "Client", each: str) -> "Job":
        # A job that requeues itself must not stop the attempt that has replaced it.
        own = os.environ.get("ALLOT_ATTEMPT", "") if each == os.environ.get("ALLOT_JOB_ID") else ""
        return client.requeue(each, held=held, force=force, attempt=int(own) if own.isdecimal() else None)

    _for_each(job_ids, requeue_one, f"is being requeued{', and is held' * held}", as_json)


@app.command("signal")
def send_signal(
    signal: Annotated[str, Argument(metavar="SIGNAL", help="A name such as USR1, or a number.")],
    job_ids: _Ids,
    main: Annotated[bool, Option("--main", help="Only to each replica's command, not to its children.")] = False,
    force: _Force = False,
    as_json: Json = False,
) -> None:
    """Send a signal to all processes of running jobs."""
    to = "main" if main else "all"
    _for_each(job_ids, lambda client, each: client.signal(each, signal, to=to, force=force), "is signalled", as_json)


@app.command()
def hold(job_ids: _Ids, as_json: Json = False) -> None:
    """Keep jobs or groups from starting until they are released."""

    def hold_one(client: "Client", each: str) -> "Job | Group":
        return client.hold_group(each) if is_group(each := arrays.job_or_group(client, each)) else client.hold(each)

    _for_each(job_ids, hold_one, "is held: it starts no new attempt", as_json)


@app.command()
def release(job_ids: _Ids, as_json: Json = False) -> None:
    """Let held jobs or groups start."""

    def release_one(client: "Client", each: str) -> "Job | Group":
        each = arrays.job_or_group(client, each)
        return client.release_group(each) if is_group(each) else client.release(each)

    _for_each(job_ids, release_one, "is released", as_json)


def _for_each(job_ids: list[str], act: Callable[["Client", str], "Job | Group"], result: str, as_json: bool) -> None:
    """Act on each job, even if that is refused for some, and report all refusals at the end."""
    refusals = []
    with connect() as client:
        for job_id in job_ids:
            try:
                job = act(client, job_id)
            except RefusedError as refusal:
                refusals.append(str(refusal))
                continue
            said = f"has already ended: {job.state}" if job.ended else result
            print_json(job) if as_json else print(f"{type(job).__name__} {job.id} {said}.")
    if refusals:
        raise AllotError("\nallot: ".join(refusals))


def show_jobs(jobs: list["Job"]) -> None:

    print_table(["ID>", "NAME", "OWNER", "BUDGET", "GPUS>", "STATE", "RAN>", "NOTE"], map(_row, jobs))


def _row(job: "Job") -> list[str | None]:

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
        arrays.shown_id(job),
        title if len(title) <= 32 else f"{title[:29]}...",
        job.owner,
        job.budget if job.min_runtime else "(free)",
        job.size,
        job.state,
        span(now - ran, now) if job.attempts else None,
        "; ".join(filter(None, ["misses its deadline", note])) if job.warning and not job.ended else note,
    ]

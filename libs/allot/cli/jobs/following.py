"""Follows a job's log, and puts its state and its history into sentences."""

import contextlib
import sys
import time
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from allot.cli.common.options import tell
from allot.cli.common.tables import local_time, printable, span
from allot.cli.jobs.arrays import shown_id
from allot.errors import UnreachableError
from allot_core.api.units import count
from allot_protocol.views.groups import Group
from allot_protocol.views.jobs import Attempt, DryRun, Job, Placement, Waiting
from allot_protocol.views.logs import labelled

if TYPE_CHECKING:
    from allot.client import Client

_LOOK_SECONDS = 1
_OUTPUTS_SECONDS = 10


def follow(
    client: "Client", job: Job, *, logs_to_stderr: bool = False, replica: int | None = None, tail: int | None = None
) -> Job:
    """Print the job's logs, and on standard error what happens to it, until it ends."""
    out = (sys.stderr if logs_to_stderr else sys.stdout).buffer
    told: set[tuple[int, str]] = set()
    printing, looked_at = 0, time.monotonic()

    def say_once(attempt: int, what: str, text: str) -> None:
        if (attempt, what) not in told:
            told.add((attempt, what))
            tell(f"Job {job.id} {printable(text)}")

    for page in client.log_pages(job.id, wait=_LOOK_SECONDS, tail=tail):
        reached = max((chunk.attempt for chunk in page.items), default=job.last_attempt + 1)
        if page.complete or reached != printing or time.monotonic() > looked_at + _LOOK_SECONDS:
            with contextlib.suppress(*([] if page.complete else [UnreachableError])):
                job, looked_at = client.job(job.id), time.monotonic()
            for attempt in (each for each in job.attempts if each.number <= reached):
                if attempt.running_at:
                    say_once(attempt.number, "runs", _runs(attempt))
                if attempt.outcome and attempt.number < reached and not (job.ended and attempt is job.attempts[-1]):
                    say_once(
                        attempt.number,
                        "ends",
                        f"attempt {attempt.number} {attempt.outcome}. {attempt.stop_reason}",
                    )
            if job.waiting and job.waiting.reason != "new" and not page.items:
                say_once(job.last_attempt, job.waiting.reason, f"waits. {job.waiting.message}")
            for what, text in _plans(job).items():
                say_once(0, what, f"{'is late' if what == 'warning' else 'has a plan'}. {text}")
        printing = reached if page.items else printing
        for chunk in page.items:
            if replica in (None, chunk.replica):
                out.write(labelled(chunk.replica, chunk.data) if job.replicas > 1 and replica is None else chunk.data)
        out.flush()
    tell(headline(job))
    return job


def tell_of_outputs(client: "Client", job: Job) -> None:
    """Say if the job left files to fetch. This waits for the node to look, but not for a large upload."""
    if job.workdir or not job.attempts:
        return
    deadline = time.monotonic() + _OUTPUTS_SECONDS
    while True:
        files = client.files(job.id)
        is_here = files.attempt == job.last_attempt and len(files.replicas) == len(job.attempts[-1].placement)
        if files.complete or files.size or files.is_arriving or is_here or time.monotonic() > deadline:
            break
        time.sleep(0.05)
    if files.message:
        tell(printable(files.message))
    elif files.size or files.is_arriving:
        tell(f"`allot fetch {job.id}` brings back what it wrote in its folder.")


def exit_code(job: Job) -> int:
    return 0 if job.state == "succeeded" else job.exit_code or 1


def headline(job: Job) -> str:
    """Say in one sentence where a job stands, and why."""
    if job.waiting:
        text = f"waits. {job.waiting.message}{_in_local_time(job.waiting)}"
    elif job.ended:
        verb = job.state if job.state in ("succeeded", "failed") else f"was {job.state}"
        text = f"{verb}." if job.state == "succeeded" else f"{verb}. {job.message}"
    elif job.state == "stopping":
        text = f"is stopping. {job.attempts[-1].stop_reason}"
    else:
        text = _runs(job.attempts[-1])
    return f"Job {shown_id(job)} {printable(text)}"


def history(job: Job) -> list[str]:
    """Return a line for each of a job's attempts, and for where it started from."""
    lines = [*_plans(job).values()]
    if job.snapshot:
        origin = (
            f" of commit {job.snapshot.commit[:12]}{', with changes' * job.snapshot.modified}"
            if job.snapshot.commit
            else ""
        )
        lines.append(f"It runs in a snapshot{origin}.")
    if job.resume_from:
        lines.append(f"It starts from the checkpoint and outputs of job {job.resume_from}.")
    for attempt in job.attempts:
        when = f"{local_time(attempt.started_at)}, {span(attempt.started_at, attempt.ended_at)}"
        end = f" Then {attempt.outcome}: {attempt.stop_reason}" if attempt.outcome else ""
        lines.append(f"Attempt {attempt.number} ({when}) on {_where(attempt.placement)}: {attempt.start_reason}{end}")
        lines += (f"  {notice}" for notice in attempt.notices)
    if job.waiting and job.message and not (job.attempts and job.attempts[-1].stop_reason == job.message):
        lines.append(job.message)
    if job.replaced_by:
        lines.append(f"It was retried as job {job.replaced_by}.")
    elif hint := retry_hint(job):
        lines.append(hint)
    return [printable(line) for line in lines]


def retry_hint(job: Job) -> str | None:
    """Suggest a retry for a job that has ended through no fault of its own."""
    was_cut_short = job.attempts and job.attempts[-1].outcome in ("lost", "preempted", "drained")
    is_over = job.state in ("failed", "preempted") and not job.service
    return f"`allot retry {job.id}` runs it again." if is_over and was_cut_short else None


def _plans(job: Job | DryRun) -> dict[str, str]:
    """Return a job's warning, and its itinerary unless that is already its reason for waiting."""
    is_told = job.waiting and job.itinerary == job.waiting.message
    plans = {"warning": job.warning, "itinerary": None if is_told else job.itinerary}
    return {what: text for what, text in plans.items() if text}


def side_notes(client: "Client", job: Job) -> list[str]:
    """Return lines about a Slurm job's request, about idle GPUs, and about notifications that did not arrive."""
    lines = _in_slurms_terms(client, job)
    if job.state == "running" and job.gpus:
        uses = client.gpu_use(job.id, attempt=job.last_attempt)
        if uses and all(since := [use.idle_since for use in uses]):
            lines.append(f"Its GPUs have been idle since {local_time(max(filter(None, since)))}.")
    for each in client.notifications(job.id) if job.notify else ():
        if each.trouble:
            lines.append(printable(f"The notification '{each.event}' is {each.state}. {each.trouble}"))
    return lines


def _in_slurms_terms(client: "Client", job: Job) -> list[str]:
    if (record := job.slurm) is None:
        return []
    from allot_protocol.views.slurm import output_files

    member = f" as {record.array_job_id}_{record.array_index}, of an array of {record.array_count},"
    command = "sbatch" if record.kind == "batch" else record.kind
    lines = [f"It came by {command}{member if record.array_job_id else ''} to partition {record.partition}."]
    if record.script:
        account = me.account if (me := client.me()).name == job.owner else None
        lines += (f"The file for its {kind} is {path}" for kind, path in output_files(job, account).items())
        lines.append(f"`scontrol write batch_script {job.id} -` prints its script.")
    return [printable(line) for line in (*lines, *record.notices)]


def describe_dry_run(outlook: DryRun) -> str:
    rate, hours = count(outlook.charged_gpus, "GPU-hour"), count(outlook.protected_gpu_hours, "GPU-hour")
    cost = (
        f"Each hour would cost {rate}, and its min_runtime {hours}."
        if outlook.charged_gpus
        else "It would cost nothing."
    )
    sooner = (f"It would start now {way}." for way in outlook.sooner)
    return "\n".join([_start_of(outlook), *map(printable, _plans(outlook).values()), cost, *sooner])


def _start_of(outlook: DryRun) -> str:
    payer = f", charged to {outlook.budget}" if outlook.budget else ""
    if outlook.waiting is None:
        return f"It would start now on {_where(outlook.placement)}{payer}."
    if outlook.stops:
        start_by = local_time(outlook.waiting.start_by)
        return f"It would stop job {', '.join(outlook.stops)} and start by {start_by}{payer}."
    return f"It would wait{payer}, and be told: {outlook.waiting.message}"


def _runs(attempt: Attempt) -> str:
    verb = "runs" if attempt.running_at else "is starting"
    again = f" (attempt {attempt.number})" if attempt.number > 1 else ""
    until, protection = attempt.protected_until, ""
    if until:
        has_ended = attempt.outcome is None and until < datetime.now(UTC)
        protection = f", {'no longer protected since' if has_ended else 'protected until'} {local_time(until)}"
    return f"{verb} on {_where(attempt.placement)}{again}{protection}."


def _where(placement: list[Placement]) -> str:
    places = [f"{at.node} (GPU {','.join(map(str, at.gpus))})" if at.gpus else at.node for at in placement]
    return ", ".join(places[:4]) + (f" and {len(places) - 4} more" if len(places) > 4 else "")


def _in_local_time(waiting: Waiting) -> str:
    differs = waiting.start_by and waiting.start_by.astimezone().utcoffset()
    return f" That is {local_time(waiting.start_by)}." if differs else ""


def status_line(group: Group) -> str:
    """Say how many of a group's members are in each state."""
    return printable(f"Group {group.id}{f' ({group.name})' if group.name else ''} of {group.size:,}: {group.summary}.")


def follow_group(client: "Client", group_id: str, timeout: float | None = None) -> Group:
    """Wait until a group has ended or the time is up, and meanwhile show its status on a terminal."""
    is_shown = sys.stderr.isatty()
    try:
        for group in client.watch_group(group_id, timeout=timeout):
            print(f"\r{status_line(group)}\x1b[K" * is_shown, end="", file=sys.stderr, flush=True)
    except KeyboardInterrupt:
        tell(f"\nGroup {group_id} goes on. `allot cancel {group_id}` ends it.")
        raise SystemExit(130) from None
    print("\r\x1b[K" * is_shown, end="", file=sys.stderr, flush=True)
    return group

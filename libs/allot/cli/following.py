"""A job's life in words, and its logs as they come."""

import contextlib
import sys
import time
from datetime import UTC, datetime

from allot.cli.options import tell
from allot.cli.tables import local_time, printable, span
from allot.client import log_pages
from allot.connection import Connection
from allot.errors import UnreachableError
from allot_protocol.jobs import Attempt, DryRun, Job, Placement, Waiting, labelled

_LOOK_SECONDS = 1


def follow(api: Connection, job: Job, *, logs_to_stderr: bool = False, replica: int | None = None) -> Job:
    """Print the job's logs, and on standard error what happens to it, until it ends."""
    out = sys.stderr if logs_to_stderr else sys.stdout
    told: set[tuple[int, str]] = set()
    printing, looked_at = 0, time.monotonic()

    def say_once(attempt: int, what: str, text: str) -> None:
        if (attempt, what) not in told:
            told.add((attempt, what))
            tell(f"Job {job.id} {printable(text)}")

    for page in log_pages(api, job.id, wait=_LOOK_SECONDS):
        reached = max((chunk.attempt for chunk in page.items), default=len(job.attempts) + 1)
        if page.complete or reached != printing or time.monotonic() > looked_at + _LOOK_SECONDS:
            with contextlib.suppress(*([] if page.complete else [UnreachableError])):
                job, looked_at = api.call(Job, "GET", f"/jobs/{job.id}"), time.monotonic()
            for attempt in job.attempts[:reached]:
                if attempt.running_at:
                    say_once(attempt.number, "runs", _runs(attempt))
                if attempt.outcome and attempt.number < reached and not (job.ended and attempt is job.attempts[-1]):
                    say_once(
                        attempt.number,
                        "ends",
                        f"attempt {attempt.number} {attempt.outcome}. {attempt.stop_reason}",
                    )
            if job.waiting and job.waiting.reason != "new" and not page.items:
                say_once(len(job.attempts), job.waiting.reason, f"waits. {job.waiting.message}")
        printing = reached if page.items else printing
        for chunk in page.items:
            if replica in (None, chunk.replica):
                out.write(labelled(chunk.replica, chunk.text) if job.replicas > 1 and replica is None else chunk.text)
        out.flush()
    tell(headline(job))
    return job


def exit_code(job: Job) -> int:
    return 0 if job.state == "succeeded" else job.exit_code or 1


def headline(job: Job) -> str:
    """Where a job stands, and why."""
    if job.waiting:
        text = f"waits. {job.waiting.message}{_in_local_time(job.waiting)}"
    elif job.ended:
        verb = job.state if job.state in ("succeeded", "failed") else f"was {job.state}"
        text = f"{verb}." if job.state == "succeeded" else f"{verb}. {job.message}"
    elif job.state == "stopping":
        text = f"is stopping. {job.attempts[-1].stop_reason}"
    else:
        text = _runs(job.attempts[-1])
    return f"Job {job.id} {printable(text)}"


def history(job: Job) -> list[str]:
    lines = []
    for attempt in job.attempts:
        when = f"{local_time(attempt.started_at)}, {span(attempt.started_at, attempt.ended_at)}"
        end = f" Then {attempt.outcome}: {attempt.stop_reason}" if attempt.outcome else ""
        lines.append(f"Attempt {attempt.number} ({when}) on {_where(attempt.placement)}: {attempt.start_reason}{end}")
    if job.waiting and job.message and not (job.attempts and job.attempts[-1].stop_reason == job.message):
        lines.append(job.message)
    return [printable(line) for line in lines]


def describe_rehearsal(rehearsal: DryRun) -> str:
    payer = f", charged to {rehearsal.budget}" if rehearsal.budget else ""
    if rehearsal.waiting is None:
        return f"It would start now on {_where(rehearsal.placement)}{payer}."
    if rehearsal.stops:
        start_by = local_time(rehearsal.waiting.start_by)
        return f"It would stop job {', '.join(rehearsal.stops)} and start by {start_by}{payer}."
    return f"It would wait{payer}, and be told: {rehearsal.waiting.message}"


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

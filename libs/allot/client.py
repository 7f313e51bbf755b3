import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Self, TypedDict, Unpack

from allot.connection import Connection, segment
from allot.errors import UnreachableError
from allot_protocol.jobs import DryRun, Job, LogPage, labelled
from allot_protocol.paging import Page
from allot_protocol.units import format_duration

__all__ = ["Client", "DryRun", "Job"]

_OUTAGE_SECONDS = 600


class JobOptions(TypedDict, total=False):
    """The fields of `POST /v1/jobs`. A duration is a `timedelta`, a string with a unit, or 0."""

    name: str | None
    gpus: int
    replicas: int
    budget: str | None
    min_runtime: str | timedelta | int | None
    resumable: bool
    grace: str | timedelta | int | None
    env: Mapping[str, str]
    priority: int
    clusters: Sequence[str]
    cpus: float | None
    memory: str | None
    workdir: str | Path | None
    timeout: str | timedelta | None
    retries: int
    on_disconnect: str | None


class Client:
    """Without arguments it uses ALLOT_URL and ALLOT_TOKEN, or else the credentials that `allot login` saved.

    While the site is busy or away, a request is tried again for `patience` seconds: ALLOT_PATIENCE, or else 30.
    """

    def __init__(self, url: str | None = None, token: str | None = None, *, patience: float | None = None) -> None:
        self._api = Connection(url, token, patience)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._api.close()

    def submit(
        self, command: Sequence[str], *, idempotency_key: str | None = None, **options: Unpack[JobOptions]
    ) -> Job:
        """Submitting twice with one `idempotency_key` makes one job."""
        headers = {"Idempotency-Key": segment(idempotency_key)} if idempotency_key else None
        return self._api.call(Job, "POST", "/jobs", _spec(command, options), headers=headers)

    def dry_run(self, command: Sequence[str], **options: Unpack[JobOptions]) -> DryRun:
        """What would happen to a job that was submitted now. Nothing is stored."""
        return self._api.call(DryRun, "POST", "/jobs", _spec(command, options), dry_run=True)

    def job(self, job_id: str) -> Job:
        return self._api.call(Job, "GET", f"/jobs/{segment(job_id)}")

    def jobs(
        self,
        *,
        states: Sequence[str] = (),
        owner: str | None = None,
        budget: str | None = None,
        name: str | None = None,
    ) -> Iterator[Job]:
        """Newest first, fetched a page at a time."""
        cursor, wanted = None, [states] if isinstance(states, str) else list(states)
        while True:
            page = self._api.call(
                Page[Job], "GET", "/jobs", state=wanted, owner=owner, budget=budget, name=name, cursor=cursor
            )
            yield from page.items
            if (cursor := page.next) is None:
                return

    def wait(self, job_id: str, *, timeout: float | None = None) -> Job:
        """Until the job has ended, in whatever way. Raises `TimeoutError` after `timeout` seconds."""
        deadline, pause = time.monotonic() + (float("inf") if timeout is None else timeout), 0.05
        job, patience = self.job(job_id), _Patience()
        while not job.ended:
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError(f"Job {job_id} is still {job.state}.")
            time.sleep(min(left, pause := min(pause * 1.2, 2)))
            with patience:
                job = self.job(job_id)
        return job

    def logs(self, job_id: str, *, attempt: int | None = None, replica: int | None = None) -> str:
        """All that the job has printed so far."""
        return self._api.request("GET", f"/jobs/{segment(job_id)}/logs", attempt=attempt, replica=replica).text

    def follow_logs(self, job_id: str) -> Iterator[str]:
        """All that the job prints, across its attempts, until it ends."""
        is_gang = self.job(job_id).replicas > 1
        for page in log_pages(self._api, job_id, wait=20):
            yield from (labelled(chunk.replica, chunk.text) if is_gang else chunk.text for chunk in page.items)

    def cancel(self, job_id: str, *, force: bool = False) -> Job:
        """Returns at once; the job ends when its processes have. `force` lets an admin break a protection."""
        return self._api.call(Job, "POST", f"/jobs/{segment(job_id)}/cancel", {"force": force})

    def hold(self, job_id: str) -> Job:
        return self._api.call(Job, "POST", f"/jobs/{segment(job_id)}/hold")

    def release(self, job_id: str) -> Job:
        return self._api.call(Job, "POST", f"/jobs/{segment(job_id)}/release")


def log_pages(api: Connection, job_id: str, wait: float) -> Iterator[LogPage]:
    """A page at least every `wait` seconds, which may be empty."""
    cursor, patience = None, _Patience()
    while True:
        page = None
        with patience:
            page = api.call(LogPage, "GET", f"/jobs/{segment(job_id)}/log-chunks", cursor=cursor, wait=wait)
        if page is None:
            time.sleep(1)
            continue
        yield page
        if page.complete:
            return
        cursor = page.next


class _Patience:
    """Lets a site restart under someone who waits for a job, which it does not stop."""

    def __init__(self) -> None:
        self._answered_at = time.monotonic()

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        if kind is None:
            self._answered_at = time.monotonic()
        return kind is UnreachableError and time.monotonic() - self._answered_at < _OUTAGE_SECONDS


def _spec(command: Sequence[str], options: JobOptions) -> dict[str, object]:
    return {name: _as_json(value) for name, value in {"command": command, **options}.items()}


def _as_json(value: object) -> object:
    match value:
        case timedelta():
            return format_duration(value) if value >= timedelta() else str(value)
        case Path():
            return str(value)
        case Mapping():
            return {name: _as_json(entry) for name, entry in value.items()}
        case Sequence() if not isinstance(value, str):
            return [_as_json(entry) for entry in value]
    return value

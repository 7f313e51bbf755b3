"""The one implementation of the Python client. `Client` runs it over a link that blocks."""

import functools
import logging
import subprocess
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, Self, TypeVar, Unpack

from allot.errors import AllotError, UnreachableError
from allot.option_types import ChangeOptions, JobOptions
from allot.options import as_json, over_project_defaults
from allot.submitting import environment_of_this_python, for_retry, with_environment_for, with_snapshot_taken
from allot.transport.connection import AsyncLink, Connection
from allot.transport.link import Link, segment
from allot_protocol.base.paging import Page
from allot_protocol.jobs.secrets import Secret
from allot_protocol.views.control import Cancellation, Protection
from allot_protocol.views.forecasts import Forecast
from allot_protocol.views.groups import Group
from allot_protocol.views.jobs import DryRun, GpuUse, Job, Retried
from allot_protocol.views.logs import LogPage, labelled
from allot_protocol.views.users import Me
from allot_protocol.wire.replicas import Kind

_Ending = TypeVar("_Ending", Job, Group)
_Item = TypeVar("_Item")
_OUTAGE_SECONDS = 600
_log = logging.getLogger("allot")


class AsyncClient:
    """Without arguments it uses ALLOT_URL and ALLOT_TOKEN, or else the credentials that `allot login` saved.

    While the site is busy or away, a request is tried again for `patience` seconds: ALLOT_PATIENCE, or else 30.
    """

    _me: Me | None = None

    def __init__(self, url: str | None = None, token: str | None = None, *, patience: float | None = None) -> None:
        self._api: Link = AsyncLink(url, token, patience)

    @classmethod
    def _over(cls, link: Link) -> Self:
        self = cls.__new__(cls)
        self._api = link
        return self

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._api.close()

    async def submit(
        self, command: Sequence[str], *, idempotency_key: str | None = None, **options: Unpack[JobOptions]
    ) -> Job:
        """Submitting twice with one `idempotency_key` makes one job."""
        spec = await self._spec(command, options)
        return await self._api.call(Job, "POST", "/jobs", spec, headers=_with_key(idempotency_key))

    async def dry_run(self, command: Sequence[str], **options: Unpack[JobOptions]) -> DryRun:
        """What would happen to a job that was submitted now. Nothing is stored."""
        spec = await self._spec(command, options, is_dry=True)
        return await self._api.call(DryRun, "POST", "/jobs", spec, dry_run=True)

    async def job(self, job_id: str) -> Job:
        return await self._api.call(Job, "GET", _job(job_id))

    def jobs(
        self,
        *,
        states: Sequence[str] = (),
        owner: str | None = None,
        budget: str | None = None,
        name: str | None = None,
        name_contains: str | None = None,
        group: str | None = None,
        job_class: str | None = None,
    ) -> AsyncIterator[Job]:
        """Newest first, fetched a page at a time."""
        filters = {"owner": owner, "budget": budget, "name": name, "group": group, "class": job_class}
        return self._all(Page[Job], "/jobs", state=_listed(states), name_contains=name_contains, **filters)

    async def wait(self, job_id: str, *, timeout: float | None = None) -> Job:
        """Until the job has ended, in whatever way. Raises `TimeoutError` after `timeout` seconds."""
        return await self._until_ended(functools.partial(self.job, job_id), timeout)

    async def logs(
        self, job_id: str, *, attempt: int | None = None, replica: int | None = None, tail: int | None = None
    ) -> str:
        """All that the job has printed so far, or the last `tail` lines of that."""
        return (await self.log_bytes(job_id, attempt=attempt, replica=replica, tail=tail)).decode(errors="replace")

    async def log_bytes(
        self, job_id: str, *, attempt: int | None = None, replica: int | None = None, tail: int | None = None
    ) -> bytes:
        """The same, exactly as it was printed."""
        answer = await self._api.request("GET", f"{_job(job_id)}/logs", attempt=attempt, replica=replica, tail=tail)
        return answer.content

    async def follow_logs(self, job_id: str, *, tail: int | None = None) -> AsyncIterator[str]:
        """All that the job prints, across its attempts, until it ends."""
        async for data in self.follow_log_bytes(job_id, tail=tail):
            yield data.decode(errors="replace")

    async def follow_log_bytes(self, job_id: str, *, tail: int | None = None) -> AsyncIterator[bytes]:
        """The same, exactly as it is printed."""
        is_gang = (await self.job(job_id)).replicas > 1
        async for page in log_pages(self._api, job_id, wait=20, tail=tail):
            for chunk in page.items:
                yield labelled(chunk.replica, chunk.data) if is_gang else chunk.data

    async def retry(
        self, job_id: str, *, snapshot: str | Path | None = None, new_env: bool = False, from_scratch: bool = False
    ) -> Retried:
        """Run a job that has ended again, from its checkpoint. `snapshot` is a folder to take a new one of."""
        folder, variables = Path(snapshot) if snapshot else None, environment_of_this_python()
        spec = await self._ready_to_send(
            for_retry(await self.job(job_id), folder, variables if new_env or folder else None)
        )
        asked = {"snapshot": spec["snapshot"], "inherited_env": spec.get("inherited_env") if new_env else None}
        return await self._api.call(Retried, "POST", f"{_job(job_id)}/retry", asked | {"from_scratch": from_scratch})

    async def cancel(self, job_id: str, *, force: bool = False) -> Job:
        """Returns at once; the job ends when its processes have. `force` lets an admin break a protection."""
        return await self._api.call(Job, "POST", f"{_job(job_id)}/cancel", {"force": force})

    async def cancel_jobs(
        self,
        *,
        states: Sequence[str] = (),
        owner: str | None = None,
        budget: str | None = None,
        name: str | None = None,
        group: str | None = None,
        dry_run: bool = False,
    ) -> Cancellation:
        """All that meet every condition and are yours to cancel. In `name`, `*` stands for any text."""
        wanted = {"state": _listed(states), "owner": owner, "budget": budget, "name": name, "group": group}
        return await self._api.call(Cancellation, "POST", "/jobs/cancel", wanted, dry_run=dry_run)

    async def extend(self, job_id: str, duration: str | timedelta) -> Protection:
        """Protect a running job for that much longer. Raises `RefusedError` if others would be delayed."""
        body, once = as_json({"duration": duration}), _with_key(str(uuid.uuid4()))
        return await self._api.call(Protection, "POST", f"{_job(job_id)}/extend", body, headers=once)

    async def hold(self, job_id: str) -> Job:
        return await self._api.call(Job, "POST", f"{_job(job_id)}/hold")

    async def release(self, job_id: str) -> Job:
        return await self._api.call(Job, "POST", f"{_job(job_id)}/release")

    async def change(self, job_id: str, **changes: Unpack[ChangeOptions]) -> Job:
        """Of a job that waits. It keeps its age."""
        return await self._api.call(Job, "PATCH", _job(job_id), as_json(changes))

    async def dry_run_change(self, job_id: str, **changes: Unpack[ChangeOptions]) -> DryRun:
        return await self._api.call(DryRun, "PATCH", _job(job_id), as_json(changes), dry_run=True)

    async def fetch(
        self, job_id: str, into: str | Path, *, checkpoint: bool = False, force: bool = False
    ) -> list[Path]:
        """The files that the job wrote in its own folder, or its checkpoint. `force` allows a folder that is in use."""
        from allot import fetching

        def fetch(api: Connection) -> list[Path]:
            if not force:
                fetching.check_is_free(Path(into))
            if (files := fetching.stored_files(api, job_id, kind)).message and files.attempt is None:
                raise AllotError(files.message)
            return fetching.fetch(api, job_id, kind, files, Path(into))

        kind = Kind.CHECKPOINT if checkpoint else Kind.OUTPUTS
        return await self._api.with_connection(fetch)

    async def exec(
        self, job_id: str, command: Sequence[str], *, replica: int = 0, input: bytes = b""
    ) -> "subprocess.CompletedProcess[bytes]":
        """Run a command inside a running job of your own, and wait for it."""
        from allot.transport.tunnel import run_in_job

        if isinstance(command, str):
            raise AllotError(f"The command is one string. Give a list of words, as in {command.split()}.")
        words = as_json(command)
        result = await self._api.with_connection(lambda api: run_in_job(api, job_id, replica, words, input))
        return subprocess.CompletedProcess(words, *result)

    async def park(self, job_id: str) -> Job:
        """Stop a session, and keep its files."""
        return await self._api.call(Job, "POST", f"{_job(job_id)}/park")

    async def wake(self, job_id: str) -> Job:
        return await self._api.call(Job, "POST", f"{_job(job_id)}/wake")

    async def gpu_use(self, job_id: str) -> list[GpuUse]:
        return (await self._api.call(Page[GpuUse], "GET", f"{_job(job_id)}/gpu-use")).items

    async def forecast(self, job_id: str) -> Forecast:
        """Estimates from the site's own history. Where there are none, its `state` and `message` say why."""
        return await self._api.call(Forecast, "GET", f"{_job(job_id)}/forecast")

    async def sweep(
        self,
        command: Sequence[str],
        *,
        grid: Mapping[str, Sequence[object]] | None = None,
        rows: Sequence[Mapping[str, object]] = (),
        limit: int | None = None,
        idempotency_key: str | None = None,
        **options: Unpack[JobOptions],
    ) -> Group:
        """A job for each row and each combination in the grid. `{name}` in the command stands for a parameter."""
        columns = list(rows[0]) if rows else []
        if odd := [number for number, row in enumerate(rows) if row.keys() != set(columns)]:
            raise AllotError(f"Row {odd[0]} has other parameters than the first. Give all rows the same.")
        table = {"grid": grid or {}, "columns": columns, "rows": [[row[name] for name in columns] for row in rows]}
        body = as_json(table) | {"limit": limit, "job": await self._spec(command, options)}
        return await self._api.call(Group, "POST", "/groups", body, headers=_with_key(idempotency_key))

    async def group(self, group_id: str) -> Group:
        return await self._api.call(Group, "GET", f"/groups/{segment(group_id)}")

    def groups(self, *, owner: str | None = None) -> AsyncIterator[Group]:
        return self._all(Page[Group], "/groups", owner=owner)

    async def wait_for_group(self, group_id: str, *, timeout: float | None = None) -> Group:
        return await self._until_ended(functools.partial(self.group, group_id), timeout)

    async def cancel_group(self, group_id: str, *, force: bool = False) -> Group:
        return await self._api.call(Group, "POST", f"/groups/{segment(group_id)}/cancel", {"force": force})

    async def retry_group(self, group_id: str, *, cancelled: bool = False, from_scratch: bool = False) -> Group:
        """Submit its failed members again, and with `cancelled` those too."""
        asked = {"cancelled": cancelled, "from_scratch": from_scratch}
        return await self._api.call(Group, "POST", f"/groups/{segment(group_id)}/retry", asked)

    async def set_secret(self, name: str, value: str) -> None:
        await self._api.request("PUT", f"/secrets/{segment(name)}", {"value": value})

    async def remove_secret(self, name: str) -> None:
        await self._api.request("DELETE", f"/secrets/{segment(name)}")

    async def secrets(self) -> list[str]:
        """Their names."""
        return [secret.name for secret in (await self._api.call(Page[Secret], "GET", "/secrets")).items]

    async def _spec(self, command: Sequence[str], options: JobOptions, *, is_dry: bool = False) -> dict[str, Any]:
        given = as_json({"command": command, **options})
        is_clean = given.pop("clean_env", False)
        spec = over_project_defaults(given)
        if spec.get("workdir") == ".":
            spec["workdir"] = str(Path.cwd())
        if not (is_clean or spec.get("image")):
            spec["inherited_env"] = environment_of_this_python()
        if folder := spec.get("snapshot"):
            if not isinstance(folder, str):
                raise AllotError(f"snapshot={folder!r} is not a folder. Give one, as in snapshot='.'.")
            spec["snapshot"] = Path(folder)
        return await self._ready_to_send(spec, is_dry=is_dry)

    async def _ready_to_send(self, spec: dict[str, Any], *, is_dry: bool = False) -> dict[str, Any]:
        """Uploads its snapshot, and leaves its environment out if the site cannot keep that."""
        if spec.get("inherited_env"):
            # Asked once, since a program may submit thousands of jobs.
            self._me = self._me or await self._api.call(Me, "GET", "/me")
            spec = with_environment_for(spec, self._me, _log.warning)
        if not spec.get("snapshot"):
            return spec
        return await self._api.with_connection(lambda api: with_snapshot_taken(api, spec, _log.warning, is_dry=is_dry))

    async def _all(self, answer: type[Page[_Item]], path: str, **query: Any) -> AsyncIterator[_Item]:
        cursor = None
        while True:
            page = await self._api.call(answer, "GET", path, cursor=cursor, **query)
            for item in page.items:
                yield item
            if (cursor := page.next) is None:
                return

    async def _until_ended(self, read: Callable[[], Awaitable[_Ending]], timeout: float | None) -> _Ending:
        deadline, pause = time.monotonic() + (float("inf") if timeout is None else timeout), 0.05
        latest, patience = await read(), Patience()
        while not latest.ended:
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError(f"{type(latest).__name__} {latest.id} is still {latest.state}.")
            await self._api.sleep(min(left, pause := min(pause * 1.2, 2)))
            with patience:
                latest = await read()
        return latest


async def log_pages(api: Link, job_id: str, wait: float, tail: int | None = None) -> AsyncIterator[LogPage]:
    """A page at least every `wait` seconds, which may be empty."""
    cursor, patience = None, Patience()
    while True:
        page = None
        with patience:
            page = await api.call(
                LogPage, "GET", f"{_job(job_id)}/log-chunks", cursor=cursor, wait=wait, tail=None if cursor else tail
            )
        if page is None:
            await api.sleep(1)
            continue
        yield page
        if page.complete:
            return
        cursor = page.next


class Patience:
    """Lets a site restart under someone who waits for a job, which it does not stop."""

    def __init__(self) -> None:
        self._answered_at = time.monotonic()

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        if kind is None:
            self._answered_at = time.monotonic()
        return kind is UnreachableError and time.monotonic() - self._answered_at < _OUTAGE_SECONDS


def _listed(states: Sequence[str]) -> list[str]:
    return [states] if isinstance(states, str) else list(states)


def _job(job_id: str) -> str:
    return f"/jobs/{segment(job_id)}"


def _with_key(key: str | None) -> dict[str, str] | None:
    return {"Idempotency-Key": segment(key)} if key else None

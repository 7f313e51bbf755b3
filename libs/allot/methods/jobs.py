"""The client's methods that submit, list and wait for jobs."""

from collections.abc import AsyncIterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from allot.methods.specs import SpecMethods
from allot.transport.encoding import segment
from allot.transport.listing import Listing
from allot.transport.polling import last_of, poll
from allot_protocol.views.control import IdleCluster
from allot_protocol.views.forecasts import Forecast
from allot_protocol.views.jobs import DryRun, GpuUse, Job, Notification

if TYPE_CHECKING:
    from allot.option_types import JobOptions


class JobFilters(TypedDict, total=False):
    """The conditions that a listed job must all meet."""

    states: Sequence[str]
    owner: str | None
    budget: str | None
    """This budget and those below it."""
    name: str | None
    name_contains: str | None
    group: str | None
    job_class: str | None
    session: bool
    """Only sessions that have not ended."""


class JobMethods(SpecMethods):
    """Submits jobs, and reads what the site knows about them."""

    async def submit(
        self, command: Sequence[str], *, idempotency_key: str | None = None, **options: "Unpack[JobOptions]"
    ) -> Job:
        """Submit a command as a job. Submitting twice with one `idempotency_key` makes one job."""
        return await self.submit_spec(await self._spec(command, options), idempotency_key=idempotency_key)

    async def dry_run(self, command: Sequence[str], **options: "Unpack[JobOptions]") -> DryRun:
        """Say what would happen to a job that was submitted now. Nothing is stored."""
        return await self.dry_run_spec(await self._spec(command, options, dry_run=True))

    async def submit_spec(self, spec: Mapping[str, Any], *, idempotency_key: str | None = None) -> Job:
        """Submit the fields of `POST /v1/jobs` as they are, with no project defaults and no inherited variables."""
        return await self._link.call(Job, "POST", "/jobs", spec, key=idempotency_key and segment(idempotency_key))

    async def dry_run_spec(self, spec: Mapping[str, Any]) -> DryRun:
        """Say what `submit_spec` would lead to. Nothing is stored."""
        return await self._link.call(DryRun, "POST", "/jobs", spec, dry_run=True)

    async def job(self, job_id: str) -> Job:
        """Return a job as it stands now."""
        return await self._link.call(Job, "GET", job_path(job_id))

    def jobs(self, **filters: Unpack[JobFilters]) -> AsyncIterator[Job]:
        """Yield all jobs that meet the filters, the newest first. They are fetched a page at a time."""
        return self._link.every(Job, "/jobs", **_query(filters))

    async def newest_jobs(self, limit: int, **filters: Unpack[JobFilters]) -> Listing[Job]:
        """Return at most `limit` jobs that meet the filters, the newest first."""
        return await self._link.first(Job, "/jobs", limit, **_query(filters))

    def watch(self, job_id: str, *, timeout: float | None = None, longest_pause: float = 2) -> AsyncIterator[Job]:
        """Yield a job again and again, until it has ended or `timeout` seconds have passed."""
        return poll(self._link, lambda: self.job(job_id), lambda job: job.ended, timeout, longest_pause)

    async def wait(self, job_id: str, *, timeout: float | None = None) -> Job:
        """Return a job once it has ended, in whatever way. Raises `TimeoutError` after `timeout` seconds."""
        if not (job := await last_of(self.watch(job_id, timeout=timeout))).ended:
            raise TimeoutError(f"Job {job.id} is still {job.state}.")
        return job

    async def gpu_use(self, job_id: str, *, attempt: int | None = None) -> list[GpuUse]:
        """Return how busy the GPUs of each replica have been, in all attempts or in one."""
        return (await self._link.page(GpuUse, f"{job_path(job_id)}/gpu-use", attempt=attempt)).items

    async def forecast(self, job_id: str) -> Forecast:
        """Return estimates from the site's own history. Where there are none, its `state` and `message` say why."""
        return await self._link.call(Forecast, "GET", f"{job_path(job_id)}/forecast")

    async def notifications(self, job_id: str) -> list[Notification]:
        """Return the mails and webhook calls about a job, and whether each arrived."""
        return (await self._link.page(Notification, f"{job_path(job_id)}/notifications")).items

    async def idle_clusters(self, job_id: str) -> list[IdleCluster]:
        """Return the other clusters in which a waiting job would start now."""
        return (await self._link.page(IdleCluster, f"{job_path(job_id)}/idle-clusters")).items


def job_path(job_id: str) -> str:
    return f"/jobs/{segment(job_id)}"


def list_of_states(states: Sequence[str]) -> list[str]:
    """Accept one state in the place of a list, which would otherwise be read letter by letter."""
    return [states] if isinstance(states, str) else list(states)


def _query(filters: JobFilters) -> dict[str, Any]:
    query: dict[str, Any] = dict(filters)
    if unknown := query.keys() - JobFilters.__annotations__.keys():
        raise TypeError(f"Jobs cannot be filtered by {min(unknown)!r}. Use {', '.join(JobFilters.__annotations__)}.")
    query["state"], query["class"] = list_of_states(query.pop("states", ())), query.pop("job_class", None)
    return query

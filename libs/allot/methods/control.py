"""The client's methods that change, stop or repeat a job after it was submitted."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from allot.methods.jobs import JobMethods, job_path, list_of_states
from allot.transport.link import new_key
from allot_protocol.views.control import Cancellation, Protection
from allot_protocol.views.jobs import DryRun, Job, Retried

if TYPE_CHECKING:
    from allot.option_types import ChangeOptions
    from allot.snapshots.taking import Progress


class ControlMethods(JobMethods):
    """Cancels, holds, changes, extends, requeues, signals and retries jobs, and parks and wakes sessions."""

    async def retry(
        self,
        job_id: str,
        *,
        snapshot: str | Path | None = None,
        new_env: bool = False,
        from_scratch: bool = False,
        variables: Mapping[str, str] | None = None,
        progress: "Progress | None" = None,
    ) -> Retried:
        """Run a job that has ended again, from its checkpoint unless `from_scratch`.

        `snapshot` is a folder to take a new snapshot of. With `new_env` the job inherits `variables`, which are this
        process's by default, in the place of those that it had.
        """
        from allot.submitting import environment_of_this_python, for_retry

        folder, inherited = Path(snapshot) if snapshot else None, None
        if new_env or folder:
            inherited = environment_of_this_python() if variables is None else dict(variables)
        spec = await self.prepare_spec(for_retry(await self.job(job_id), folder, inherited), progress=progress)
        asked = {"snapshot": spec["snapshot"], "inherited_env": spec.get("inherited_env") if new_env else None}
        return await self._link.call(
            Retried, "POST", f"{job_path(job_id)}/retry", asked | {"from_scratch": from_scratch}
        )

    async def cancel(self, job_id: str, *, force: bool = False) -> Job:
        """Cancel a job, which ends once its processes have. `force` lets an admin break a protection."""
        return await self._link.call(Job, "POST", f"{job_path(job_id)}/cancel", {"force": force})

    async def cancel_jobs(
        self,
        *,
        ids: Sequence[str] | None = None,
        states: Sequence[str] = (),
        owner: str | None = None,
        budget: str | None = None,
        name: str | None = None,
        group: str | None = None,
        force: bool = False,
        dry_run: bool = False,
    ) -> Cancellation:
        """Cancel all jobs that meet every condition and are yours to cancel. In `name`, `*` stands for any text."""
        wanted = {"ids": ids, "state": list_of_states(states), "owner": owner, "budget": budget, "name": name}
        body = {**wanted, "group": group, "force": force}
        return await self._link.call(Cancellation, "POST", "/jobs/cancel", body, dry_run=dry_run)

    async def extend(self, job_id: str, duration: str | timedelta) -> Protection:
        """Protect a running job for that much longer. Raises `RefusedError` if others would be delayed."""
        path = f"{job_path(job_id)}/extend"
        return await self._link.call(Protection, "POST", path, {"duration": duration}, key=new_key())

    async def requeue(self, job_id: str, *, held: bool = False, force: bool = False, attempt: int | None = None) -> Job:
        """Stop a job's attempt with its grace, and queue the job again. That uses none of its retries.

        With `held` it then waits to be released. With `attempt`, nothing is stopped if that one is over.
        """
        asked = {"held": held, "force": force, "attempt": attempt}
        # Only a request that names its attempt is safe to send twice.
        key = new_key() if attempt else None
        return await self._link.call(Job, "POST", f"{job_path(job_id)}/requeue", asked, key=key)

    async def signal(
        self, job_id: str, signal: str | int, *, to: str = "all", step: int | None = None, force: bool = False
    ) -> Job:
        """Send a signal to a running job: to `all` its processes, its `main` ones, or the tasks of its `steps`."""
        asked = {"signal": signal, "to": to, "step": step, "force": force}
        return await self._link.call(Job, "POST", f"{job_path(job_id)}/signal", asked, key=new_key())

    async def hold(self, job_id: str) -> Job:
        """Keep a job from starting another attempt until it is released."""
        return await self._link.call(Job, "POST", f"{job_path(job_id)}/hold")

    async def release(self, job_id: str) -> Job:
        """Let a held job start."""
        return await self._link.call(Job, "POST", f"{job_path(job_id)}/release")

    async def change(self, job_id: str, **changes: "Unpack[ChangeOptions]") -> Job:
        """Change the fields of a job that waits, which keeps its age, or the name or time limit of one that runs."""
        return await self._link.call(Job, "PATCH", job_path(job_id), changes)

    async def dry_run_change(self, job_id: str, **changes: "Unpack[ChangeOptions]") -> DryRun:
        """Say what would happen to a waiting job with these changes. Nothing is changed."""
        return await self._link.call(DryRun, "PATCH", job_path(job_id), changes, dry_run=True)

    async def park(self, job_id: str, *, force: bool = False) -> Job:
        """Stop a session, and keep its files. `force` lets an admin break a protection."""
        return await self._link.call(Job, "POST", f"{job_path(job_id)}/park", {"force": force})

    async def wake(self, job_id: str) -> Job:
        """Queue a parked session again."""
        return await self._link.call(Job, "POST", f"{job_path(job_id)}/wake")

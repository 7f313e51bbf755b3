"""The client's methods for the steps of Slurm jobs."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from allot.methods.jobs import job_path
from allot.methods.specs import SpecMethods

if TYPE_CHECKING:
    from allot_protocol.views.steps import Step

_IDS_IN_A_REQUEST = 500


class StepMethods(SpecMethods):
    """Lists the steps that `srun` has started."""

    async def steps(self, job_ids: Sequence[str] = (), *, running: bool = False) -> "list[Step]":
        """Return the steps of these jobs, or of all, by job, attempt and number. `running` leaves out the ended."""
        from allot_protocol.views.steps import Step

        ids, found = list(job_ids), list[Step]()
        for start in range(0, len(ids) or 1, _IDS_IN_A_REQUEST):
            some = ids[start : start + _IDS_IN_A_REQUEST]
            found += [step async for step in self._link.every(Step, "/steps", job=some, running=running, limit=1000)]
        return sorted(found, key=lambda step: (len(step.job_id), step.job_id, step.attempt, step.number))

    async def report_steps(self, job_id: str, attempt: int, steps: Sequence[Mapping[str, Any]]) -> None:
        """Store the latest state of some of a job's steps, which the job does by itself."""
        await self._link.request("PUT", f"{job_path(job_id)}/steps", {"steps": steps}, attempt=attempt)

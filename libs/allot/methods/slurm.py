"""The client's methods that submit jobs in Slurm's terms, as sbatch, salloc and srun do."""

import binascii
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from allot.methods.jobs import job_path
from allot.methods.specs import SpecMethods
from allot.transport.encoding import segment
from allot_protocol.views.jobs import Job

if TYPE_CHECKING:
    from allot_protocol.views.slurm import SlurmDryRun, SlurmNames


class SlurmParts(TypedDict, total=False):
    """The parts of a Slurm submission beside the job's spec."""

    script: bytes | None
    """The script of a batch job."""
    array: Sequence[tuple[int, int, int]]
    """The indices of an array, as ranges that each have a first index, a last one and a step."""
    array_limit: int | None
    """The most members of the array that may run at once."""
    awaited: Sequence[str]
    """Entries for the job's `depends_on` that have Slurm's ids, as in `succeeded:123_4`."""


class SlurmMethods(SpecMethods):
    """Submits jobs that have a `slurm` record, and reads their scripts and the site's Slurm names."""

    async def submit_slurm(
        self, spec: Mapping[str, Any], *, idempotency_key: str | None = None, **parts: Unpack[SlurmParts]
    ) -> Job:
        """Submit a job that has a `slurm` record, or an array of them. Return the job, or the array's first member."""
        key = idempotency_key and segment(idempotency_key)
        return await self._link.call(Job, "POST", "/slurm/jobs", _submission(spec, parts), key=key)

    async def dry_run_slurm(self, spec: Mapping[str, Any], **parts: Unpack[SlurmParts]) -> "SlurmDryRun":
        """Say what `submit_slurm` would lead to. Nothing is stored."""
        from allot_protocol.views.slurm import SlurmDryRun

        return await self._link.call(SlurmDryRun, "POST", "/slurm/jobs", _submission(spec, parts), dry_run=True)

    async def change_slurm(
        self,
        job_id: str,
        record: Mapping[str, Any],
        *,
        awaited: Sequence[str] | None = None,
        fields: Mapping[str, Any] | None = None,
        members: Mapping[str, int | None] | None = None,
    ) -> Job:
        """Change fields of a job's `slurm` record, such as its partition, and with `awaited` what it waits for.

        `fields` are as for `change`. `members` has the ids of members of its array to change with it, all or none,
        each with its own time limit in seconds or None.
        """
        listed = [{"id": each, "time_seconds": seconds} for each, seconds in (members or {}).items()]
        change = {"slurm": record, "awaited": awaited, "job": fields or None, "members": listed}
        return await self._link.call(Job, "PATCH", f"/slurm{job_path(job_id)}", change)

    async def slurm_script(self, job_id: str) -> bytes:
        """Return the script of a batch job, byte for byte as it was submitted."""
        return (await self._link.request("GET", f"{job_path(job_id)}/script")).content

    async def slurm_names(self) -> "SlurmNames":
        """Return the site's partitions, accounts, qualities of service and features."""
        from allot_protocol.views.slurm import SlurmNames

        return await self._link.call(SlurmNames, "GET", "/slurm/names")


def _submission(spec: Mapping[str, Any], parts: SlurmParts) -> dict[str, Any]:
    script = parts.get("script")
    return {"job": spec, **parts, "script": script and binascii.b2a_base64(script, newline=False).decode()}

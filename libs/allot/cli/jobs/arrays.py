"""Lets the id that sbatch prints for an array mean the whole array in `allot` commands, as it does in Slurm's."""

import os
from typing import TYPE_CHECKING

from allot_protocol.views.jobs import Job

if TYPE_CHECKING:
    from allot.client import Client


def array_named(job: Job, written: str) -> str | None:
    """Return the id of the job's group, if it was asked for by its array's id. In the job itself that means the job."""
    is_the_array = job.slurm and written == job.slurm.array_job_id and written != os.environ.get("ALLOT_JOB_ID")
    return job.group if is_the_array else None


def job_or_group(client: "Client", written: str) -> str:
    """Return the id of the group that an array's id names, and any other id as it is."""
    return (written.isdecimal() and array_named(client.job(written), written)) or written


def shown_id(job: Job) -> str:
    """Return a job's id, which for a member of an array is written like 123_4."""
    return f"{job.slurm.array_job_id}_{job.slurm.array_index}" if job.slurm and job.slurm.array_job_id else job.id

"""Gathers what a job's page shows of a job that came by Slurm's commands."""

from typing import NamedTuple

from allot_api.console.framework.page_context import PageContext
from allot_api.routes.jobs.slurm_submitting import read_script
from allot_protocol.base.problems import ProblemError
from allot_protocol.views.jobs import Job
from allot_protocol.views.slurm import output_files
from allot_store.tables import UserRow

_SHOWN_BYTES = 2**16


class SlurmDetails(NamedTuple):
    """The private parts of a Slurm job."""

    files: dict[str, str]
    script: str = ""
    is_cut: bool = False
    trouble: str = ""


def details_of(ctx: PageContext, job: Job) -> SlurmDetails:
    """Returns the job's output files and the beginning of its script. The reader must be its owner or an admin."""
    with ctx.services.database.reading() as session:
        files = output_files(job, session.get_one(UserRow, job.owner).account or ctx.settings.shared_account)
    if not (job.slurm and job.slurm.script):
        return SlurmDetails(files)
    try:
        script = bytes(read_script(ctx.services, ctx.user, job.id).body)
    except ProblemError as refusal:
        return SlurmDetails(files, trouble=refusal.cause)
    return SlurmDetails(files, script[:_SHOWN_BYTES].decode(errors="replace"), len(script) > _SHOWN_BYTES)

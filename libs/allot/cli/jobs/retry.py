"""The command `allot retry`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from allot.cli.common.options import Json, complete_job, connect, print_json, tell
from allot.cli.common.progress import ProgressBar
from allot.cli.common.tables import printable
from allot.cli.jobs.following import status_line
from allot.cli.parsing.declarations import Argument, CommandGroup, Option
from allot.errors import AllotError
from allot.submitting import environment_of_this_shell
from allot_protocol.views.groups import is_group

if TYPE_CHECKING:
    from allot_protocol.views.jobs import Job, Retried

app = CommandGroup()


@app.command()
def retry(
    job_id: Annotated[str, Argument(metavar="JOB|GROUP", complete=complete_job)],
    new_snapshot: Annotated[bool, Option("--new-snapshot", help="With its project's files as they are now.")] = False,
    new_env: Annotated[bool, Option("--new-env", help="With this shell's variables.")] = False,
    from_scratch: Annotated[bool, Option("--from-scratch", help="Without its checkpoint and outputs.")] = False,
    follow: Annotated[bool, Option("--follow", "-f", help="Follow it, as `allot run` does.")] = False,
    cancelled: Annotated[bool, Option("--cancelled", help="Of a group, the cancelled members too.")] = False,
    as_json: Json = False,
) -> None:
    """Run a job again, and print the new job's id. Or submit a group's failed members again.

    A job goes on from its checkpoint, with the snapshot and the variables that it had. Jobs that were cancelled
    because they needed its success are submitted again too.
    """
    from allot.cli.jobs.submit import follow_to_its_end

    with connect() as client:
        if is_group(job_id):
            if new_snapshot or new_env or follow:
                raise AllotError(
                    "--new-snapshot, --new-env and --follow are for one job. Name a member, or sweep anew."
                )
            group = client.retry_group(job_id, cancelled=cancelled, from_scratch=from_scratch)
            return print_json(group) if as_json else print(status_line(group))
        old = client.job(job_id)
        folder = _project_of(old) if new_snapshot else None
        shell = environment_of_this_shell() if new_env or new_snapshot else None
        with ProgressBar() as progress:
            retried = client.retry(
                old.id, snapshot=folder, new_env=new_env, from_scratch=from_scratch, variables=shell, progress=progress
            )
        tell(_describe(old, retried, new_snapshot=new_snapshot))
        if follow:
            follow_to_its_end(client, retried.job, as_json=as_json)
    return print_json(retried) if as_json else print(retried.job.id)


def _project_of(old: "Job") -> Path:
    """Return the folder that the job's snapshot was taken of if it is on this machine, or else the current one."""
    if old.snapshot is None:
        raise AllotError(f"Job {old.id} ran in no snapshot. Leave out --new-snapshot.")
    origin = Path(old.snapshot.origin) if old.snapshot.origin else None
    return origin if origin and origin.is_dir() else Path.cwd()


def _describe(old: "Job", retried: "Retried", *, new_snapshot: bool) -> str:

    job = retried.job
    start = f"from the checkpoint and outputs of job {job.resume_from}" if job.resume_from else "from the start"
    lines = [f"Job {job.id} runs job {old.id} again, {start}."]
    if job.snapshot and new_snapshot:
        lines.append(f"It has a new snapshot of {job.snapshot.origin}.")
    elif job.snapshot:
        lines.append("It has the old snapshot, without your edits since then. --new-snapshot takes a new one.")
    if revived := list(retried.revived.items()):
        pairs = ", ".join(f"{before} as {now}" for before, now in revived[:8])
        lines.append(f"These needed its success, and wait again: {pairs}{' and more' * (len(revived) > 8)}.")
    return "\n".join(map(printable, lines))

"""The command `allot fetch`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from allot.cli.common.options import JobId, connect, tell, write
from allot.cli.common.tables import printable
from allot.cli.parsing.declarations import Argument, CommandGroup, Option
from allot.errors import AllotError
from allot_protocol.views.groups import is_group

if TYPE_CHECKING:
    from allot.client import Client
    from allot_protocol.views.jobs import Job

app = CommandGroup()

_NAMED_FILES = 10


@app.command()
def fetch(
    job_id: JobId,
    into: Annotated[Path | None, Argument(metavar="[FOLDER]", help="Default: allot-outputs/JOB.")] = None,
    checkpoint: Annotated[bool, Option("--checkpoint", help="Its checkpoint instead.")] = False,
    force: Annotated[bool, Option("--force", help="Into a folder that is in use, overwriting files.")] = False,
) -> None:
    """Bring back the files that a job wrote in its own folder. For a group, each member gets a folder."""
    from allot.fetching import check_is_empty

    with connect() as client:
        members = list(client.jobs(group=job_id)) if is_group(job_id) else None
        job = None if members else client.job(job_id)
        into = into or _usual_folder(f"{job_id}-checkpoint" if checkpoint else job_id)
        if not force:
            check_is_empty(into)
        places = [(job, into)] if job else [(each, into / str(each.member)) for each in reversed(members or [])]
        troubles = [trouble for each, folder in places if (trouble := _fetch(client, each, folder, checkpoint))]
    if members and into.is_dir():
        _list_members(members[::-1], into / "members.csv")
    if troubles:
        raise AllotError("\nallot: ".join(troubles[:_NAMED_FILES]))


def _list_members(members: list["Job"], path: Path) -> None:
    from allot_protocol.base.spreadsheets import as_csv
    from allot_protocol.runtime.templates import variable_of

    prefix = variable_of("")
    variables = [name for name in members[0].env or {} if name.startswith(prefix)]
    columns = ["member", "job", "state", *(name.removeprefix(prefix).lower() for name in variables)]
    rows = ([job.member, job.id, job.state, *((job.env or {})[name] for name in variables)] for job in members)
    write(path, as_csv(columns, rows).encode())


def _usual_folder(name: str) -> Path:
    """Return a folder in `allot-outputs`, which git is told to ignore so that it stays out of the next snapshot."""
    try:
        (parent := Path("allot-outputs")).mkdir(exist_ok=True)
        if not (parent / ".gitignore").exists():
            (parent / ".gitignore").write_text("*\n")
    except OSError as error:
        raise AllotError(f"Cannot write in this folder: {error.strerror}. Name another.") from None
    return parent / name


def _fetch(client: "Client", job: "Job", into: Path, checkpoint: bool) -> str | None:
    """Fetch one job's files, and return a sentence if something went wrong."""
    from allot.cli.common.progress import ProgressBar

    files = client.files(job.id, checkpoint=checkpoint, wait=True)
    kind = "checkpoint" if checkpoint else "outputs"
    with ProgressBar() as progress:
        written = client.download(job.id, files, into, checkpoint=checkpoint, progress=progress)
    for path in written[:_NAMED_FILES]:
        print(printable(str(path)))
    if written[_NAMED_FILES:]:
        print(f"and {len(written) - _NAMED_FILES:,} more in {into}")
    if files.message and (kind in files.message or "not sent" in files.message):
        return f"Job {job.id}: {files.message}{f' These are of attempt {files.attempt}.' if written else ''}"
    if not written and job.group is None:
        return _why_nothing(job, checkpoint)
    if written and not job.ended:
        tell(f"Job {job.id} has not ended. These are of attempt {files.attempt}.")
    return None


def _why_nothing(job: "Job", checkpoint: bool) -> str:
    if not checkpoint and job.workdir:
        return f"Job {job.id} ran in place, so its outputs are in {job.workdir}."
    if not any(attempt.ended_at for attempt in job.attempts):
        return f"Job {job.id} has {'never run' if job.ended else 'stored nothing yet: it does when an attempt ends'}."
    if not checkpoint:
        return f"Job {job.id} wrote nothing in its folder."
    return (
        f"No checkpoint of job {job.id} is stored. Where nodes share storage, it stays in $ALLOT_CHECKPOINT_DIR there."
    )

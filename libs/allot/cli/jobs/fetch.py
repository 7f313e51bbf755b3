"""allot fetch"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from allot.cli.common.options import JobId, connect, new_group, tell, write
from allot.cli.jobs.groups import is_group
from allot.errors import AllotError

if TYPE_CHECKING:
    from allot.transport.connection import Connection
    from allot_protocol.views.jobs import Job

app = new_group()

_NAMED_FILES = 10


@app.command()
def fetch(
    job_id: JobId,
    into: Annotated[Path | None, typer.Argument(metavar="[FOLDER]", help="Default: allot-outputs/JOB.")] = None,
    checkpoint: Annotated[bool, typer.Option("--checkpoint", help="Its checkpoint instead.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Into a folder that is in use, overwriting files.")] = False,
) -> None:
    """Bring back the files that a job wrote in its own folder. For a group, each member gets a folder."""
    from allot.cli.jobs.following import read_job
    from allot.fetching import check_is_free
    from allot_protocol.base.paging import Page
    from allot_protocol.jobs.groups import MOST_MEMBERS
    from allot_protocol.views.jobs import Job

    with connect() as api:
        members = api.pages(Page[Job], "/jobs", MOST_MEMBERS, group=job_id).items if is_group(job_id) else None
        job = None if members else read_job(api, job_id)
        into = into or _usual_folder(f"{job_id}-checkpoint" if checkpoint else job_id)
        if not force:
            check_is_free(into)
        places = [(job, into)] if job else [(each, into / str(each.member)) for each in reversed(members or [])]
        troubles = [trouble for each, folder in places if (trouble := _fetch(api, each, folder, checkpoint))]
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
    """Git is told to ignore it, so that it does not end up in the next snapshot."""
    try:
        (parent := Path("allot-outputs")).mkdir(exist_ok=True)
        if not (parent / ".gitignore").exists():
            (parent / ".gitignore").write_text("*\n")
    except OSError as error:
        raise AllotError(f"Cannot write in this folder: {error.strerror}. Name another.") from None
    return parent / name


def _fetch(api: "Connection", job: "Job", into: Path, checkpoint: bool) -> str | None:
    """Returns what went wrong."""
    from allot import fetching
    from allot.cli.common.progress import progress_bar
    from allot.cli.common.tables import printable
    from allot_protocol.wire.replicas import Kind

    files = fetching.stored_files(api, job.id, kind := Kind.CHECKPOINT if checkpoint else Kind.OUTPUTS)
    with progress_bar() as progress:
        written = fetching.fetch(api, job.id, kind, files, into, progress)
    for path in written[:_NAMED_FILES]:
        print(printable(str(path)))
    if written[_NAMED_FILES:]:
        print(f"and {len(written) - _NAMED_FILES:,} more in {into}")
    if files.message and (kind in files.message or "not sent" in files.message):
        return f"Job {job.id}: {files.message}{f' These are of attempt {files.attempt}.' if written else ''}"
    if not written and job.group is None:
        return fetching.why_nothing(job, kind)
    if written and not job.ended:
        tell(f"Job {job.id} has not ended. These are of attempt {files.attempt}.")
    return None

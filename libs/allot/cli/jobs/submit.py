"""The commands `allot run`, `submit` and `change`.

Completing their flags imports this module, so the views of jobs are imported only when a command runs.
"""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

from allot.cli.common.options import DryRun, JobId, Json, connect, print_json, read, tell
from allot.cli.common.standard_input import check_has_no_input
from allot.cli.jobs.batch_scripts import pointer_to_sbatch
from allot.cli.jobs.flags import JobFlags, ready_to_send, taking_change_flags, taking_job_flags
from allot.cli.parsing.declarations import Argument, CommandGroup, Option
from allot.errors import AllotError, RefusedError
from allot_protocol.files.text_files import FileError

if TYPE_CHECKING:
    from allot.client import Client
    from allot_protocol.views.jobs import Job

    _Follower = Callable[[Client, Job, bool], NoReturn]

app = CommandGroup()


@app.command(options_first=True)
@taking_job_flags
def run(
    command: Annotated[list[str], Argument(metavar="-- COMMAND...", help="The program and its arguments.")],
    flags: JobFlags,
    detach: Annotated[bool, Option("--detach", "-d", help="Print the job's id and return.")] = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Run a command on GPUs, and follow it.

    In a git repository it runs in a snapshot of your files, and `allot fetch` brings back what it wrote. Elsewhere
    it runs in this folder. It gets your variables. Its output is followed across preemptions, and its exit code
    becomes this command's. Ctrl-C cancels it. [tool.allot] in pyproject.toml gives defaults.
    """
    check_has_no_input()
    send(flags.spec(command), then=None if detach else follow_to_its_end, dry_run=dry_run, as_json=as_json)


@app.command()
def submit(
    file: Annotated[Path, Argument(help="A job.yaml, or - for standard input.")],
    follow: Annotated[bool, Option("--follow", "-f", help="Follow it, as `allot run` does.")] = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Submit a job file, and print the job's id.

    A relative `workdir` or `snapshot` is taken from the file's folder.
    """
    from allot.options import absolute, over_project_defaults
    from allot_protocol.files.yaml_files import place_of
    from allot_protocol.jobs.spec_forms import JobFile

    pointer = pointer_to_sbatch(file)
    try:
        spec = read(file, JobFile).model_dump(mode="json", exclude_unset=True)
    except FileError as error:
        raise AllotError(pointer or error) from None
    if pointer:
        tell(pointer)
    if "workdir" in spec:
        spec["workdir"] = absolute(spec["workdir"], file.parent)
    if "snapshot" in spec:
        spec["snapshot"] = Path(absolute(spec["snapshot"], file.parent))
    try:
        send(
            over_project_defaults(spec, file.parent),
            then=follow_to_its_end if follow else None,
            dry_run=dry_run,
            as_json=as_json,
        )
    except RefusedError as refusal:
        raise AllotError(f"{place_of(file, refusal.field)}: {refusal}" if refusal.field else refusal) from None


@app.command()
@taking_change_flags
def change(
    job_id: JobId,
    changes: dict[str, Any],
    limit: Annotated[
        int | None, Option(min=0, help="For a group, how many members may run at once. 0 lifts the limit.")
    ] = None,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Change a job that waits. It keeps its age.

    A job that runs takes only --name and --time-limit, and a group only --limit.

    An empty value takes a wish away, as in --after '' or --deadline ''. --dry-run, also by itself, says when it
    would start, what it would cost, and what would start sooner.
    """
    from allot.cli.jobs import following
    from allot_protocol.views.groups import is_group

    if is_group(job_id) or limit is not None:
        if not is_group(job_id) or limit is None or changes or dry_run:
            raise AllotError("A group takes only --limit, and a job does not. Write `allot change g12 --limit 4`.")
        with connect() as client:
            group = client.set_group_limit(job_id, limit or None)
        said = f"Group {group.id} now has {f'a limit of {limit:,}' if limit else 'no limit'}."
        return print_json(group) if as_json else print(said)
    if not (dry_run or changes):
        raise AllotError("Say what to change, as in --priority 5 or --min-runtime 30m.")
    with connect() as client:
        if dry_run:
            outlook = client.dry_run_change(job_id, **changes)
            return print_json(outlook) if as_json else print(following.describe_dry_run(outlook))
        job = client.change(job_id, **changes)
    return print_json(job) if as_json else print(f"Job {job.id} is changed, and has kept its age.")


def send(spec: dict[str, Any], *, then: "_Follower | None", dry_run: bool, as_json: bool) -> None:
    """Submit a spec, or only ask what would happen to it, and print the result unless `then` follows the job."""
    from allot.cli.jobs import following

    with connect() as client:
        spec = ready_to_send(client, spec, is_dry=dry_run)
        if dry_run:
            outlook = client.dry_run_spec(spec)
            return print_json(outlook) if as_json else print(following.describe_dry_run(outlook))
        job = client.submit_spec(spec)
        if then:
            then(client, job, as_json)
    return print_json(job) if as_json else print(job.id)


def follow_to_its_end(client: "Client", job: "Job", as_json: bool) -> NoReturn:
    """Follow a job, and exit with its exit code. Ctrl-C cancels it."""
    from allot.cli.jobs import following

    try:
        job = following.follow(client, job, logs_to_stderr=as_json)
    except KeyboardInterrupt:
        client.cancel(job.id)
        tell(f"\nJob {job.id} is being cancelled. With --detach, a job outlives this command.")
        raise SystemExit(130) from None
    following.tell_of_outputs(client, job)
    if hint := following.retry_hint(job):
        tell(hint)
    if as_json:
        print_json(job)
    raise SystemExit(following.exit_code(job))

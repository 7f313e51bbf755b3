"""allot run, allot submit"""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from allot.cli.options import DryRun, Json, connect, new_group, print_json, read, tell
from allot.errors import AllotError, RefusedError

app = new_group()


@app.command(context_settings={"allow_interspersed_args": False})
def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The program and its arguments.")],
    gpus: Annotated[int, typer.Option("--gpus", "-g", help="GPUs for each replica.")] = 1,
    replicas: Annotated[int, typer.Option(help="Copies that start and stop together.")] = 1,
    budget: Annotated[str | None, typer.Option("--budget", "-b", help="Who pays, if you have several.")] = None,
    min_runtime: Annotated[
        str | None,
        typer.Option(help="The shortest useful run, as in 30m. It is protected that long. 0 is free."),
    ] = None,
    resumable: Annotated[bool, typer.Option(help="Whether to run it again after a preemption.")] = True,
    grace: Annotated[str | None, typer.Option(help="Time between SIGTERM and SIGKILL.")] = None,
    name: Annotated[str | None, typer.Option("--name", "-n", help="A label for lists.")] = None,
    env: Annotated[
        list[str] | None,
        typer.Option("--env", "-e", help="NAME=VALUE, or NAME to pass on your own. Repeatable."),
    ] = None,
    priority: Annotated[int, typer.Option(help="Higher goes first, inside its own budget.")] = 0,
    cluster: Annotated[list[str] | None, typer.Option(help="Where it may run. Repeatable.")] = None,
    cpus: Annotated[float | None, typer.Option(help="For each replica. Default: its GPUs' part of the node.")] = None,
    memory: Annotated[str | None, typer.Option(help="For each replica, as in 64G. Default: likewise.")] = None,
    workdir: Annotated[Path | None, typer.Option(help="The folder to run in. Default: this one.")] = None,
    scratch: Annotated[bool, typer.Option("--scratch", help="Run in an empty folder, with the node's PATH.")] = False,
    timeout: Annotated[str | None, typer.Option(help="A limit on running time, over all attempts.")] = None,
    retries: Annotated[int, typer.Option(help="How many times to run it again after a failure.")] = 0,
    on_disconnect: Annotated[
        str | None,
        typer.Option(metavar="continue|stop", help="If its node is cut off. With stop, two attempts never overlap."),
    ] = None,
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Print the job's id and return.")] = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Run a command on GPUs, and follow it.

    It runs in this folder and with your PATH. Its output is followed across preemptions, and its exit code
    becomes this command's. Ctrl-C cancels it.
    """
    if scratch and workdir:
        raise AllotError("--scratch and --workdir each say where to run. Give one.")
    inherited = {} if scratch or "PATH" not in os.environ else {"PATH": os.environ["PATH"]}
    spec = {
        "command": command,
        "name": name,
        "gpus": gpus,
        "replicas": replicas,
        "budget": budget,
        "min_runtime": min_runtime,
        "resumable": resumable,
        "grace": grace,
        "env": inherited | dict(map(_variable, env or [])),
        "priority": priority,
        "clusters": cluster or [],
        "cpus": cpus,
        "memory": memory,
        "workdir": None if scratch else str((workdir or Path()).absolute()),
        "timeout": timeout,
        "retries": retries,
        **({"on_disconnect": on_disconnect} if on_disconnect else {}),
    }
    _send(spec, follow=not detach, dry_run=dry_run, as_json=as_json)


@app.command()
def submit(
    file: Annotated[Path, typer.Argument(help="A job.yaml, or - for standard input.")],
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Follow it, as `allot run` does.")] = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Submit a job file, and print the job's id.

    A relative `workdir` is taken from the file's folder.
    """
    from allot_protocol.jobs import JobFile
    from allot_protocol.yaml_files import place_of

    spec = read(file, JobFile)
    if spec.workdir is not None:
        spec.workdir = os.path.normpath(file.absolute().parent / os.path.expanduser(spec.workdir))  # noqa: PTH111
    try:
        _send(spec.model_dump(mode="json", exclude_unset=True), follow=follow, dry_run=dry_run, as_json=as_json)
    except RefusedError as refusal:
        raise AllotError(f"{place_of(file, refusal.field)}: {refusal}" if refusal.field else refusal) from None


def _variable(written: str) -> tuple[str, str]:
    name, equals, value = written.partition("=")
    if not equals and name not in os.environ:
        raise AllotError(f"--env {name}: you have no such variable to pass on. Write --env {name}=VALUE.")
    return name, value if equals else os.environ[name]


def _send(spec: dict[str, Any], *, follow: bool, dry_run: bool, as_json: bool) -> None:
    from allot.cli import following
    from allot_protocol import jobs

    with connect() as api:
        if dry_run:
            rehearsal = api.call(jobs.DryRun, "POST", "/jobs", spec, dry_run=True)
            return print_json(rehearsal) if as_json else print(following.describe_rehearsal(rehearsal))
        job = api.call(jobs.Job, "POST", "/jobs", spec)
        if not follow:
            return print_json(job) if as_json else print(job.id)
        try:
            job = following.follow(api, job, logs_to_stderr=as_json)
        except KeyboardInterrupt:
            api.request("POST", f"/jobs/{job.id}/cancel")
            tell(f"\nJob {job.id} is being cancelled. With --detach, a job outlives this command.")
            raise typer.Exit(130) from None
    if as_json:
        print_json(job)
    raise typer.Exit(following.exit_code(job))

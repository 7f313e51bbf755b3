"""The commands of `allot ensemble`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from allot.cli.common.options import DryRun, Json, connect, tell
from allot.cli.common.tables import printable
from allot.cli.jobs.flags import JobFlags, taking_job_flags
from allot.cli.jobs.submit import follow_to_its_end, send
from allot.cli.parsing.declarations import Argument, CommandGroup, Option
from allot.errors import AllotError
from allot_core.api.units import count

if TYPE_CHECKING:
    from allot.cli.ensemble.lead import FilePlan, ProgramPlan
    from allot_protocol.runtime.ensembles import Progress

app = CommandGroup("Run many small tasks inside one job.")

_Detach = Annotated[bool, Option("--detach", "-d", help="Print the job's id and return.")]
_ANY = 10**6


@app.command()
@taking_job_flags
def run(
    file: Annotated[Path, Argument(help="JSON Lines or CSV, with a line for each task.")],
    out: Annotated[Path, Option(metavar="DIR", help="For results.jsonl, and what tasks print.")],
    flags: JobFlags,
    template: Annotated[
        list[str] | None, Argument(metavar="[-- COMMAND...]", help="For a CSV file. {name} stands for a column.")
    ] = None,
    local: Annotated[bool, Option("--local", help="On this machine, with no site.")] = False,
    retry_failed: Annotated[bool, Option("--retry-failed", help="Also run those that failed before.")] = False,
    keep_changed: Annotated[bool, Option("--keep-changed", help="Keep results whose command has changed.")] = False,
    order: Annotated[str, Option(help="fifo, largest, longest, shortest, or module:Class.")] = "fifo",
    routing: Annotated[str, Option(help="least-loaded, round-robin, partition, or module:Class.")] = "least-loaded",
    steal: Annotated[bool, Option(help="Let an idle branch take what a busy one has queued.")] = True,
    fan_out: Annotated[int, Option(help="The most children of one manager.")] = 32,
    depth: Annotated[int | None, Option(help="Levels of managers, whatever the fan-out. 1 is flat.")] = None,
    task_cpus: Annotated[int | None, Option(help="For each task that does not say. Default: 1.")] = None,
    task_gpus: Annotated[int | None, Option(help="Likewise. Default: 0.")] = None,
    task_timeout: Annotated[str | None, Option(help="Likewise, as in 10m.")] = None,
    task_retries: Annotated[int | None, Option(help="Likewise. Default: 0.")] = None,
    detach: _Detach = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Run a file of tasks on the cores and GPUs of one job, and follow it.

    Each replica is a node. It runs in this folder unless you add --snapshot. The same command resumes: it runs only
    the tasks that have no result in DIR, or whose command has changed. A task that was running when the ensemble
    stopped runs again.
    """
    from allot.cli.ensemble.lead import FilePlan
    from allot_ensemble.api.model import Settings, TaskOptions, TaskSpecError, parse_task

    (settings := Settings(order, routing, steal, fan_out, depth)).check()
    given = {"cpus": task_cpus, "gpus": task_gpus, "timeout": task_timeout, "retries": task_retries}
    defaults = {name: value for name, value in given.items() if value is not None}
    try:
        parse_task(defaults, TaskOptions).check()
    except TaskSpecError as error:
        raise AllotError(f"--task-{error}") from None
    plan = FilePlan(str(file), str(out), settings, template or [], defaults, retry_failed, keep_changed)
    if local:
        return _run_here(plan, flags, detach=detach, dry_run=dry_run, as_json=as_json)
    _name_paths_for_a_job(plan, flags)
    flags.name = flags.name or printable(file.name)[:100]
    _check_against(spec := _spec(plan, flags), plan)
    return send(spec, then=None if detach else follow_to_its_end, dry_run=dry_run, as_json=as_json)


@app.command(options_first=True)
@taking_job_flags
def steer(
    command: Annotated[list[str], Argument(metavar="-- COMMAND...", help="A program that makes an allot.Executor.")],
    flags: JobFlags,
    detach: _Detach = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Run a Python program once, with all the replicas of its job behind allot.Executor().

    In all else it is like `allot run`.
    """
    from allot.cli.ensemble.lead import ProgramPlan

    send(
        _spec(ProgramPlan(command), flags), then=None if detach else follow_to_its_end, dry_run=dry_run, as_json=as_json
    )


@app.command()
def status(which: Annotated[str, Argument(metavar="JOB|DIR")], as_json: Json = False) -> None:
    """Show how far an ensemble has come, with a plot of its busy cores."""
    import msgspec

    from allot.cli.ensemble.display import plot, status_line
    from allot_ensemble.api.files import PROGRESS
    from allot_protocol.files.text_files import read_bytes
    from allot_protocol.runtime.ensembles import Progress

    if which.isdecimal() and not Path(which, PROGRESS).exists():
        with connect() as client:
            progress = client.ensemble_progress(which)
    else:
        try:
            progress = msgspec.json.decode(read_bytes(Path(which, PROGRESS)), type=Progress)
        except msgspec.DecodeError:
            remedy = "Name a folder that was given as --out."
            raise AllotError(f"{Path(which, PROGRESS)} is not an ensemble's. {remedy}") from None
    _print_json(progress) if as_json else print("\n".join([*plot(progress), f"{status_line(progress)}."]))


@app.command(hidden=True)
def replica(written_plan: str) -> None:
    """Run one replica of an ensemble's job. Such jobs have this as their command."""
    import msgspec

    from allot.cli.ensemble.lead import FilePlan, ProgramPlan, lead_a_file, lead_a_program
    from allot_ensemble.api.execution import run_replica, this_replica

    host, plan = this_replica(), msgspec.json.decode(written_plan, type=FilePlan | ProgramPlan)
    if isinstance(plan, ProgramPlan):
        raise SystemExit(run_replica(host, lambda _: lead_a_program(plan)))
    raise SystemExit(run_replica(host, lambda signals: lead_a_file(plan, plan.read(), host, signals)[0]))


def _run_here(plan: "FilePlan", flags: JobFlags, *, detach: bool, dry_run: bool, as_json: bool) -> None:
    import signal

    from allot.cli.ensemble.lead import lead_a_file
    from allot_ensemble.api.execution import Signals, this_machine
    from allot_ensemble.api.model import Allocation

    given = {name for name, value in (vars(flags) | {"detach": detach}).items() if value not in (None, False, [], ())}
    if for_a_job := given - {"replicas", "cpus", "gpus", "env"}:
        flag = f"--{min(for_a_job).replace('_', '-')}"
        raise AllotError(f"{flag} is for a job. Leave it out, or --local. A task's own flags begin with --task-.")
    if not (flags.replicas or "1").isdecimal() or not float(flags.cpus or 0).is_integer():
        raise AllotError("With --local, --replicas and --cpus are whole numbers.")
    os.environ.update(flags.variables)
    host = this_machine(int(flags.replicas or 1), None if flags.cpus is None else int(flags.cpus), flags.gpus)
    node, file = host.nodes[0], plan.read()
    plan.check_early(file, Allocation(host.all_nodes, node.cpus, len(node.gpus)))
    if dry_run:
        size = f"{count(host.all_nodes, 'node')} of {count(node.cpus, 'core')} and {count(len(node.gpus), 'GPU')}"
        return print(f"{plan.file} has {count(len(file.tasks), 'task')}, which would run on {size}.")
    hang_up = [] if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else [signal.SIGHUP]
    with Signals([*host.stop_signals, signal.SIGINT, *hang_up]) as signals:
        code, progress = lead_a_file(plan, file, host, signals)
    if as_json:
        _print_json(progress)
    raise SystemExit(code)


def _name_paths_for_a_job(plan: "FilePlan", flags: JobFlags) -> None:
    """Have the job run in place unless the user asked otherwise, so that the same command finds the results again."""
    if plan.file == "-" or (not Path(plan.file).is_file() and Path(plan.file).exists()):
        raise AllotError(f"{plan.file} is not a file that a node could read. Save the tasks in one.")
    if flags.scratch or flags.workdir:
        plan.file, plan.out = str(Path(plan.file).absolute()), str(Path(plan.out).absolute())
    elif not flags.snapshot:
        flags.workdir = Path.cwd()


def _spec(plan: "FilePlan | ProgramPlan", flags: JobFlags) -> dict[str, Any]:
    import msgspec

    spec = flags.spec(["allot", "ensemble", "replica", msgspec.json.encode(plan).decode()], ensemble=True)
    if "PATH" in spec["env"] and "image" not in spec:
        spec["env"]["PATH"] += f":{Path(sys.executable).parent}"  # This `allot` may not be on it.
    return spec


def _check_against(spec: dict[str, Any], plan: "FilePlan") -> None:
    """Check that the tasks fit the job, as far as its size is known here. Its first replica checks again."""
    from allot_ensemble.api.model import Allocation

    file, has_defaults = plan.read(), "class" in spec or "mig" in spec
    most = str(spec.get("replicas", _ANY if has_defaults else 1)).rpartition(".")[2].strip()
    gpus = spec.get("gpus", _ANY if has_defaults else 1)
    cpus = max(1, gpus, int(spec["cpus"])) if "cpus" in spec else _ANY
    plan.check_early(file, Allocation(int(most) if most.isdecimal() else _ANY, cpus, gpus))
    if 0 < gpus < _ANY and not any(task.gpus for task in file.tasks):
        tell("No task asks for a GPU, so the job's GPUs will be idle. Add --task-gpus 1, or --gpus 0.")


def _print_json(progress: "Progress") -> None:
    import msgspec

    print(msgspec.json.format(msgspec.json.encode(progress).decode()))

"""The command `sbatch`."""

from typing import TYPE_CHECKING, Any

from allot.cli.slurm.allocation.exports import names_only
from allot.cli.slurm.allocation.request import job_spec, notify
from allot.cli.slurm.allocation.submission import failure, submit, test_only
from allot.cli.slurm.common.command_line import Given
from allot.cli.slurm.common.session import SlurmError, connect
from allot.cli.slurm.sbatch import scripts
from allot.cli.slurm.sbatch.directives import HETEROGENEOUS, read_directives, read_other_directives
from allot.cli.slurm.sbatch.environment import environment_of_the_job
from allot.cli.slurm.sbatch.options import COMMAND
from allot.cli.slurm.values.arrays import as_ranges, parse_array
from allot_protocol.slurm.limits import LIMITS, own_limits

if TYPE_CHECKING:
    from allot.client import Client
    from allot.methods.slurm import SlurmParts
    from allot_protocol.views.jobs import Job

__all__ = ["COMMAND", "main"]


def main(given: Given) -> int:
    given, spec, parts = request_of(given)
    with connect() as client:
        if given["test-only"]:
            test_only(client, spec, given, **parts)
            return 0
        job = submit(client, spec, given, **parts)
        site = job.slurm.cluster_name if job.slurm and given["clusters"] else None
        if given["parsable"] and not given["quiet"]:
            print(f"{job.id};{site}" if site else job.id, flush=True)
        elif not given["quiet"]:
            print(f"Submitted batch job {job.id}{f' on cluster {site}' if site else ''}", flush=True)
        return _wait(client, job) if given["wait"] else 0


def request_of(flags: Given) -> "tuple[Given, dict[str, Any], SlurmParts]":
    """Read the script, and return all options, the job's spec, and the script and array that go with it."""
    script = _script(flags)
    given = flags if "wrap" in flags else _with_directives(flags, script)
    spec: dict[str, Any] = job_spec(given, script.job_name) | environment_of_the_job(given)
    spec["command"] = [script.path, *given.arguments[1:]]
    if asked := given.last_of("requeue", "no-requeue"):
        spec["resumable"] = asked == "requeue"
    for name in ("output", "error", "input"):
        if pattern := given[name]:
            spec["slurm"][name] = "/dev/null" if pattern.lower() == "none" else pattern
    spec["slurm"] |= {"open_mode": given["open-mode"], "export": names_only(given.text("export") or "") or None}
    limits = own_limits(LIMITS if given["propagate"] is True else given["propagate"] or ())
    spec["slurm"]["limits"] = {name: str(soft) for name, soft in limits.items()}
    return given, spec, {"script": script.content, **_array(given)}


def _script(given: Given) -> scripts.Script:
    if given.arguments[:1] == [":"]:
        raise SlurmError(HETEROGENEOUS)
    if "wrap" not in given:
        return scripts.from_file(given.arguments[0]) if given.arguments else scripts.from_standard_input()
    if given.arguments:
        raise SlurmError("Script arguments not permitted with --wrap option")
    return scripts.wrapped(given["wrap"])


def _with_directives(flags: Given, script: scripts.Script) -> Given:
    settings, warnings = read_directives(script.content, script.source)
    if not flags.over(settings)["ignore-pbs"]:
        settings += read_other_directives(script.content, script.source)
    given = flags.over(settings)
    for warning in warnings:
        notify(given, warning)
    return given


def _array(given: Given) -> "SlurmParts":
    if not given["array"]:
        return {}
    try:
        indices, limit = parse_array(given["array"])
    except ValueError as error:
        raise failure(given, "Invalid job array specification", str(given.error("array", str(error)))) from None
    return {"array": as_ranges(indices), "array_limit": limit}


def _wait(client: "Client", job: "Job") -> int:
    """Wait for a job or for all of its array, and return the highest exit code."""
    if not job.group:
        return _exit_code(client.wait(job.id))
    client.wait_for_group(job.group)
    unsuccessful = client.jobs(group=job.group, states=("failed", "cancelled", "preempted"))
    return max(map(_exit_code, unsuccessful), default=0)


def _exit_code(job: "Job") -> int:
    """Return the script's exit code, or 1 if a signal ended it or it did not run to its end."""
    if job.state == "succeeded":
        return 0
    is_signalled = bool(job.attempts and job.attempts[-1].signal)
    return 1 if is_signalled or job.state == "cancelled" else job.exit_code or 1

"""`srun`, which starts a step in a job, and outside one first gets a job of its own."""

import contextlib
import os
from collections.abc import Mapping

from allot.cli.slurm.allocation import submission
from allot.cli.slurm.allocation.exports import without_values
from allot.cli.slurm.allocation.request import job_spec
from allot.cli.slurm.common.command_line import Given, parse
from allot.cli.slurm.common.options import Command
from allot.cli.slurm.common.session import SlurmError, connect, environment, tell
from allot.cli.slurm.steps import control, holding, shepherd
from allot.cli.slurm.steps.connection import Connection, ConnectionLostError, on_this_node, through_a_tunnel
from allot.cli.slurm.steps.options import SRUN_OPTIONS, SRUN_VARIABLES, refuse_components
from allot.cli.slurm.steps.request import step_name, step_request, without_a_job
from allot.cli.slurm.steps.running import StepClient
from allot.cli.slurm.steps.shapes import OF_THE_WHOLE_JOB, shape_of
from allot.cli.slurm.steps.streams import Streams
from allot.errors import AllotError, RefusedError
from allot_protocol.wire import steps as wire

COMMAND = Command(
    "srun",
    "[OPTIONS] COMMAND [ARGUMENTS]",
    "Runs a command as tasks on the nodes of a job, or of a new job.",
    SRUN_OPTIONS,
    variables=SRUN_VARIABLES,
    stops_at_argument=True,
    usage_status=255,
)
_FOR_THE_NEW_JOB = (*OF_THE_WHOLE_JOB, "gres", "exclude", "exclusive", "immediate", "relative", "time")


def main(given: Given) -> int:
    if given["mpi"] == "list":
        print("MPI plugin types are...\n\tnone\n\tpmi2\n\tpmix")
        return 0
    if not given.arguments:
        raise SlurmError("srun: fatal: No command given to execute.", bare=True)
    refuse_components(given.arguments)
    environ = environment()
    try:
        if given["test-only"] or "jobid" not in given:
            return _in_a_new_job(given, environ)
        if connection := on_this_node(given["jobid"]):
            return _run(connection, given, environ, {"SLURM_JOB_ID": given["jobid"]}, is_in_the_job=True)
        return _from_outside(given, environ)
    except ConnectionLostError as error:
        raise SlurmError(f"The connection to the job was lost: {error}") from None


def _run(
    connection: Connection, given: Given, environ: Mapping[str, str], job: Mapping[str, str], *, is_in_the_job: bool
) -> int:
    streams = Streams(given, environ)
    request = step_request(given, shape_of(given, environ), streams, environ, is_in_the_job=is_in_the_job)
    return StepClient(connection, given, streams, {**environ, **job}).run(request)


def _from_outside(given: Given, environ: Mapping[str, str]) -> int:
    """Run a step in a job on whose nodes this process does not run."""
    with connect() as client:
        try:
            job = next(each for each in client.watch(given["jobid"]) if each.state != "starting")
        except RefusedError as refusal:
            raise (
                _unconfirmed(given, "Invalid job id specified") if refusal.status in (404, 422) else refusal
            ) from None
        if job.state != "running":
            raise _unconfirmed(given, "Job is pending execution" if job.state == "queued" else None)
        if not job.slurm:
            raise SlurmError(f"Job {job.id} did not come by sbatch or salloc. Enter it with `allot exec {job.id}`.")
        if environ.get("SLURM_JOB_ID") != job.id:
            given = parse(COMMAND, given.words, environ := without_a_job(environ))
        names = {"SLURM_JOB_ID": job.id, "SLURM_JOB_NAME": job.name or "", "SLURM_JOB_USER": environ.get("USER", "")}
        name = os.urandom(8).hex()
        with shepherd.on_death(lambda own: control.ask(own, job.id, wire.Abandon(name))):
            try:
                connection = through_a_tunnel(client.credentials, job.id, name)
            except RefusedError as refusal:
                words = (
                    "Access/permission denied" if refusal.status == 403 else "Job/step already completing or completed"
                )
                raise SlurmError(f"Unable to create step for job {job.id}: {words}\n{refusal}") from None
            try:
                with contextlib.closing(connection):
                    return _run(connection, given, environ, names, is_in_the_job=False)
            except (SlurmError, KeyboardInterrupt):
                with contextlib.suppress(AllotError):
                    control.ask(client, job.id, wire.Abandon(name))
                raise


def _unconfirmed(given: Given, cause: str | None) -> SlurmError:
    job_id = given["jobid"]
    first = f"Unable to confirm allocation for job {job_id}: {cause}" if cause else f"Slurm job {job_id} has expired"
    advice = f"Check SLURM_JOB_ID environment variable. Expired or invalid job {job_id}"
    return SlurmError(f"srun: error: {first}\nsrun: {advice}", bare=True)


def _in_a_new_job(given: Given, environ: Mapping[str, str]) -> int:
    spec = job_spec(given, step_name(given)) | {"command": without_values(given.arguments), "resumable": False}
    streams = Streams(given, environ)
    step_request(given, wire.Shape(), streams, environ, is_in_the_job=False)  # Mistakes are told before the wait.
    with connect() as client:
        if given["test-only"]:
            submission.test_only(client, spec, given)
            return 0
        with holding.allocated(client, spec, given) as allocation:
            variables = {**environ, **allocation.variables}
            given = _for_the_whole_job(given, variables)
            request = step_request(given, shape_of(given, variables), streams, environ, is_in_the_job=False)
            step = StepClient(
                allocation.connection, given, streams, {"SLURM_JOB_USER": environ.get("USER", "")} | variables
            )
            exit_code = step.run(request)
            if step.revoked:
                allocation.is_over = True
                if step.revoked.why:
                    tell(f"Force Terminated job {allocation.job_id}")
            elif not step.was_cancelled:
                allocation.release(exit_code)
            return exit_code


def _for_the_whole_job(given: Given, variables: Mapping[str, str]) -> Given:
    """Return the options of a step that fills the job which was made for it."""
    is_listed = (given["distribution"] or "").startswith("arbitrary")
    own = given.without("nodes", "ntasks", *_FOR_THE_NEW_JOB, *(() if is_listed else ("nodelist", "nodefile")))
    counts = {name: variables[name] for name in ("SLURM_JOB_NUM_NODES", "SLURM_NTASKS") if name in variables}
    return own.over(parse(COMMAND, [], counts).settings)

"""The flags that `run`, `sweep` and `session start` share, and the spec that they make."""

import dataclasses
import functools
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from allot.cli.common.options import TIME, moment, tell
from allot.errors import AllotError

if TYPE_CHECKING:
    from allot.transport.connection import Connection

Budget = Annotated[str | None, Option("--budget", "-b", help="Who pays, if you have several.")]
MinRuntime = Annotated[
    str | None, Option(help="The shortest useful run, as in 30m. It is protected that long. 0 is free.")
]
Priority = Annotated[int | None, Option(help="Higher goes first, inside its own budget.")]
Clusters = Annotated[list[str] | None, Option("--cluster", help="Where it may run. Repeatable.")]
After = Annotated[list[str] | None, Option(metavar="ID", help="Once this job or group has succeeded. Repeatable.")]
AfterFailure = Annotated[list[str] | None, Option(metavar="ID", help="Once it has failed.")]
AfterEnd = Annotated[list[str] | None, Option(metavar="ID", help="Once it has ended, in whatever way.")]
GpuTypes = Annotated[list[str] | None, Option("--gpu-type", help="Any cluster with these GPUs. Repeatable.")]
Regions = Annotated[list[str] | None, Option("--region", help="Any cluster there, and never elsewhere. Repeatable.")]
Datasets = Annotated[list[str] | None, Option("--dataset", help="Near this data, and in its regions. Repeatable.")]
NotBefore = Annotated[str | None, Option(metavar="TIME", help=f"Its earliest start, {TIME}.")]
Deadline = Annotated[str | None, Option(metavar="TIME", help="When it should have ended.")]
Estimate = Annotated[str | None, Option(help="How long it runs in all. Default: its timeout, or its min-runtime.")]
Flexible = Annotated[
    str | None, Option(metavar="HOURS", help="Wait for the cheapest, cleanest or quietest hours. Or any, or no.")
]


@dataclasses.dataclass
class JobFlags:
    """None leaves a field to the project's defaults, then its class's, and then the site's."""

    gpus: Annotated[int | None, Option("--gpus", "-g", help="GPUs for each replica. Default: 1.")] = None
    replicas: Annotated[
        str | None, Option(metavar="N|N..M", help="Copies that start and stop together. With 2..8 it may start with 2.")
    ] = None
    job_class: Annotated[str | None, Option("--class", help="The site's defaults for training, batch or the like.")] = (
        None
    )
    budget: Budget = None
    min_runtime: MinRuntime = None
    name: Annotated[str | None, Option("--name", "-n", help="A label for lists.")] = None
    env: Annotated[
        list[str] | None, Option("--env", "-e", help="NAME=VALUE, or NAME to pass on your own. Repeatable.")
    ] = None
    clean_env: Annotated[bool, Option("--clean-env", help="Pass on only PATH and --env, not all your variables.")] = (
        False
    )
    secrets: Annotated[
        list[str] | None, Option("--secret", metavar="NAME", help="One of your secrets. Repeatable.")
    ] = None
    priority: Priority = None
    clusters: Clusters = None
    gpu_types: GpuTypes = None
    regions: Regions = None
    labels: Annotated[
        list[str] | None, Option("--label", metavar="NAME=VALUE", help="Any cluster with this label. Repeatable.")
    ] = None
    datasets: Datasets = None
    near: Annotated[str | None, Option(metavar="REGION", help="Where you are, for a session to be close to.")] = None
    mig: Annotated[str | None, Option(metavar="PROFILE", help="A MIG instance, as in 1g.10gb, and no whole GPU.")] = (
        None
    )
    require_same: Annotated[str | None, Option(metavar="LABEL", help="All its nodes in one rack or the like.")] = None
    prefer_same: Annotated[str | None, Option(metavar="LABEL", help="The same, where there is room.")] = None
    nodelist: Annotated[
        list[str] | None, Option(metavar="NODES", help="Only on nodes among these, as in gpu[01-04]. Repeatable.")
    ] = None
    exclude: Annotated[list[str] | None, Option(metavar="NODES", help="Never on these nodes. Repeatable.")] = None
    leader: Annotated[bool | None, Option(help="End the gang when replica 0 ends, with its exit code.")] = None
    not_before: NotBefore = None
    deadline: Deadline = None
    estimate: Estimate = None
    flexible: Flexible = None
    cpus: Annotated[float | None, Option(help="For each replica. Default: its GPUs' part of the node.")] = None
    memory: Annotated[str | None, Option(help="For each replica, as in 64G. Default: likewise.")] = None
    snapshot: Annotated[
        bool, Option("--snapshot", help="Run in a copy of this folder. The default in a git repository.")
    ] = False
    workdir: Annotated[
        Path | None, Option(help="Run in place, in a folder that the nodes share. The default elsewhere.")
    ] = None
    scratch: Annotated[bool, Option("--scratch", help="Run in an empty folder.")] = False
    resume_from: Annotated[
        str | None, Option(metavar="JOB", help="Start with the checkpoint and outputs of this job, which has ended.")
    ] = None
    uv: Annotated[bool | None, Option("--uv/--no-uv", help="In the project's uv environment, built on the node.")] = (
        None
    )
    image: Annotated[str | None, Option(help="In a container of this image, or of Apptainer's FILE.sif.")] = None
    mounts: Annotated[
        list[str] | None, Option("--mount", metavar="/FOLDER[:/INSIDE][:ro]", help="For a container. Repeatable.")
    ] = None
    shm_size: Annotated[str | None, Option(help="A container's shared memory. Default: half its memory.")] = None
    resumable: Annotated[bool | None, Option(help="Whether to run it again after a preemption. Default: yes.")] = None
    grace: Annotated[str | None, Option(help="Time between the stop signal and SIGKILL.")] = None
    stop_signal: Annotated[
        str | None, Option(metavar="SIGNAL", help="TERM, INT, HUP, QUIT, USR1 or USR2. Default: TERM.")
    ] = None
    timeout: Annotated[str | None, Option(help="A limit on running time, over all attempts.")] = None
    retries: Annotated[int | None, Option(help="How many times to run it again after a failure.")] = None
    on_disconnect: Annotated[
        str | None,
        Option(metavar="continue|stop", help="If its node is cut off. With stop, it is gone before its next attempt."),
    ] = None
    after: After = None
    after_failure: AfterFailure = None
    after_end: AfterEnd = None
    notify: Annotated[list[str] | None, Option(metavar="TO", help="A mail address or a webhook. Repeatable.")] = None
    notify_on: Annotated[
        list[str] | None,
        Option(
            metavar="EVENTS",
            help="Of started, preempted, protection_ending, and the defaults: failed, finished, idle and late.",
        ),
    ] = None
    signed_in: Annotated[bool | None, Option(help="Let it use `allot` as you, until it ends.")] = None

    @property
    def variables(self) -> dict[str, str]:
        return dict(map(_variable, self.env or []))

    def spec(self, command: list[str], **fixed: Any) -> dict[str, Any]:
        """Its `snapshot` is a folder, until `ready_to_send` has taken it."""
        from allot.options import over_project_defaults
        from allot.submitting import environment_of_this_shell

        given = {name: value for name, value in vars(self).items() if value is not None and name not in _NOT_FIELDS}
        given |= {"command": command, "env": self.variables}
        given |= {} if self.uv is None else {"environment": "uv" if self.uv else "host"}
        for name in sorted(given.keys() & {"after", "after_failure", "after_end"}):
            if not all(entry.strip(", ") for entry in given[name]):
                raise AllotError(f"--{name.replace('_', '-')} got an empty id. Check that the job before was accepted.")
        for name in (name for name in ("regions", "datasets") if name in given and not listed(given[name])):
            raise AllotError(f"--{name.removesuffix('s')} got an empty name. Name one, or leave the flag out.")
        given |= {"labels": dict(map(_label, self.labels))} if self.labels else {}
        spec = over_project_defaults(as_fields(given) | fixed)
        image = str(spec.get("image") or "")
        spec["image"] = str(Path(image).resolve()) if image.endswith(".sif") else image or None
        if not (self.scratch or spec["image"]) and "PATH" in os.environ:
            spec["env"] = {"PATH": os.environ["PATH"]} | spec["env"]
        if not (self.clean_env or spec["image"]):
            spec["inherited_env"] = environment_of_this_shell()
        return {name: value for name, value in (spec | self._place(spec)).items() if value is not None}

    def _place(self, spec: dict[str, Any]) -> dict[str, Any]:
        if self.snapshot + self.scratch + bool(self.workdir) > 1:
            raise AllotError("--snapshot, --workdir and --scratch each say where to run. Give one.")
        if self.scratch or self.workdir:
            return {"workdir": self.workdir and str(self.workdir.absolute())}
        if spec.get("workdir") and not self.snapshot:
            return {}
        from allot.snapshots.choosing import own_folder_of_a_job
        from allot.snapshots.git import repository_of

        if self.snapshot or own_folder_of_a_job(here := Path.cwd()) or repository_of(here):
            return {"workdir": None, "snapshot": Path.cwd()}
        # A container sees no folder of the host unless it is asked for.
        return {"workdir": None if spec["image"] else str(here)}


_NOT_FIELDS = ("snapshot", "workdir", "scratch", "uv", "clean_env")
_WITH_COMMAS = {"secrets", "after", "after_failure", "after_end", "notify_on", "gpu_types", "regions", "datasets"}


def as_fields(flags: dict[str, Any]) -> dict[str, Any]:
    """Of the flags that were given, with lists split at commas and times made exact."""
    given = {name: value for name, value in flags.items() if value is not None}
    given |= {name: listed(given[name]) for name in given.keys() & _WITH_COMMAS}
    return given | {name: moment(given[name]).isoformat() for name in ("not_before", "deadline") if given.get(name)}


def taking_job_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Its parameter `flags` becomes one option for each field."""
    own = [parameter for parameter in inspect.signature(command).parameters.values() if parameter.name != "flags"]
    shared = list(inspect.signature(JobFlags).parameters.values())

    @functools.wraps(command)
    def call(**options: Any) -> None:
        command(flags=JobFlags(**{each.name: options.pop(each.name) for each in shared}), **options)

    parameters = [each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in (*own, *shared)]
    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {each.name: each.annotation for each in parameters}
    return call


def ready_to_send(api: "Connection", spec: dict[str, Any], *, is_dry: bool) -> dict[str, Any]:
    """Uploads its snapshot, and leaves its environment out if the site cannot keep that."""
    from allot.submitting import with_environment_for, with_snapshot_taken
    from allot_protocol.views.users import Me

    if spec.get("inherited_env"):
        spec = with_environment_for(spec, api.call(Me, "GET", "/me"), tell)
    if not isinstance(spec.get("snapshot"), Path):
        return spec
    from allot.cli.common.progress import progress_bar

    with progress_bar() as progress:
        return with_snapshot_taken(api, spec, tell, progress, is_dry=is_dry)


def listed(written: list[str]) -> list[str]:
    return [each.strip() for entry in written for each in entry.split(",") if each.strip()]


def _label(written: str) -> tuple[str, str]:
    name, equals, value = written.partition("=")
    if not equals:
        raise AllotError(f"--label {written} has no value. Write --label {written}=VALUE.")
    return name, value


def _variable(written: str) -> tuple[str, str]:
    name, equals, value = written.partition("=")
    if not equals and name not in os.environ:
        raise AllotError(f"--env {name}: you have no such variable to pass on. Write --env {name}=VALUE.")
    return name, value if equals else os.environ[name]

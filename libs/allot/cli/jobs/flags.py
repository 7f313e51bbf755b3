"""Makes the flags of `run`, `sweep`, `change` and their like from the declarations of a job's fields."""

import functools
import inspect
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from allot.cli.common.options import TIME, moment, tell
from allot.cli.jobs.batch_scripts import ignored_directives
from allot.cli.parsing.declarations import Option
from allot.errors import AllotError
from allot_protocol.job_fields.declarations import JOB_FIELDS, LAUNCHED_FIELDS
from allot_protocol.job_fields.kinds import JobField, Kind

if TYPE_CHECKING:
    from allot.client import Client

_Command = Callable[..., None]
_SINGLE: dict[Kind, Any] = {Kind.INTEGER: int, Kind.NUMBER: float, Kind.SWITCH: bool}
_REPEATED = (Kind.LIST, Kind.PAIRS, Kind.NODES)
_METAVARS = {Kind.TIME: "TIME", Kind.PAIRS: "NAME=VALUE", Kind.NODES: "NODES"}
_FLAGS = {
    name: field.flag
    for name, field in sorted(JOB_FIELDS.items(), key=lambda item: item[0] in LAUNCHED_FIELDS)
    if field.flag and not field.flag.is_custom
}
"""The flags that follow from their declarations, in the order of `--help`."""


class JobFlags:
    """The values of a command's job flags, with one attribute for each.

    None leaves a field to the project's defaults, then to its class's, and then to the site's. The flags that are
    defined here depend on the submitting machine, or stand for no single field.
    """

    env: Annotated[
        list[str] | None, Option("--env", "-e", help="NAME=VALUE, or NAME to pass on your own. Repeatable.")
    ] = None
    clean_env: Annotated[bool, Option("--clean-env", help="Pass on only PATH and --env, not all your variables.")] = (
        False
    )
    snapshot: Annotated[
        bool, Option("--snapshot", help="Run in a copy of this folder. The default in a git repository.")
    ] = False
    workdir: Annotated[
        Path | None, Option(help="Run in place, in a folder that the nodes share. The default elsewhere.")
    ] = None
    scratch: Annotated[bool, Option("--scratch", help="Run in an empty folder.")] = False
    uv: Annotated[
        bool | None, Option("--uv/--no-uv", help="Run in the project's uv environment, built on the node.")
    ] = None

    if TYPE_CHECKING:  # Commands read these declared flags by name.
        name: str | None
        gpus: int | None
        replicas: str | None
        cpus: float | None

    def __init__(self, **values: Any) -> None:
        vars(self).update(dict.fromkeys(_FLAGS), **values)

    @property
    def variables(self) -> dict[str, str]:
        return dict(map(_variable, self.env or []))

    def spec(self, command: list[str], **fixed: Any) -> dict[str, Any]:
        """Returns the job to submit. Its `snapshot` is a folder until `ready_to_send` has uploaded that."""
        from allot.options import over_project_defaults
        from allot.submitting import environment_of_this_shell

        given = {name: value for name, value in vars(self).items() if value is not None and name in _FLAGS}
        given |= {"command": command, "env": self.variables}
        given |= {} if self.uv is None else {"environment": "uv" if self.uv else "host"}
        for name in sorted(given.keys() & {"after", "after_failure", "after_end", "depends_on"}):
            if not all(entry.strip(", ") for entry in given[name]):
                raise AllotError(f"--{name.replace('_', '-')} got an empty id. Check that the job before was accepted.")
        for name in (name for name in ("regions", "datasets") if name in given and not listed(given[name])):
            raise AllotError(f"--{name.removesuffix('s')} got an empty name. Name one, or leave the flag out.")
        spec = over_project_defaults(as_fields(given) | fixed)
        image = str(spec.get("image") or "")
        spec["image"] = str(Path(image).resolve()) if image.endswith(".sif") else image or None
        if not (self.scratch or spec["image"]) and "PATH" in os.environ:
            spec["env"] = {"PATH": os.environ["PATH"]} | spec["env"]
        if not (self.clean_env or spec["image"]):
            spec["inherited_env"] = environment_of_this_shell()
        return {name: value for name, value in (spec | self._place(spec)).items() if value is not None}

    def _place(self, spec: dict[str, Any]) -> dict[str, Any]:
        """Returns the job's `workdir` or `snapshot`, from the flags or else from the folder that the user is in."""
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


def as_fields(flags: dict[str, Any]) -> dict[str, Any]:
    """Converts the declared flags that were given into a job's fields, and passes other entries through."""
    given = {name: value for name, value in flags.items() if value is not None}
    return {name: _parsed(JOB_FIELDS[name], value) if name in _FLAGS else value for name, value in given.items()}


def _parsed(field: JobField, value: Any) -> Any:
    if field.kind is Kind.PAIRS:
        return dict(_pair(field.flag_names[0], each) for each in value)
    if field.kind is Kind.TIME and value:
        return moment(value).isoformat()
    return listed(value) if _FLAGS[field.name].commas else value


def taking_job_flags(command: _Command) -> _Command:
    """Replaces a command's parameter `flags` with an option for each field of a job. It gets a `JobFlags`."""
    custom = [
        _parameter(name, annotation, getattr(JobFlags, name))
        for name, annotation in inspect.get_annotations(JobFlags).items()
    ]
    return _replacing(command, "flags", [*_options(_FLAGS), *custom], lambda values: JobFlags(**values))


def taking_change_flags(command: _Command) -> _Command:
    """Replaces a command's parameter `changes` with an option for each changeable field. It gets those given."""
    return _replacing(command, "changes", _options(name for name in _FLAGS if JOB_FIELDS[name].changeable), as_fields)


def _replacing(
    command: _Command, name: str, shared: list[inspect.Parameter], gather: Callable[[dict[str, Any]], object]
) -> _Command:
    own = [parameter for parameter in inspect.signature(command).parameters.values() if parameter.name != name]

    @functools.wraps(command)
    def call(**options: Any) -> None:
        command(**{name: gather({each.name: options.pop(each.name) for each in shared})}, **options)

    parameters = [each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in (*own, *shared)]
    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {each.name: each.annotation for each in parameters}
    return call


def _options(names: Iterable[str]) -> list[inspect.Parameter]:
    return [_option(name) for name in names]


@functools.cache
def _option(name: str) -> inspect.Parameter:
    field, flag = JOB_FIELDS[name], _FLAGS[name]
    (long, *short), summary = field.flag_names, field.description
    value = str if flag.as_text else _SINGLE.get(field.kind, str)
    if field.kind in _REPEATED:
        value, summary = list[str], f"{summary} Repeatable."
    elif field.kind is Kind.SWITCH:
        long = f"{long}/--no-{long.removeprefix('--')}"
    elif field.kind is Kind.TIME:
        summary = f"{summary} Write it {TIME}."
    metavar = flag.metavar or _METAVARS.get(field.kind) or "|".join(field.choices) or None
    return _parameter(name, Annotated[value | None, Option(long, *short, metavar=metavar, help=summary)], None)


def _parameter(name: str, annotation: object, default: object) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def ready_to_send(client: "Client", spec: dict[str, Any], *, is_dry: bool) -> dict[str, Any]:
    """Upload the job's snapshot with a progress bar, and leave its environment out if the site cannot keep that."""
    from allot.cli.common.progress import ProgressBar

    if warning := ignored_directives(spec):
        tell(warning)
    with ProgressBar() as progress:
        return client.prepare_spec(spec, dry_run=is_dry, progress=progress)


def listed(written: list[str]) -> list[str]:
    """Returns the entries of a repeated flag, each value split at its commas."""
    return [each.strip() for entry in written for each in entry.split(",") if each.strip()]


def _pair(flag: str, written: str) -> tuple[str, str]:
    name, equals, value = written.partition("=")
    if not equals:
        raise AllotError(f"{flag} {written} has no value. Write {flag} {written}=VALUE.")
    return name, value


def _variable(written: str) -> tuple[str, str]:
    name, equals, value = written.partition("=")
    if not equals and name not in os.environ:
        raise AllotError(f"--env {name}: you have no such variable to pass on. Write --env {name}=VALUE.")
    return name, value if equals else os.environ[name]

"""A job's fields as Python gives them, laid over the defaults of the project that one works in."""

import os
import tomllib
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Self, TypedDict

from pydantic import ValidationError, model_validator

from allot.errors import AllotError
from allot.times import exact_time
from allot_protocol.base.fields import FROM_FILE, fold
from allot_protocol.base.problems import faults
from allot_protocol.base.units import format_duration
from allot_protocol.files.text_files import FileError, read_text
from allot_protocol.jobs.classes import defaults_beside
from allot_protocol.jobs.spec_forms import JobFile

_OF_ONE_JOB = {"command", "snapshot", "session", "resume_from", "inherited_env", "after", "after_failure", "after_end"}


class ChangeOptions(TypedDict, total=False):
    """A duration is a `timedelta`, a string with a unit, or 0. A time is a `datetime`, or a duration from now."""

    budget: str | None
    priority: int
    clusters: Sequence[str]
    min_runtime: str | timedelta | int | None
    after: Sequence[str]
    after_failure: Sequence[str]
    after_end: Sequence[str]
    gpu_types: Sequence[str]
    regions: Sequence[str]
    datasets: Sequence[str]
    not_before: str | datetime | timedelta | None
    deadline: str | datetime | timedelta | None
    estimate: str | timedelta | None
    flexible: str | bool


class JobOptions(ChangeOptions, total=False):
    """The fields of `POST /v1/jobs`, with `clean_env` in the place of `inherited_env`."""

    name: str | None
    gpus: int
    replicas: int | str
    """An elastic gang has a range, as in "2..8"."""
    min_replicas: int | None
    resumable: bool
    grace: str | timedelta | int | None
    env: Mapping[str, str]
    clean_env: bool
    """Pass on only `env`, and not the variables of this process."""
    cpus: float | None
    memory: str | None
    workdir: str | Path | None
    timeout: str | timedelta | None
    retries: int
    on_disconnect: str | None
    stop_signal: str | None
    snapshot: str | Path | None
    """A folder to run in a copy of. If it lies in a git repository, all of that is copied."""
    resume_from: str | None
    environment: str | None
    image: str | None
    mounts: Sequence[str]
    shm_size: str | None
    secrets: Sequence[str]
    signed_in: bool
    notify: Sequence[str]
    notify_on: Sequence[str]
    session: bool
    job_class: str | None
    """The field `class`."""
    labels: Mapping[str, str]
    near: str | None
    mig: str | None
    require_same: str | None
    prefer_same: str | None
    nodelist: str | Sequence[str]
    exclude: str | Sequence[str]
    leader: bool


class _Defaults(JobFile):
    @model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        """Only with the rest of a job can that be told."""
        return self


def over_project_defaults(given: Mapping[str, Any], folder: Path | None = None) -> dict[str, Any]:
    given = {"class" if name == "job_class" else name: value for name, value in given.items()}
    defaults = defaults_beside(given, project_defaults(folder))
    if given.get("snapshot"):
        defaults.pop("workdir", None)
    both = defaults | given
    if given.get("session"):
        both.setdefault("signed_in", both.get("gpus") == 0 and not both.get("mig"))
    if "secrets" in defaults and isinstance(both["secrets"], list):
        both["secrets"] = [*dict.fromkeys([*defaults["secrets"], *both["secrets"]])]
    return both | {"env": defaults["env"] | both["env"]} if "env" in defaults else both


def project_defaults(folder: Path | None = None) -> dict[str, Any]:
    """`[tool.allot]` of the nearest pyproject.toml that has one, up to the top of the repository."""
    try:
        start = (folder or Path()).absolute()
    except FileNotFoundError:
        return {}
    for each in (start, *start.parents):
        path = each / "pyproject.toml"
        if os.access(path, os.R_OK) and (table := _table_in(path)) is not None:
            return _checked(path, table)
        if os.access(each / ".git", os.F_OK):
            break
    return {}


def _table_in(path: Path) -> Any:
    """A file that does not speak of Allot need not even be valid."""
    try:
        if "allot" not in (text := read_text(path)):
            return None
        tool = tomllib.loads(text).get("tool")
    except tomllib.TOMLDecodeError as error:
        raise AllotError(f"{path}: {error}. Correct it.") from None
    except FileError as error:
        raise AllotError(str(error)) from None
    return tool.get("allot") if isinstance(tool, dict) else None


def _checked(path: Path, table: Any) -> dict[str, Any]:
    where = f"{path}, [tool.allot]"
    if not isinstance(table, dict):
        raise AllotError(f"{where}: it is not a table. Put fields such as gpus = 2 under that heading.")
    if particular := _OF_ONE_JOB.intersection(map(fold, table)):
        raise AllotError(f"{where}: {min(particular)} belongs to one job, and has no default. Remove it.")
    try:
        defaults = _Defaults.model_validate({"command": ["true"], **table}, context=FROM_FILE)
    except ValidationError as error:
        raise AllotError(
            "\n".join(f"{where}: {fault.sentence} {fault.remedy}" for fault in faults(error.errors()))
        ) from None
    if defaults.workdir is not None:
        defaults.workdir = absolute(defaults.workdir, path.parent)
    written = defaults.model_dump(mode="json", exclude_unset=True, exclude={"command"})
    return written | {"flexible": written["flexible"] or False} if "flexible" in written else written


def absolute(written: str, start: Path) -> str:
    return os.path.normpath(start.absolute() / os.path.expanduser(written))  # noqa: PTH111


def as_json(value: object) -> Any:
    match value:
        case timedelta():
            return format_duration(value) if value >= timedelta() else str(value)
        case datetime():
            return exact_time(value).isoformat()
        case Path():
            return str(value)
        case Mapping():
            return {name: as_json(entry) for name, entry in value.items()}
        case Sequence() if not isinstance(value, str):
            return [as_json(entry) for entry in value]
    return value

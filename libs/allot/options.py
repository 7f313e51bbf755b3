"""Lays the fields that a user gives a job over the defaults of their project, which pyproject.toml holds.

`allot run` imports this module, so whatever is slow to import waits until a project turns out to have defaults.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from allot.errors import AllotError
from allot_protocol.job_fields.declarations import JOB_FIELDS
from allot_protocol.job_fields.defaults import defaults_beside


def over_project_defaults(given: Mapping[str, Any], folder: Path | None = None) -> dict[str, Any]:
    """Returns a job's fields with the project's defaults filled in. Variables and secrets are merged, not replaced."""
    given = {JOB_FIELDS[name].written_name if name in JOB_FIELDS else name: value for name, value in given.items()}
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
    """Returns `[tool.allot]` of the nearest pyproject.toml that has one, up to the top of the repository."""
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
    """Returns a file's `[tool.allot]`, or None. A file that does not mention Allot need not even be valid."""
    import tomllib

    from allot_protocol.files.text_files import FileError, read_text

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
    from pydantic import ValidationError

    from allot_protocol.base.fields import FROM_FILE, fold
    from allot_protocol.base.problems import faults
    from allot_protocol.jobs.spec_forms import ProjectDefaults

    where = f"{path}, [tool.allot]"
    if not isinstance(table, dict):
        raise AllotError(f"{where}: it is not a table. Put fields such as gpus = 2 under that heading.")
    if particular := {name for name, field in JOB_FIELDS.items() if not field.project_default} & {*map(fold, table)}:
        raise AllotError(f"{where}: {min(particular)} belongs to one job, and has no default. Remove it.")
    try:
        defaults = ProjectDefaults.model_validate({"command": ["true"], **table}, context=FROM_FILE)
    except ValidationError as error:
        raise AllotError(
            "\n".join(f"{where}: {fault.sentence} {fault.remedy}" for fault in faults(error.errors()))
        ) from None
    if defaults.workdir is not None:
        defaults.workdir = absolute(defaults.workdir, path.parent)
    written = defaults.model_dump(mode="json", exclude_unset=True, exclude={"command"})
    return written | {"flexible": written["flexible"] or False} if "flexible" in written else written


def absolute(written: str, start: Path) -> str:
    """Returns a path made absolute from `start`, with `~` expanded and no link followed."""
    return os.path.normpath(start.absolute() / os.path.expanduser(written))  # noqa: PTH111

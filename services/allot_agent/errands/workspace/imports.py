"""Makes a job run the project's code from its snapshot, where its command or variables point at the original folder."""

import contextlib
import functools
import os
import stat
from pathlib import Path

from allot_agent.errands.folders import FolderState
from allot_agent.errands.replica import Replica
from allot_protocol.runtime.manifest import Manifest
from allot_protocol.wire.replicas import Kind

_SEARCH_PATHS = ("PATH", "PYTHONPATH")


def from_the_snapshot(replica: Replica, manifest: Manifest, env: dict[str, str]) -> dict[str, str]:
    """Returns the variables that must change for search paths to lead into the snapshot. Call it as the job's owner."""
    copy = replica.folders[Kind.OUTPUTS]
    moved = functools.partial(_moved, replica, {".", *(FolderState(replica.job_dir).snapshot or ())})
    changed = {name: os.pathsep.join(map(moved, env[name].split(os.pathsep))) for name in _SEARCH_PATHS if name in env}
    if replica.launch["environment"] == "uv":
        return changed  # It installs the project from the snapshot itself.
    installed = [str(copy / folder) for folder in manifest.python_path]
    if manifest.python_modules:
        installed.append(str(_folder_of_modules(replica.job_dir / ".allot-modules", copy, manifest.python_modules)))
    if installed:
        changed["PYTHONPATH"] = os.pathsep.join(filter(None, [changed.get("PYTHONPATH"), *installed]))
    if any((copy / path / "pyvenv.cfg").exists() for path in manifest.left_out if path.endswith(".venv")):
        changed["UV_NO_SYNC"] = "1"  # `uv run` would try to point its owner's environment at this copy.
    return changed


def command_in_the_snapshot(replica: Replica) -> list[str]:
    """Returns the command, with each full path of a file in the snapshot replaced by its copy's.

    Call it as the job's owner.
    """
    files = {path for path, facts in (FolderState(replica.job_dir).snapshot or {}).items() if stat.S_ISREG(facts[0])}
    words = (word.rpartition("=") for word in replica.command)
    return [name + equals + _moved(replica, files, value) for name, equals, value in words]


def _moved(replica: Replica, packed: set[str], place: str) -> str:
    origin = replica.launch["snapshot"]["origin"]
    inside = os.path.relpath(os.path.realpath(place), origin) if origin and place.startswith("/") else None
    return str(replica.folders[Kind.OUTPUTS] / inside) if inside and inside in packed else place


def _folder_of_modules(folder: Path, copy: Path, modules: dict[str, str]) -> Path:
    """Makes a folder with a link for each module, so that nothing else of the project becomes importable."""
    for name, path in modules.items():
        link = folder.joinpath(*name.split("."))
        link.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            link.with_suffix(Path(path).suffix if (copy / path).is_file() else "").symlink_to(copy / path)
    return folder

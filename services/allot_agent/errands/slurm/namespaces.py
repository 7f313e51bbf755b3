"""Gives a Slurm job its own view of the host, where the host's would not do.

In that view its nodes' names are host names, Allot's commands take the place of a real Slurm's, and the Python that
runs them is within reach of its owner. A job that needs none of this gets no namespaces.
"""

import contextlib
import os
import pwd
import socket
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import allot
import allot_agent
from allot.cli.slurm.links import LAUNCHER, found_instead
from allot_agent.errands import mounts
from allot_agent.errands.slurm.folder import RunnerFolder
from allot_agent.errands.slurm.host_names import HostNames
from allot_agent.supervisor.linux import accounts

_HOSTS = Path("/etc/hosts")
_NAME_CACHE = Path("/run/nscd/socket")
_SYSTEM_PROGRAMS = ("/usr/local/bin", "/usr/bin")
"""The job's own PATH does not count, since a mount on a path of the owner's choice could fool a setuid program."""
_PARTS_OF_A_PYTHON = ("bin", "lib", "lib64", "pyvenv.cfg")
_UNCOVERED = "A command that is called by its full path, such as /usr/bin/sbatch, reaches the real Slurm"
_UNNAMED = "SLURM_JOB_NODELIST holds addresses and not names"


class View(NamedTuple):
    """Says how far the job's view is as it should be."""

    has_names: bool = True
    faults: tuple[str, ...] = ()
    """A notice for each part that the host has refused."""
    remarks: tuple[str, ...] = ()
    """A notice for each part that was not tried."""


def enter(names: HostNames, folder: RunnerFolder, account: pwd.struct_passwd) -> View:
    """Changes this process's view as far as the host allows. Call it while the process has one thread."""
    is_root = os.geteuid() == 0
    slurms = [path for place in _SYSTEM_PROGRAMS for path in found_instead(place)]
    # Each change, by what its failure means for the job.
    changes: dict[str, Callable[[], None]] = {}
    if slurms:
        changes[_UNCOVERED] = partial(_cover, slurms, folder)
    if names.is_needed:
        changes[_UNNAMED] = partial(_set_names, names, folder)
    for above, parts in (_closed_parts_of_python(account) if is_root else {}).items():
        changes[f"Slurm's commands cannot reach their Python in {above}"] = partial(_open_only, above, parts)
    # A user namespace turns sudo off and hides who owns a file, so only the names are worth one.
    if not (names.is_needed or (is_root and changes)):
        return View(remarks=tuple(f"{effect}, since the node's agent is not root." for effect in changes))
    refusal = _failure_of(_unshare) if is_root or _allows_user_namespaces() else "no user namespaces"
    failed = {effect: why for effect, change in changes.items() if (why := refusal or _failure_of(change))}
    faults = tuple(
        f"{effect}, since the node refuses a mount or a namespace ({why})." for effect, why in failed.items()
    )
    return View(_UNNAMED not in failed, faults)


def _failure_of(change: Callable[[], None]) -> str | None:
    try:
        change()
    except OSError as error:
        return error.strerror or str(error)
    return None


def _cover(slurms: list[Path], folder: RunnerFolder) -> None:
    for program in slurms:
        mounts.mount(str(folder.commands / LAUNCHER), program, mounts.MS_BIND)


def _unshare() -> None:
    uid, gid = os.geteuid(), os.getegid()
    mounts.unshare(mounts.CLONE_NEWNS | mounts.CLONE_NEWUTS | (mounts.CLONE_NEWUSER if uid else 0))
    if uid:
        mounts.map_ids(os.getpid(), uid, {gid})
    mounts.keep_mounts_from_the_host()


def _allows_user_namespaces() -> bool:
    """Tries one in a child, since AppArmor lets a process enter one that it can then neither use nor leave."""
    if not (child := os.fork()):
        try:
            _unshare()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def _set_names(names: HostNames, folder: RunnerFolder) -> None:
    if names.lines:
        folder.hosts.write_bytes(names.lines.encode() + _HOSTS.read_bytes())
        mounts.mount(str(folder.hosts), _HOSTS, mounts.MS_BIND)
        if _NAME_CACHE.exists():  # It would answer from the host's file.
            mounts.mount(os.devnull, _NAME_CACHE, mounts.MS_BIND)
    if names.own_name:
        socket.sethostname(names.own_name)


def _closed_parts_of_python(account: pwd.struct_passwd) -> dict[Path, list[Path]]:
    """Returns the parts of this Python that the account cannot reach, by the folder that is closed to it."""
    prefixes, program = {Path(sys.prefix), Path(sys.base_prefix)}, Path(sys.executable)
    while program.is_symlink():
        program = Path(os.path.normpath(program.parent / program.readlink()))
        prefixes.add(program.parent.parent)
    parts = {prefix / name for prefix in prefixes for name in _PARTS_OF_A_PYTHON}
    parts |= {Path(package.__path__[0]).parent for package in (allot, allot_agent)}
    outermost = [part for part in parts if part.exists() and parts.isdisjoint(part.parents)]
    closed: dict[Path, list[Path]] = {}
    accounts.join_groups_of(account)
    with accounts.files_opened_as(account):
        for part in outermost:
            if above := next(filter(_is_closed, reversed(part.parents)), None):
                closed.setdefault(above, []).append(part)
    return closed


def _is_closed(folder: Path) -> bool:
    with contextlib.suppress(PermissionError):
        os.close(os.open(f"{folder}/.", os.O_PATH))
        return False
    return True


def _open_only(above: Path, parts: list[Path]) -> None:
    """Covers a closed folder with an open one that holds only these parts of it, read-only."""
    sources = {part: (os.open(part, os.O_PATH), part.is_dir()) for part in parts}
    mounts.mount("tmpfs", above, mounts.MS_NOSUID | mounts.MS_NODEV, "tmpfs", "mode=755")
    for part, (source, is_folder) in sources.items():
        part.parent.mkdir(parents=True, exist_ok=True)
        part.mkdir() if is_folder else part.touch()
        mounts.mount(f"/proc/self/fd/{source}", part, mounts.MS_BIND | mounts.MS_REC)
        mounts.make_read_only(part, source)
        os.close(source)

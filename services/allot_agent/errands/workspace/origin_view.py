"""Mounts the view: the path through which a job sees its snapshot's origin without being able to change it.

The origin is the folder that the snapshot was taken of. Processes outside the job see a plain link at that path.
"""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from allot_agent.errands import mounts
from allot_agent.errands.mounts import (
    CLONE_NEWNS,
    CLONE_NEWUSER,
    MS_BIND,
    MS_NODEV,
    MS_NOSUID,
    MS_RDONLY,
    MS_REC,
    MS_REMOUNT,
)
from allot_agent.errands.replica import Replica
from allot_agent.errands.workspace import parent_folders

_ROOT = "root"


def open_read_only(replica: Replica, origin: Path) -> None:
    """Makes the view, read-only. It stays a plain link if this agent may mount nothing."""
    replica.view.parent.mkdir(0o711, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        replica.view.symlink_to(origin)
    protect(replica, replica.view)


def protect(replica: Replica, view: Path) -> None:
    """Puts a read-only mount in place of the link, for this process and its children."""
    try:
        mounts.unshare(CLONE_NEWNS)
    except OSError:
        return
    mounts.keep_mounts_from_the_host()
    with replica.as_its_owner():
        source, origin = os.open(view, os.O_PATH | os.O_DIRECTORY), view.resolve()
        neighbours = parent_folders.neighbours_of(origin)
    _cover_the_link(view, origin, neighbours)
    mounts.mount(f"/proc/self/fd/{source}", view, MS_BIND | MS_REC)
    mounts.make_read_only(view, source)
    os.close(source)


def is_protected(view: Path) -> bool:
    return view.with_name(_ROOT).exists()


def open_overlay(replica: Replica, origin: Path, only_read: Iterable[str]) -> bool:
    """Lets this process write in the view, into `replica.layer`. Returns whether the kernel and the storage allow it.

    An overlay reads and copies with the rights of whoever mounted it. So the owner does that, in a user namespace.
    """
    (from_child, to_parent), (from_parent, to_child) = os.pipe(), os.pipe()
    if not (child := os.fork()):
        try:
            os.close(to_child)
            if os.geteuid() == 0:
                os.setgroups(replica.groups)
            mounts.unshare(CLONE_NEWUSER | CLONE_NEWNS)
            os.write(to_parent, b".")
            if os.read(from_parent, 1):
                os.setgid(replica.account.pw_gid)
                os.setuid(replica.account.pw_uid)
                _mount_overlay(replica, origin, only_read)
                os.write(to_parent, b".")
                os.read(from_parent, 1)
        finally:
            os._exit(0)
    os.close(to_parent)
    try:
        if is_open := bool(os.read(from_child, 1)):
            groups = {replica.account.pw_gid, *(replica.groups if os.geteuid() == 0 else ())}
            mounts.map_ids(child, replica.account.pw_uid, groups)
            os.write(to_child, b".")
            if is_open := bool(os.read(from_child, 1)):
                _join(child, ["mnt"] if os.geteuid() == 0 else ["user", "mnt"])
    except OSError:
        is_open = False
    for descriptor in (from_child, from_parent, to_child):
        os.close(descriptor)
    os.waitpid(child, 0)
    return is_open


def _mount_overlay(replica: Replica, origin: Path, only_read: Iterable[str]) -> None:
    folders = {"lowerdir": origin, "upperdir": replica.layer, "workdir": replica.layer.with_name("work")}
    opened = {option: os.open(folder, os.O_PATH | os.O_DIRECTORY) for option, folder in folders.items()}
    options = ",".join(f"{option}=/proc/self/fd/{descriptor}" for option, descriptor in opened.items())
    if not is_protected(replica.view):  # Else the overlay goes on top of the read-only mount, among its neighbours.
        _cover_the_link(replica.view, real := origin.resolve(), parent_folders.neighbours_of(real))
    mounts.mount("overlay", replica.view, MS_NOSUID | MS_NODEV, "overlay", f"{options},userxattr")
    for path in only_read:
        source, target = (os.open(top / path, os.O_PATH | os.O_DIRECTORY) for top in (origin, replica.view))
        # The owner chooses these paths, and with a mount over /etc could fool a setuid program.
        if not Path(f"/proc/self/fd/{target}").readlink().is_relative_to(replica.view.resolve()):
            raise PermissionError(path)
        mounts.mount(f"/proc/self/fd/{source}", f"/proc/self/fd/{target}", MS_BIND | MS_REC)
        mounts.make_read_only(replica.view / path, source)


def _join(process: int, namespaces: list[str]) -> None:
    with contextlib.ExitStack() as stack:
        mounts.enter(
            [stack.enter_context(Path(f"/proc/{process}/ns/{name}").open("rb")).fileno() for name in namespaces]
        )


def _cover_the_link(view: Path, origin: Path, neighbours: Iterable[Path]) -> None:
    """Points the view at an empty folder that has the origin's neighbours, so that relative links still find those."""
    mounts.mount("tmpfs", view.parent, MS_NOSUID | MS_NODEV, "tmpfs", "mode=755")
    root = view.with_name(_ROOT)
    (nested := root / origin.relative_to("/")).mkdir(parents=True)
    for neighbour in neighbours:
        with contextlib.suppress(FileExistsError):
            (root / neighbour.relative_to("/")).symlink_to(neighbour)
    view.symlink_to(nested)
    mounts.mount("none", view.parent, MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NOSUID | MS_NODEV)

"""Checks at start-up that a folder's file system can do what Allot will need of it."""

import fcntl
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

from allot_protocol.base.folders import FolderError

MOUNTS = Path("/proc/self/mounts")

_OVER_THE_NETWORK = {
    *("nfs", "nfs4", "cifs", "smb3", "afs", "lustre", "gpfs", "ceph", "beegfs", "wekafs", "panfs"),
    *("fuse.sshfs", "fuse.glusterfs", "fuse.ceph-fuse", "fuse.juicefs"),
}
_LOCKING_ONE_HOST = {"nolock", "local_lock=all", "local_lock=flock", "localflock"}


class _Mount(NamedTuple):
    point: Path
    kind: str
    options: list[str]


def check_is_local(folder: Path, what: str, remedy: str) -> None:
    if (mount := _mount_of(folder)).kind in _OVER_THE_NETWORK:
        raise FolderError(f"{folder} lies on {mount.kind}, where {what} is not safe. {remedy}")


def check_locks(folder: Path) -> None:
    """Refuses a folder whose file locks do not hold across hosts.

    One that cannot be written is left to the checks on disks.
    """
    mount = _mount_of(folder)
    remedy = f"Mount {mount.point} with locks that hold across hosts, or choose another folder."
    if mount.kind in _OVER_THE_NETWORK and (options := _LOCKING_ONE_HOST.intersection(mount.options)):
        raise FolderError(f"{folder} is mounted with {min(options)}, so other hosts do not see its locks. {remedy}")
    try:
        trial = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
    except OSError:
        return
    with trial:
        try:
            fcntl.flock(trial, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            raise FolderError(f"Files in {folder} cannot be locked ({error.strerror}). {remedy}") from None


def _mount_of(folder: Path) -> _Mount:
    """Returns the mount that holds a folder. Of several on one mount point, the last is the one that is seen."""
    lines = (line.split(" ") for line in MOUNTS.read_text(errors="surrogateescape").splitlines())
    mounts = [_Mount(Path(_unescaped(point)), kind, options.split(",")) for _, point, kind, options, *_ in lines]
    above = [mount for mount in reversed(mounts) if folder.resolve().is_relative_to(mount.point)]
    return max(above, key=lambda mount: len(mount.point.parts), default=_Mount(Path("/"), "", []))


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), path)

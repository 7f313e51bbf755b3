"""Makes namespaces and mounts through the system calls that Python does not offer."""

import ctypes
import os
from pathlib import Path

CLONE_NEWNS, CLONE_NEWUTS, CLONE_NEWUSER = 0x20000, 0x4000000, 0x10000000
MS_RDONLY, MS_NOSUID, MS_NODEV, MS_REMOUNT, MS_BIND, MS_REC, MS_SLAVE = 1, 2, 4, 32, 1 << 12, 1 << 14, 1 << 19

_libc = ctypes.CDLL(None, use_errno=True)


def unshare(kinds: int) -> None:
    _check(_libc.unshare(kinds))


def enter(namespaces: list[int]) -> None:
    for descriptor in namespaces:
        _check(_libc.setns(descriptor, 0))


def map_ids(process: int, uid: int, groups: set[int]) -> None:
    """Maps only these ids into a process's user namespace, so that nobody gains rights over another's files."""
    folder = Path(f"/proc/{process}")
    (folder / "setgroups").write_text("deny")
    (folder / "uid_map").write_text(f"{uid} {uid} 1")
    (folder / "gid_map").write_text("".join(f"{each} {each} 1\n" for each in groups))


def mount(source: str, target: str | Path, flags: int, kind: str = "", options: str = "") -> None:
    _check(
        _libc.mount(os.fsencode(source), os.fsencode(target), kind.encode(), ctypes.c_ulong(flags), options.encode())
    )


def keep_mounts_from_the_host() -> None:
    """Keeps this namespace's mounts to itself. It still gets the host's later ones, such as an automounter's."""
    mount("none", "/", MS_REC | MS_SLAVE)


def make_read_only(target: Path, source: int) -> None:
    kept = os.fstatvfs(source).f_flag & os.ST_NOEXEC
    mount("none", target, MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NOSUID | MS_NODEV | kept)


def _check(result: int) -> None:
    if result:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))

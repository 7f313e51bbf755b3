"""Locks and prunes the cached uv environments, downloads, images and overlay layers.

Whoever needs one holds a shared lock on a file beside it, whose time says when it was last needed.
"""

import contextlib
import fcntl
import os
import pwd
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from allot_agent.errands.folders import discard

ENVIRONMENTS, DOWNLOADS, LAYERS, IMAGES = "environments", "uv", "layers", "images"
SHARED = "shared"
"""The name of the agent's own cache, which holds the images that every account may run."""

_IN_USE, _DOOMED = ".use", ".doomed"


def hold(folder: Path) -> IO[str]:
    """Keeps a cached folder from being removed until the returned file is closed. Call this as the folder's owner."""
    while True:
        fcntl.flock(lock := _open_lock(folder.with_suffix(_IN_USE)), fcntl.LOCK_SH)
        if os.fstat(lock.fileno()).st_nlink:  # Else it was removed while we waited.
            os.utime(lock.fileno())
            return lock
        lock.close()


def prune(cache: Path, unused_since: float, in_use: set[Path]) -> None:
    """Removes from one account's cache whatever is not in use, and has not been since that time."""
    for folder in (*cache.glob(f"*{_DOOMED}"), *_kept_in(cache, f"*{_DOOMED}")):
        discard(folder)
    # A build that failed has left only its locks.
    for place in {each.with_suffix("") for each in _kept_in(cache, "*")}:
        is_stamped = (stamp := place.with_suffix(_IN_USE)).exists()
        with _unless_held(stamp) as is_free:
            if not is_free or place in in_use:
                stamp.touch()
            elif not is_stamped or stamp.stat().st_mtime <= unused_since:
                _remove(place)
                place.with_suffix(".lock").unlink(missing_ok=True)
                stamp.unlink()
    # uv keeps no times of use, so its downloads go all at once. Environments have their own links to the files.
    if (tag := cache / DOWNLOADS / "CACHEDIR.TAG").exists() and tag.stat().st_mtime <= unused_since:
        with (
            _unless_held(tag.parent.with_suffix(_IN_USE)) as by_no_build,
            _unless_held(tag.parent / ".lock") as by_no_uv,
        ):
            if by_no_build and by_no_uv:
                _remove(tag.parent)


def _open_lock(path: Path) -> IO[str]:
    """Opens a lock file that no other account can open, since whoever can open one can block its users."""
    return os.fdopen(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "a")


def _kept_in(cache: Path, pattern: str) -> list[Path]:
    return [path for kind in (ENVIRONMENTS, LAYERS, IMAGES) for path in (cache / kind).glob(pattern)]


@contextlib.contextmanager
def _unless_held(path: Path) -> Iterator[bool]:
    with _open_lock(path) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_free = True
        except BlockingIOError:
            is_free = False
        yield is_free


def _remove(folder: Path) -> None:
    """Renames a folder and then deletes it, so that a crash leaves no half of it to be taken for a whole."""
    with contextlib.suppress(FileNotFoundError):
        discard(folder.rename(folder.with_suffix(_DOOMED)))


def main(cache: str, kept_seconds: str, *in_use: str) -> None:
    """Prunes a cache with its owner's rights, since the owner may have put links in there that lead anywhere."""
    if os.geteuid() == 0 and Path(cache).name != SHARED:
        uid = int(Path(cache).name)
        os.setgroups([])
        try:
            os.setgid(pwd.getpwuid(uid).pw_gid)
        except KeyError:
            os.setgid(os.lstat(cache).st_gid)  # The account is gone, and its cache is still to go.
        os.setuid(uid)
    try:
        prune(Path(cache), time.time() - float(kept_seconds), set(map(Path, in_use)))
    except OSError as error:
        sys.exit(f"Cannot prune {cache}: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Chooses the folders in which Allot keeps data on a machine, and keeps them private."""

import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs


class FolderError(Exception):
    """A folder cannot be used. The message gives the cause and the remedy."""


def data_home() -> Path:
    return platformdirs.user_data_path("allot")


def default_jobs_dir(data_dir: Path) -> Path:
    """Returns where jobs run. Under root that is outside the private data folder, which their accounts cannot enter."""
    return Path("/var/lib/allot-jobs") if os.geteuid() == 0 else data_dir / "jobs"


def default_cache_dir(data_dir: Path) -> Path:
    return Path("/var/cache/allot-jobs") if os.geteuid() == 0 else data_dir / "cache"


@contextmanager
def claim(folder: Path, program: str) -> Iterator[None]:
    """Makes a folder private, and locks it against a second copy of `program`."""
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        is_shared = folder.stat().st_mode & stat.S_ISVTX or folder.resolve() in (
            Path.home(),
            *Path.home().parents,
        )
        if is_shared:
            raise FolderError(f"{folder} would be closed to everyone else. Name a folder of its own with --data.")
        folder.chmod(0o700)
        lock = (folder / "lock").open("a")
    except OSError as error:
        raise FolderError(f"Cannot use the folder {folder}: {error.strerror}. Name another with --data.") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            message = f"Another `{program}` is already using {folder}. Stop it, or name another folder with --data."
            raise FolderError(message) from None
        except OSError as error:
            raise FolderError(f"Cannot lock {folder}: {error.strerror}. Name a local folder with --data.") from None
        yield


def write_private(path: Path, text: str) -> None:
    """Writes a file atomically and for its owner alone.

    An unchanged file is left alone, so a full disk does no harm.
    """
    with suppress(OSError, UnicodeError):
        if path.read_text() == text and not path.stat().st_mode & 0o077:
            return
    draft = path.with_name(f"{path.name}.new")
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        file.write(text)
        file.flush()
        os.fsync(file)
    draft.replace(path)

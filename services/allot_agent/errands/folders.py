"""Manages a job's checkpoint and outputs folders on a node. Call these functions as the job's owner."""

import contextlib
import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from allot_protocol.files.archives import FENCE, Listing
from allot_protocol.wire.replicas import Kind

NAMES = {Kind.CHECKPOINT: "checkpoint", Kind.OUTPUTS: "work"}

SET_ASIDE, LOCK = ".allot-before-", ".lock"

_STATE_FILE = ".allot.json"


class FolderState:
    """Records what a job's folders held when its attempt began, so that its outputs can be told from its inputs."""

    def __init__(self, job_dir: Path) -> None:
        self._path = job_dir / _STATE_FILE
        try:
            stored: dict[str, Any] = json.loads(self._path.read_bytes())
        except (FileNotFoundError, ValueError):
            stored = {}
        self.attempt: int = stored.get("attempt", 0)
        """The number of the last attempt that was prepared here."""
        self.snapshot: Listing | None = stored.get("snapshot")
        self.left_out: Listing = stored.get("left_out", {})
        """The files that the snapshot left out, and that were copied or linked from the folder that it was taken of."""
        self.at_start: dict[str, Listing] = stored.get("at_start", {})
        """A listing of each folder at the start. It is kept only for a gang."""

    def save(self) -> None:
        listings = {"snapshot": self.snapshot, "left_out": self.left_out, "at_start": self.at_start}
        fields = {"version": 1, "attempt": self.attempt, **listings}
        (draft := self._path.with_suffix(".new")).write_text(json.dumps(fields))
        draft.replace(self._path)


@contextlib.contextmanager
def locked(job_dir: Path) -> Iterator[None]:
    """Holds the lock on a job's folder, which several replicas may share."""
    with (job_dir / LOCK).open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def unsent_mark(job_dir: Path, kind: Kind) -> Path:
    """Returns the path of a file that exists while the folder holds something that could not be uploaded."""
    return job_dir / f".unsent-{kind}"


def set_all_aside(job_dir: Path, attempt: int) -> Path | None:
    """Empties a job's folder before that attempt. Returns where its files are now, if it had any."""
    ours = (each for each in job_dir.iterdir() if each.name not in (LOCK, FENCE, _STATE_FILE))
    paths, aside = [each for each in ours if not each.name.startswith(SET_ASIDE)], job_dir / f"{SET_ASIDE}{attempt}"
    for path in paths:
        aside.mkdir(exist_ok=True)
        path.rename(aside / path.name)
    (job_dir / _STATE_FILE).unlink(missing_ok=True)  # Last, so that a crash before it changes no verdict.
    return aside if paths else None


def discard(folder: Path) -> None:
    """Deletes a folder with all that is in it, even where its owner has taken the write permission away."""
    if folder.is_symlink():
        folder.unlink()
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        for parent, below, _ in os.walk(folder):
            for path in (Path(parent, name) for name in (".", *below)):
                if not path.is_symlink():
                    path.chmod(0o700)
        shutil.rmtree(folder)

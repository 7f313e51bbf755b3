"""Tells a training loop when and where to save. This file needs only the standard library, and may be copied."""

from __future__ import annotations

import contextlib
import math
import os
import shutil
import signal
import time
from collections.abc import Iterator
from pathlib import Path


class ThisJob:
    """The job that this process runs in, with its checkpoint folder and its stop signal.

    Make one early, in the main thread: from then on the stop signal sets `must_stop` and ends nothing.
    Outside Allot it works too, with `./checkpoint` and SIGTERM.
    """

    def __init__(self) -> None:
        self.id = os.environ.get("ALLOT_JOB_ID")
        self.attempt = int(os.environ.get("ALLOT_ATTEMPT", "1"))
        self.checkpoint_dir = Path(os.environ.get("ALLOT_CHECKPOINT_DIR", "checkpoint"))
        self.must_stop = False
        """The job has been told to stop, and has its grace to save and exit."""
        for name in {"SIGTERM", os.environ.get("ALLOT_STOP_SIGNAL", "SIGTERM")}:
            signal.signal(signal.Signals[name], self._on_signal)
        self._pid = os.getpid()

    @property
    def protected_for(self) -> float:
        """The seconds for which nobody can take its GPUs, at least."""
        return max(0, float(os.environ.get("ALLOT_PROTECTED_UNTIL", math.inf)) - time.time())

    @contextlib.contextmanager
    def saving(self, name: str) -> Iterator[Path]:
        """Give a path for a file or a folder, which replaces `checkpoint_dir / name` once the block has ended well."""
        path, writer = self.checkpoint_dir / name, os.environ.get("RANK") or os.environ.get("ALLOT_REPLICA", "0")
        shutil.rmtree(drafts := path.with_name(f".{path.name}.draft-{writer}"), ignore_errors=True)
        drafts.mkdir(parents=True)
        try:
            yield (draft := drafts / path.name)
            for written in [each for each in draft.rglob("*") if each.is_file()] if draft.is_dir() else [draft]:
                with written.open("rb") as file:
                    os.fsync(file)
            if draft.is_dir() and path.exists():
                path.rename(drafts / f"{path.name}.old")  # No folder can be moved over another.
            draft.replace(path)
        finally:
            shutil.rmtree(drafts, ignore_errors=True)

    def _on_signal(self, number: int, _: object) -> None:
        if os.getpid() != self._pid and number == signal.SIGTERM:
            # A worker that was forked with this handler. Its pool relies on SIGTERM to end it.
            signal.signal(number, signal.SIG_DFL)
            os.kill(os.getpid(), number)
        self.must_stop = True

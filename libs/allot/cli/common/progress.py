"""Shows a progress bar for an upload or a download, on a terminal."""

import sys
import time
from typing import Self

from allot_protocol.base.units import readable_size

_WIDTH, _SECONDS_BETWEEN_UPDATES = 30, 0.1


class ProgressBar:
    """A callback for the client's transfers, which draws one line on standard error and erases it at the end."""

    def __init__(self) -> None:
        self._due_at, self._shown = 0.0, ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    def __call__(self, doing: str, done: int, total: int) -> None:
        now = time.monotonic()
        if (doing != self._shown or now >= self._due_at) and sys.stderr.isatty():
            self._due_at, self._shown = now + _SECONDS_BETWEEN_UPDATES, doing
            bar = "#" * min(_WIDTH, _WIDTH * done // max(1, total))
            line = f"{doing} [{bar:{_WIDTH}}] {readable_size(done)} of {readable_size(total)}"
            print(f"\r{line}\x1b[K", end="", file=sys.stderr, flush=True)

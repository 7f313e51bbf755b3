"""Shows an ensemble's progress in a terminal or a log."""

import shutil
import statistics
import sys
import time

from allot_core.api.units import SECOND, duration
from allot_protocol.base.backoff import growing_pauses
from allot_protocol.runtime.ensembles import Progress

_BLOCKS = " ▁▂▃▄▅▆▇█"
_PLOT_ROWS, _PLOT_COLUMNS, _SPARK_COLUMNS = 4, 60, 20
_FIRST_PAUSE, _LONGEST_PAUSE = 5, 60


class Display:
    """Keeps one status line up to date on a terminal. Elsewhere it prints a line now and then."""

    def __init__(self) -> None:
        self._is_live, self._pauses = sys.stderr.isatty(), growing_pauses(_FIRST_PAUSE, 1.2, _LONGEST_PAUSE)
        self._due_at = time.monotonic() + next(self._pauses)

    def show(self, progress: Progress) -> None:
        if self._is_live:
            line = f"{status_line(progress)} {_rows(progress, 1, _SPARK_COLUMNS)[0]}"
            print(f"\r{line[: shutil.get_terminal_size().columns - 1]}\x1b[K", end="", file=sys.stderr, flush=True)
        elif time.monotonic() >= self._due_at:
            self._due_at = time.monotonic() + next(self._pauses)
            print(status_line(progress), file=sys.stderr, flush=True)

    def clear(self) -> None:
        if self._is_live:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def status_line(progress: Progress) -> str:
    parts = [f"{progress.total - progress.left:,} of {progress.total:,} tasks done", f"{progress.failed:,} failed"]
    if progress.rate:
        parts.append(progress.pace)
    if progress.left and progress.seconds_left is not None:
        parts.append(f"about {_roughly(progress.seconds_left)} left")
    return ", ".join(parts)


def plot(progress: Progress) -> list[str]:
    """Return the lines of a plot of busy cores, or none for a run that was too short to have one."""
    if len(progress.busy_cores) < 3:
        return []
    rows, top = _rows(progress, _PLOT_ROWS, _PLOT_COLUMNS), f"{progress.cores:,}"
    labels = [top, *[""] * (_PLOT_ROWS - 2), "0"]
    mean = f"{statistics.fmean(progress.busy_cores):,.1f}"
    lines = [f"{label:>{len(top)}} │{row}".rstrip() for label, row in zip(labels, rows, strict=True)]
    return [f"Busy cores over {_roughly(progress.seconds)}, {mean} on average:", *lines]


def _rows(progress: Progress, height: int, width: int) -> list[str]:
    busy, width = progress.busy_cores, min(width, len(progress.busy_cores))
    means = (statistics.fmean(busy[len(busy) * at // width : len(busy) * (at + 1) // width]) for at in range(width))
    eighths = [round(8 * height * mean / max(1, progress.cores)) for mean in means]
    return ["".join(_BLOCKS[min(8, max(0, each - 8 * row))] for each in eighths) for row in reversed(range(height))]


def _roughly(seconds: float) -> str:
    step = 1 if seconds < 600 else 60
    return duration(max(1, round(seconds / step)) * step * SECOND)

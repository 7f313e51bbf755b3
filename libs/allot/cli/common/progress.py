"""A bar for a transfer, on a terminal."""

import contextlib
import sys
from collections.abc import Iterator

from allot.snapshots.taking import Progress


@contextlib.contextmanager
def progress_bar() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield lambda *_: None
        return
    from rich import progress
    from rich.console import Console

    columns = ("{task.description}", progress.BarColumn(), progress.DownloadColumn(binary_units=True))
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Listing files", total=None)
        yield lambda doing, done, total: bar.update(task, description=doing, completed=done, total=total)

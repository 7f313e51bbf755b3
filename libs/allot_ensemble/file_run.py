"""Runs the tasks of a file that have no result yet."""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from allot_ensemble.journal import Journal
from allot_ensemble.prerequisites import Prerequisites
from allot_ensemble.processes.hosts import Host
from allot_ensemble.processes.root_runner import RootRunner
from allot_ensemble.processes.signals import Signals
from allot_ensemble.progress import ProgressTracker
from allot_ensemble.rows import Row, row_of, skipped_row
from allot_ensemble.task_files import TaskFile
from allot_ensemble.tasks import Outcome, Task
from allot_ensemble.tree.settings import Settings
from allot_protocol.runtime.ensembles import Progress

PROGRESS = "progress.json"

_BETWEEN_SHOWINGS, _BETWEEN_SYNCS = 0.25, 1.0
_KEPT_FAILURES = 5


class FileRun:
    """Feeds a file's tasks to the root in the order of their dependencies, and writes their results to the journal."""

    def __init__(self, file: TaskFile, journal: Journal, out: Path, show: Callable[[Progress], None]) -> None:
        self._file, self._journal, self._out, self._show = file, journal, out, show
        self._earlier = {name: verdict for name, verdict in journal.earlier.items() if name in file.lines}
        self._tasks = [task for task in file.tasks if task.id not in self._earlier]
        self._prerequisites = Prerequisites(self._tasks, file.after, self._earlier)
        self._tracker, self._synced_at = self._new_tracker(0), time.monotonic()
        self.first_failures: list[Row] = []

    @property
    def progress(self) -> Progress:
        return self._tracker.progress(time.monotonic())

    def run(self, host: Host, settings: Settings, signals: Signals) -> None:
        if not self._tasks:
            return
        with contextlib.closing(RootRunner(host)) as runner:
            runner.wake_on(signals)
            if not runner.wait_for_nodes(settings, self._out, gives_up=lambda: signals.stopped_by):
                return
            self._file.check_fits(runner.root.allocation, self._tasks)
            self._tracker, self._began_at = self._new_tracker(runner.root.children.cpus), time.monotonic()
            runner.root.add([task for task in self._tasks if not self._prerequisites.holds(task)], self._began_at)
            self._store([row for name, ok in self._earlier.items() if not ok for row in self._skipped_after(name)])
            try:
                self._work(runner, signals)
            finally:
                stopped_at, self._tracker.has_ended = time.time(), True
                last = runner.stop(is_signalled=host.is_in_a_job and bool(signals.stopped_by))
            self._record(runner, [each for each in last if each.result.ended_at < stopped_at])
            self._publish()

    def _work(self, runner: RootRunner, signals: Signals) -> None:
        tracker, show_at = self._tracker, 0.0
        while tracker.succeeded + tracker.failed < tracker.total and not signals.stopped_by:
            self._record(runner, runner.turn(_BETWEEN_SHOWINGS))
            tracker.note_busy(runner.root.busy, now := time.monotonic())
            if now >= show_at:
                show_at = now + _BETWEEN_SHOWINGS
                self._show(self.progress)
            if now >= self._synced_at + _BETWEEN_SYNCS:
                self._publish()

    def _record(self, runner: RootRunner, outcomes: list[Outcome]) -> None:
        rows, released = list[Row](), list[Task]()
        for outcome in outcomes:
            rows.append(row := row_of(outcome, runner.names))
            if row.exit_code:
                rows += self._skipped_after(row.id)
            elif self._file.after:
                released += self._prerequisites.released_by(row.id)
        self._store(rows)
        if released:
            runner.root.add(released, self._began_at)

    def _skipped_after(self, failed: str) -> list[Row]:
        return [skipped_row(task, cause) for task, cause in self._prerequisites.doomed_by(failed)]

    def _store(self, rows: list[Row]) -> None:
        if rows:
            self._journal.add(rows)
            failures = [row for row in rows if row.exit_code != 0]
            self._tracker.succeeded += len(rows) - len(failures)
            self._tracker.failed += len(failures)
            self.first_failures += failures[: _KEPT_FAILURES - len(self.first_failures)]

    def _publish(self) -> None:
        self._journal.sync()
        self._synced_at = time.monotonic()
        with contextlib.suppress(OSError):
            (draft := self._out / f".{PROGRESS}").write_bytes(msgspec.json.encode(self.progress))
            draft.replace(self._out / PROGRESS)

    def _new_tracker(self, cores: int) -> ProgressTracker:
        succeeded, total = sum(self._earlier.values()), len(self._file.tasks)
        return ProgressTracker(
            cores, time.monotonic(), total=total, succeeded=succeeded, failed=len(self._earlier) - succeeded
        )

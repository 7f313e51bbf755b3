"""The thread behind an `Executor`, which hands its tasks to the ensemble and resolves their futures."""

import contextlib
import itertools
import pickle
import threading
import time
from concurrent.futures import BrokenExecutor, Future, InvalidStateError
from typing import Any

from allot.errors import TaskError
from allot.progress_reports import ProgressReports
from allot_core.api.units import count
from allot_ensemble.api.execution import Host, ProgressTracker, RootRunner
from allot_ensemble.api.model import Ending, Outcome, Result, Settings, Task
from allot_ensemble.errors import EnsembleError

_LONGEST_SLEEP = 1.0
_MOST_PENDING_BYTES = 2**27


class RemoteTracebackError(Exception):
    """The cause of an exception that a task raised, so that both tracebacks are printed."""


class Dispatcher:
    """Runs the root of an ensemble in a thread, and keeps a future for each submitted task."""

    def __init__(self, host: Host, settings: Settings, max_pending: int | None) -> None:
        self._runner, self._most_pending, self._is_in_a_job = RootRunner(host), max_pending, host.is_in_a_job
        try:
            self._runner.wait_for_nodes(settings, None, is_wanted=self._is_wanted)
        except BaseException:
            self._runner.close()
            raise
        self.allocation, self._ids = self._runner.root.allocation, itertools.count(1)
        self._tracker, self._reports = (
            ProgressTracker(self._runner.root.children.cpus, time.monotonic()),
            ProgressReports(host),
        )
        self._lock, self._new = threading.Lock(), list[Task]()
        self._room = threading.Condition(self._lock)
        self._futures: dict[str, Future[Any]] = {}
        self._cores, self._submitted_bytes, self._settled_bytes = self._runner.root.children.cpus, 0, 0
        self._is_closed = self._is_abandoned = self._has_ended = False
        self._breakage: Exception | None = None
        self._thread = threading.Thread(target=self._run, name="allot-ensemble", daemon=True)
        self._thread.start()

    def submit(self, task: Task) -> "Future[Any]":
        future: Future[Any] = Future()
        with self._lock:
            # A callback must not wait: it runs in the thread that would make room.
            while self._is_full and threading.current_thread() is not self._thread:
                self._room.wait()
            if self._breakage:
                raise BrokenExecutor(str(self._breakage)) from self._breakage
            if self._is_closed:
                raise RuntimeError("This executor has been shut down. Make a new one.")
            task.id = str(next(self._ids))
            self._futures[task.id] = future
            self._submitted_bytes += len(task.body)
            self._new.append(task)
            if len(self._new) == 1:
                self._runner.wake()
        return future

    def shut_down(self, *, wait: bool = True, cancel: bool = False) -> None:
        with self._lock:
            self._is_closed, pending = True, list(self._futures.values()) if cancel else []
            self._room.notify_all()
            if not self._has_ended:
                self._runner.wake()
        for future in pending:
            future.cancel()
        if wait and threading.current_thread() is not self._thread:
            try:
                self._thread.join()
            except KeyboardInterrupt:
                self.abandon()
                raise

    def abandon(self) -> None:
        self._is_abandoned = True
        self.shut_down(wait=False, cancel=True)

    @property
    def _is_full(self) -> bool:
        if self._most_pending is None or self._is_closed or (queued := len(self._futures) - self._cores) <= 0:
            return False
        return queued >= self._most_pending or self._submitted_bytes - self._settled_bytes > _MOST_PENDING_BYTES

    def _run(self) -> None:
        try:
            while not (self._is_abandoned or (self._is_closed and not self._futures)):
                self._turn()
            self._runner.stop()
        except Exception as error:
            self._breakage = error
        finally:
            with self._lock:
                self._is_closed = self._has_ended = self._tracker.has_ended = True
                self._room.notify_all()
            self._fail_the_rest()
            self._runner.close()
            self._reports.close(self._tracker.progress(time.monotonic()))

    def _turn(self) -> None:
        with self._lock:
            new, self._new = self._new, []
            self._room.notify_all()
        if new:
            self._runner.root.add(new, time.monotonic())
            self._tracker.total += len(new)
        for outcome in self._runner.turn(_LONGEST_SLEEP):
            self._settle(self._futures.pop(outcome.task.id), outcome)
        if self._is_in_a_job and self._runner.root.has_stopped:
            raise EnsembleError("Its job is being stopped.")
        self._tracker.note_busy(self._runner.root.busy, now := time.monotonic())
        if self._reports.is_due(now):
            self._reports.send(self._tracker.progress(now), now)

    def _is_wanted(self, task: Task) -> bool:
        if task.tries or self._futures[task.id].set_running_or_notify_cancel():
            return True
        del self._futures[task.id]
        self._settled_bytes += len(task.body)
        self._tracker.total -= 1
        if not self._futures:
            self._runner.wake()
        return False

    def _settle(self, future: "Future[Any]", outcome: Outcome) -> None:
        task, result, parts = outcome
        try:
            error = None if result.has_succeeded else _error_of(task, result)
            value = (
                None if error else [pickle.loads(each.value) for each in parts] if parts else pickle.loads(result.value)
            )
        except Exception as unreadable:
            error, value = unreadable, None
        self._settled_bytes += len(task.body)
        self._tracker.failed += error is not None
        self._tracker.succeeded += error is None
        future.set_result(value) if error is None else future.set_exception(error)

    def _fail_the_rest(self) -> None:
        while self._futures:
            if (future := self._futures.popitem()[1]).cancelled():
                future.set_running_or_notify_cancel()
                continue
            error = TaskError(f"The ensemble ended before this task did. {self._breakage or 'It was interrupted.'}")
            error.__cause__ = self._breakage
            with contextlib.suppress(InvalidStateError):
                future.set_exception(error)


def _error_of(task: Task, result: Result) -> BaseException:
    if result.ending is Ending.TIMED_OUT:
        return TaskError("The task ran into its timeout. Give it a longer one.")
    if result.ending is Ending.CRASHED:
        cause = f"The task's process died {count(task.crashes + 1, 'time')}, at last with exit code {result.exit_code}."
        return TaskError(f"{cause} Check its use of memory, and any compiled code.")
    if not result.value:
        return TaskError(result.trouble)
    pickled, story = pickle.loads(result.value)
    try:
        error: BaseException = pickle.loads(pickled)
    except Exception:
        error = TaskError(f"The task raised what cannot be copied here: {story.strip().splitlines()[-1]}")
    error.__cause__ = RemoteTracebackError(f"\n{story}")
    return error

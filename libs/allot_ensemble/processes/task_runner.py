"""Runs the tasks on one node, from their start to their result."""

import contextlib
import heapq
import math
import os
import select
import signal
import time
from collections.abc import Callable
from pathlib import Path

from allot_ensemble.processes.interpreter import receive
from allot_ensemble.processes.interpreters import Interpreter, Interpreters
from allot_ensemble.processes.outputs import Output
from allot_ensemble.processes.rendezvous import RunConfig
from allot_ensemble.processes.running_tasks import RunningTaskTable
from allot_ensemble.processes.spawner import Spawner, signal_group
from allot_ensemble.tasks import Call, Command, Ending, Result, open_body
from allot_ensemble.tree.worker import Slot

GRACE = 5
TIMED_OUT = 124


class _Run:
    __slots__ = ("ending", "interpreter", "output", "pid", "slot", "started_at")

    def __init__(self, slot: Slot) -> None:
        self.slot, self.started_at, self.pid, self.ending = slot, time.time(), 0, Ending.EXITED
        self.output: Output | None = None
        self.interpreter: Interpreter | None = None


class TaskRunner:
    """Starts commands and calls, reads their output, enforces their timeouts, and hands each result to `finished`."""

    def __init__(
        self,
        node: int,
        config: RunConfig,
        spawner: Spawner,
        task_table: RunningTaskTable,
        finished: Callable[[Result], bool],
        most_tasks: int,
    ) -> None:
        """`finished` says whether it took the result. Idle interpreters count towards `most_tasks`."""
        self._most_tasks = most_tasks
        self._node, self._out, self._finished = node, Path(config.out or "."), finished
        self._spawner, self._interpreters, self._task_table = spawner, Interpreters(spawner, config.python), task_table
        self.events = select.epoll()
        self._by_number: dict[int, _Run] = {}
        self._by_pid: dict[int, _Run] = {}
        self._by_fd: dict[int, _Run] = {}
        self._watched: set[int] = set()
        self._alarms: list[tuple[float, int]] = []

    @property
    def wake_at(self) -> float:
        while self._alarms and self._alarms[0][1] not in self._by_number:
            heapq.heappop(self._alarms)
        return self._alarms[0][0] if self._alarms else math.inf

    @property
    def are_any(self) -> bool:
        return bool(self._by_number)

    @property
    def has_processes(self) -> bool:
        return bool(self._by_pid or self._interpreters.by_pid)

    def start(self, slot: Slot, now: float) -> None:
        self._task_table.write(slot)
        self._by_number[slot.task.number] = run = _Run(slot)
        body = open_body(slot.task.body)
        try:
            fd = self._call(run, body) if isinstance(body, Call) else self._spawn(run, body)
        except (OSError, ValueError) as error:
            program = repr(body.words[0]) if isinstance(body, Command) else "Python"
            code, cause = 127 if isinstance(error, FileNotFoundError) else 126, getattr(error, "strerror", error)
            return self._end(run, code, trouble=f"{program} could not be started ({cause}).")
        self._task_table.write(slot, run.pid)
        self._by_pid[run.pid] = self._by_fd[fd] = run
        if fd not in self._watched:
            self._watched.add(fd)
            self.events.register(fd, select.EPOLLIN)
        if body.timeout is not None:
            self._set_alarm(now + body.timeout, run)
        while len(self._by_number) + self._interpreters.idle > self._most_tasks:
            self._unwatch((spare := self._interpreters.take_idle()).answers)
            spare.close()
        return None

    def read(self) -> None:
        for fd, _ in self.events.poll(0):
            if (run := self._by_fd.get(fd)) is None:
                self._unwatch(fd)  # An idle interpreter has died.
            elif run.interpreter:
                self._read_answer(run, run.interpreter)
            elif run.output and run.output.copy() is False:
                self._unwatch(fd)

    def reap(self) -> None:
        """Collects the processes that have exited, and kills what each has left behind in its process group."""
        while self.has_processes and (child := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
            signal_group(child.si_pid, signal.SIGKILL)
            code = os.waitstatus_to_exitcode(os.waitpid(child.si_pid, 0)[1])
            if interpreter := self._interpreters.by_pid.get(child.si_pid):
                self._unwatch(interpreter.answers)
            if run := self._by_pid.get(child.si_pid):
                if run.interpreter:
                    run.ending = run.ending or Ending.CRASHED
                self._end(run, code if code >= 0 else 128 - code)
            self._interpreters.forget(child.si_pid)

    def enforce_timeouts(self, now: float) -> None:
        while self.wake_at <= now:
            self.end_early(heapq.heappop(self._alarms)[1], Ending.TIMED_OUT, now)

    def end_early(self, number: int, ending: Ending, now: float) -> None:
        """Ends a task with SIGTERM, and with SIGKILL after the grace."""
        if (run := self._by_number.get(number)) and not (run.ending and ending is Ending.WITHDRAWN):
            signal_group(run.pid, signal.SIGKILL if run.ending else signal.SIGTERM)
            run.ending = run.ending or ending
            self._set_alarm(now + GRACE, run)

    def stop(self, now: float, *, is_signalled: bool) -> None:
        for number in [] if is_signalled else list(self._by_number):
            self.end_early(number, Ending.WITHDRAWN, now)

    def dismiss_idle(self) -> None:
        self._interpreters.dismiss_idle()

    def _spawn(self, run: _Run, command: Command) -> int:
        run.output, task = (output := Output(self._out, run.slot.task)), run.slot.task
        env = {"ALLOT_TASK_ID": task.id, "ALLOT_TASK_TRY": str(task.tries + 1)} | command.env
        try:
            run.pid = self._spawner.start(command.words, run.slot, env, {1: output.theirs, 2: output.theirs})
        finally:
            os.close(output.theirs)
        return output.fd

    def _call(self, run: _Run, call: Call) -> int:
        run.interpreter = self._interpreters.call(run.slot, call)
        run.pid = run.interpreter.pid
        return run.interpreter.answers

    def _read_answer(self, run: _Run, interpreter: Interpreter) -> None:
        answer = b""
        with contextlib.suppress(EOFError):
            answer = receive(interpreter.answers)
        if run.ending or not answer:
            self._unwatch(interpreter.answers)
            return signal_group(run.pid, signal.SIGKILL)
        del self._by_fd[interpreter.answers]
        self._interpreters.rest(interpreter)
        return self._end(run, answer[0], answer[1:])

    def _unwatch(self, fd: int) -> None:
        self._by_fd.pop(fd, None)
        if fd in self._watched:
            self._watched.remove(fd)
            self.events.unregister(fd)

    def _set_alarm(self, at: float, run: _Run) -> None:
        if len(self._alarms) > 2 * len(self._by_number) + 1000:
            self._alarms = sorted(alarm for alarm in self._alarms if alarm[1] in self._by_number)
        heapq.heappush(self._alarms, (at, run.slot.task.number))

    def _end(self, run: _Run, code: int, value: bytes = b"", trouble: str | None = None) -> None:
        number, code = run.slot.task.number, TIMED_OUT if run.ending is Ending.TIMED_OUT else code
        result = Result(number, code, run.started_at, time.time(), self._node, value, run.ending, None, trouble)
        if run.output:
            self._unwatch(run.output.fd)
            run.output.close()
            result.output, result.trouble = run.output.path, trouble or run.output.trouble
        del self._by_number[number]
        self._by_pid.pop(run.pid, None)
        self._task_table.erase(run.slot, has_result=self._finished(result))

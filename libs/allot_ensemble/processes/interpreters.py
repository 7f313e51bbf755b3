"""A node's warm Python processes."""

import os
import pickle
import shutil
import signal
import sys
from collections import defaultdict
from contextlib import ExitStack, suppress
from pathlib import Path

from allot_ensemble.processes.interpreter import ANSWERS, CALLS, send
from allot_ensemble.processes.rendezvous import Python
from allot_ensemble.processes.spawner import Programs, signal_group
from allot_ensemble.tasks import Call
from allot_ensemble.tree.worker import Seat

_Kind = tuple[int, ...]
"""How many cores it has, and which GPUs. Libraries read both once."""


class Interpreter:
    def __init__(self, pid: int, calls: int, answers: int, kind: _Kind, seat: Seat) -> None:
        self.pid, self.calls, self.answers, self.kind, self.seat = pid, calls, answers, kind, seat

    def hang_up(self) -> None:
        if self.calls >= 0:
            os.close(self.calls)
        self.calls = -1

    def close(self) -> None:
        self.hang_up()
        if self.answers >= 0:
            os.close(self.answers)
        self.answers = -1


class Interpreters:
    def __init__(self, programs: Programs, python: Python) -> None:
        self._programs = programs
        executable = shutil.which(python.executable) or sys.executable
        self._words = [executable, "-P", str(Path(__file__).with_name("interpreter.py")), *python.path]
        self._idle: defaultdict[_Kind, list[Interpreter]] = defaultdict(list)
        self.by_pid: dict[int, Interpreter] = {}

    def call(self, seat: Seat, call: Call) -> Interpreter:
        interpreter = self._warm(seat, kind := (len(seat.cores), *seat.gpus)) or self._new(seat, kind)
        env = self._programs.variables(seat) | call.env if seat.meeting else call.env
        with suppress(ConnectionError):  # It has died, which its worker is about to hear.
            send(interpreter.calls, pickle.dumps((call.function, call.arguments, env)))
        return interpreter

    def rest(self, interpreter: Interpreter) -> None:
        self._idle[interpreter.kind].append(interpreter)

    @property
    def idle(self) -> int:
        return sum(map(len, self._idle.values()))

    def take_idle(self) -> Interpreter:
        """The one that has rested longest, of the kind that has most to spare."""
        return max(self._idle.values(), key=len).pop(0)

    def forget(self, pid: int) -> None:
        if interpreter := self.by_pid.pop(pid, None):
            interpreter.close()
            with suppress(ValueError):
                self._idle[interpreter.kind].remove(interpreter)

    def dismiss_idle(self) -> None:
        """They end as programs do, with their exit handlers."""
        for kind in self._idle.values():
            while kind:
                kind.pop().hang_up()

    def _warm(self, seat: Seat, kind: _Kind) -> Interpreter | None:
        if not (idle := self._idle[kind]):
            return None
        interpreter = idle[-1]
        if interpreter.seat.cores != seat.cores:
            interpreter = next((each for each in idle if each.seat.cores == seat.cores), interpreter)
            idle.remove(interpreter)
            self._move(interpreter, seat)
        else:
            idle.pop()
        return interpreter

    def _move(self, interpreter: Interpreter, seat: Seat) -> None:
        if (cores := self._programs.cores_of(seat)) != self._programs.cores_of(interpreter.seat):
            with suppress(OSError):
                for thread in Path(f"/proc/{interpreter.pid}/task").iterdir():
                    os.sched_setaffinity(int(thread.name), cores)
        interpreter.seat = seat

    def _new(self, seat: Seat, kind: _Kind) -> Interpreter:
        for other, idle in self._idle.items():
            while idle and not set(other[1:]).isdisjoint(seat.gpus):
                signal_group(idle.pop().pid, signal.SIGKILL)  # It may hold memory on those GPUs.
        (their_calls, calls), (answers, their_answers) = os.pipe(), os.pipe()
        with ExitStack() as theirs, ExitStack() as ours:
            for stack, fd in ((theirs, their_calls), (theirs, their_answers), (ours, calls), (ours, answers)):
                stack.callback(os.close, fd)
            pid = self._programs.start(self._words, seat, {}, {CALLS: their_calls, ANSWERS: their_answers})
            ours.pop_all()
        self.by_pid[pid] = Interpreter(pid, calls, answers, kind, seat)
        return self.by_pid[pid]

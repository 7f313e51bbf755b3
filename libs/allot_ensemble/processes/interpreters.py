"""Keeps a node's pool of warm Python processes, which run the tasks that are functions."""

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
from allot_ensemble.processes.spawner import Spawner, signal_group
from allot_ensemble.tasks import Call
from allot_ensemble.tree.worker import Slot

_Kind = tuple[int, ...]
"""How many cores an interpreter has, and which GPUs.

Libraries read both once, so it serves only tasks of the same kind.
"""


class Interpreter:
    """This is the worker's handle on one warm Python process, with a pipe each way."""

    def __init__(self, pid: int, calls: int, answers: int, kind: _Kind, slot: Slot) -> None:
        self.pid, self.calls, self.answers, self.kind, self.slot = pid, calls, answers, kind, slot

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
    """Gives each call to an idle interpreter of the right kind, and starts a new one where there is none."""

    def __init__(self, spawner: Spawner, python: Python) -> None:
        self._spawner = spawner
        executable = shutil.which(python.executable) or sys.executable
        self._words = [executable, "-P", str(Path(__file__).with_name("interpreter.py")), *python.path]
        self._idle: defaultdict[_Kind, list[Interpreter]] = defaultdict(list)
        self.by_pid: dict[int, Interpreter] = {}

    def call(self, slot: Slot, call: Call) -> Interpreter:
        interpreter = self._warm(slot, kind := (len(slot.cores), *slot.gpus)) or self._new(slot, kind)
        env = self._spawner.variables(slot) | call.env if slot.meeting else call.env
        with suppress(ConnectionError):  # It has died, which its worker is about to hear.
            send(interpreter.calls, pickle.dumps((call.function, call.arguments, env)))
        return interpreter

    def rest(self, interpreter: Interpreter) -> None:
        self._idle[interpreter.kind].append(interpreter)

    @property
    def idle(self) -> int:
        return sum(map(len, self._idle.values()))

    def take_idle(self) -> Interpreter:
        """Takes out the interpreter that has been idle longest, of the kind that has most to spare."""
        return max(self._idle.values(), key=len).pop(0)

    def forget(self, pid: int) -> None:
        if interpreter := self.by_pid.pop(pid, None):
            interpreter.close()
            with suppress(ValueError):
                self._idle[interpreter.kind].remove(interpreter)

    def dismiss_idle(self) -> None:
        """Ends the idle interpreters by closing their input, so that their exit handlers run."""
        for kind in self._idle.values():
            while kind:
                kind.pop().hang_up()

    def _warm(self, slot: Slot, kind: _Kind) -> Interpreter | None:
        if not (idle := self._idle[kind]):
            return None
        interpreter = idle[-1]
        if interpreter.slot.cores != slot.cores:
            interpreter = next((each for each in idle if each.slot.cores == slot.cores), interpreter)
            idle.remove(interpreter)
            self._move(interpreter, slot)
        else:
            idle.pop()
        return interpreter

    def _move(self, interpreter: Interpreter, slot: Slot) -> None:
        if (cores := self._spawner.cores_of(slot)) != self._spawner.cores_of(interpreter.slot):
            with suppress(OSError):
                for thread in Path(f"/proc/{interpreter.pid}/task").iterdir():
                    os.sched_setaffinity(int(thread.name), cores)
        interpreter.slot = slot

    def _new(self, slot: Slot, kind: _Kind) -> Interpreter:
        for other, idle in self._idle.items():
            while idle and not set(other[1:]).isdisjoint(slot.gpus):
                signal_group(idle.pop().pid, signal.SIGKILL)  # It may hold memory on those GPUs.
        (their_calls, calls), (answers, their_answers) = os.pipe(), os.pipe()
        with ExitStack() as theirs, ExitStack() as ours:
            for stack, fd in ((theirs, their_calls), (theirs, their_answers), (ours, calls), (ours, answers)):
                stack.callback(os.close, fd)
            pid = self._spawner.start(self._words, slot, {}, {CALLS: their_calls, ANSWERS: their_answers})
            ours.pop_all()
        self.by_pid[pid] = Interpreter(pid, calls, answers, kind, slot)
        return self.by_pid[pid]

"""A node's warm Python processes."""

import os
import pickle
import shutil
import signal
import socket
import sys
from collections import defaultdict
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from allot_ensemble.processes.programs import Programs, signal_group
from allot_ensemble.processes.roll_call import Python
from allot_ensemble.tasks import Call
from allot_ensemble.tree.worker import Seat

_CHANNEL = 3

_Kind = tuple[int, ...]
"""How many cores it has, and which GPUs. Libraries read both once."""


class Interpreter:
    def __init__(self, pid: int, channel: Connection, kind: _Kind, seat: Seat) -> None:
        self.pid, self.channel, self.kind, self.seat = pid, channel, kind, seat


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
            interpreter.channel.send_bytes(pickle.dumps((call.function, call.arguments, env)))
        return interpreter

    def rest(self, interpreter: Interpreter) -> None:
        self._idle[interpreter.kind].append(interpreter)

    def forget(self, pid: int) -> None:
        if interpreter := self.by_pid.pop(pid, None):
            interpreter.channel.close()
            with suppress(ValueError):
                self._idle[interpreter.kind].remove(interpreter)

    def dismiss_idle(self) -> None:
        """They end as programs do, with their exit handlers."""
        for kind in self._idle.values():
            while kind:
                kind.pop().channel.close()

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
        ours, theirs = socket.socketpair()
        with ours, theirs:
            pid = self._programs.start(self._words, seat, {}, {_CHANNEL: theirs.fileno()})
            self.by_pid[pid] = Interpreter(pid, Connection(ours.detach()), kind, seat)
        return self.by_pid[pid]

"""Signals a Slurm job's script and steps: when its owner says so, before its time limit, and when it is stopped."""

import contextlib
import json
import os
import select
import signal
import sys
import threading
import time
from typing import IO, Any

from allot_agent.errands.slurm.script import BatchScript
from allot_agent.errands.slurm.timetable import Due, Timetable
from allot_agent.steps.handle import StepServerHandle
from allot_agent.supervisor import files
from allot_agent.supervisor.linux import processes
from allot_agent.supervisor.stopping import GracefulStop

_REASONS = {
    **dict.fromkeys(("time_limit", "timed_out"), "TIME LIMIT"),
    **dict.fromkeys(("preempted", "drained"), "PREEMPTION"),
    "requeued": "JOB REQUEUE",
    "replica_lost": "NODE FAILURE",
}
"""Slurm's words for the scheduler's causes. It has none for a cancellation."""
_LONGEST_WAIT_MS = 3_600_000
_TIME_TO_EXIT_MS = 500
_LOOK_AGAIN_SECONDS = 0.02


class Signaller:
    """Follows the supervisor's directions in a thread. `script` is None on a replica that only serves steps."""

    def __init__(self, launch: dict[str, Any], steps: StepServerHandle, script: BatchScript | None) -> None:
        self._launch, self._steps, self._script = launch, steps, script
        self._warning: dict[str, Any] = launch["runner"]["warning"] or {}
        self._timetable, self._lock = Timetable(files.uptime(), self._warning.get("lead_ms")), threading.Lock()
        self._cause: str | None = None
        self._kill_at: int | None = None
        self._stopping: threading.Thread | None = None

    def follow(self, directions: IO[bytes]) -> None:
        threading.Thread(target=self._follow, args=[directions], daemon=True).start()

    def finish(self) -> None:
        """Call this when the script has ended. If the job is being stopped, it waits for what the script has left.

        A program in the background may still save, and what that prints belongs in the log.
        """
        with self._lock:
            if self._kill_at is None:
                return
            self._timetable.stop(None, self._kill_at, files.uptime())
            self._send_what_is_due()
        if self._stopping:
            self._stopping.join()

    def _follow(self, directions: IO[bytes]) -> None:
        unread = b""
        while True:
            due_at = self._timetable.next_time
            wait = _LONGEST_WAIT_MS if due_at is None else min(_LONGEST_WAIT_MS, max(0, due_at - files.uptime()))
            lines: list[bytes] = []
            if select.select([directions], [], [], wait / 1000)[0]:
                if not (data := os.read(directions.fileno(), 2**16)):
                    return  # The supervisor has died, and the agent clears the job away.
                *lines, unread = (unread + data).split(b"\n")
            with self._lock:
                for line in lines:
                    with contextlib.suppress(ValueError):  # A full pipe has cut it short.
                        self._take_in(json.loads(line))
                self._send_what_is_due()

    def _take_in(self, directions: dict[str, Any]) -> None:
        for each in directions["signals"]:
            self._send(each["signal"], each["to"], each["step"])
        self._timetable.set_limit(directions.get("time_limit_ms"), files.uptime())
        self._cause, self._kill_at = directions.get("stop_cause"), directions["kill_at"]
        if self._kill_at is not None:
            self._timetable.stop(self._cause, self._kill_at, files.uptime())

    def _send_what_is_due(self) -> None:
        for due in self._timetable.take_due(files.uptime()):
            if due is Due.WARNING:
                self._send(self._warning["signal"], self._warning["to"])
            else:
                self._stop()

    def _send(self, number: int, to: str, step: int | None = None) -> None:
        if to != "main":
            self._steps.signal(number, step)
        if to != "steps" and self._script and self._script.is_running:
            below = self._outside_steps(self._script.pid) if to == "all" else set()
            processes.send_parents_first({self._script.pid, *below}, number)

    def _stop(self) -> None:
        reason = _REASONS.get(self._cause or "", "")
        if self._script:
            when = time.strftime("%Y-%m-%dT%H:%M:%S") + (f" DUE TO {reason}" if reason else "")
            self._script.say(f"*** JOB {self._launch['replica'][0]} ON {self._script.node} CANCELLED AT {when} ***")
        self._steps.stop(self._launch["stop_signal"], reason)
        self._stopping = threading.Thread(target=self._stop_the_script, daemon=True)
        self._stopping.start()

    def _stop_the_script(self) -> None:
        """Stops what runs outside steps as a native job is stopped, and waits for it until the grace is nearly over."""
        signals, pids = (self._launch["stop_signal"], signal.SIGCONT), self._of_the_script()
        stop = GracefulStop(self._launch, pids, lambda: processes.send_parents_first(self._of_the_script(), *signals))
        began_at = files.uptime()
        while not (is_done := stop.advance()) or any(map(processes.is_running, pids)):
            # A program that carries on must leave the script time for its trap on EXIT.
            if files.uptime() >= (began_at + (self._kill_at or 0)) // 2:
                stop.run_exit_traps()
            if files.uptime() >= (self._kill_at or 0) - _TIME_TO_EXIT_MS:
                # As under Slurm, the script ends of the stop signal even if its program does not.
                if not is_done and self._script and self._script.is_running and not stop.is_program(self._script.pid):
                    processes.send_parents_first([self._script.pid], *signals)
                return
            for pipe in select.select(stop.outputs, [], [], _LOOK_AGAIN_SECONDS)[0]:
                with contextlib.suppress(BlockingIOError):  # A wrapper that was paused reads its own pipe again.
                    if data := os.read(pipe, 2**16):
                        os.write(sys.stdout.fileno(), data)
                    else:
                        stop.outputs.remove(pipe)

    def _of_the_script(self) -> set[int]:
        # The supervisor has adopted the processes whose parents have exited.
        return set(filter(_is_ours, self._outside_steps(os.getppid()) - {os.getpid()}))

    def _outside_steps(self, ancestor: int) -> set[int]:
        table, server = processes.table(), {self._steps.pid} if self._steps.pid else set()
        return processes.descendants({ancestor}, table) - server - processes.descendants(server, table)


def _is_ours(pid: int) -> bool:
    """Tells whether the job's owner may signal a process."""
    with contextlib.suppress(OSError):
        os.kill(pid, 0)
        return True
    return False

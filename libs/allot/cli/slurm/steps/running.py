"""Follows one step from its request to its end: passes its streams and signals on, and reports its tasks."""

import contextlib
import errno
import math
import os
import select
import signal
import subprocess
import threading
import time
from collections.abc import Iterable, Mapping

from allot.cli import terminals
from allot.cli.slurm.common.command_line import Given
from allot.cli.slurm.common.session import SlurmError
from allot.cli.slurm.steps.connection import Connection
from allot.cli.slurm.steps.holding import gave_up, patience
from allot.cli.slurm.steps.request import program_of
from allot.cli.slurm.steps.streams import Streams
from allot_protocol.base.node_ranges import runs_of
from allot_protocol.wire import steps as wire

_INPUT_ON_THE_WAY = 8
_OUTPUT_BETWEEN_ACKNOWLEDGEMENTS = 2**15
_BUSY = "Requested nodes are busy"
_PASSED_ON = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)
_ENDING = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


class StepClient:
    """Runs one step over a connection. `environ` has the variables of the job."""

    def __init__(self, connection: Connection, given: Given, streams: Streams, environ: Mapping[str, str]) -> None:
        self._connection, self._given, self._streams, self._environ = connection, given, streams, environ
        self._job_id, self._id = environ["SLURM_JOB_ID"], ""
        self._nodes: dict[int, str] = {}
        self._running: dict[int, set[int]] = {}
        """The ranks that have not ended, on each node."""
        self._statuses: dict[int, int] = {}
        self._unacknowledged: dict[int, int] = {}
        self._input_taken: dict[int, float] = {}
        self._input_moved = threading.Condition()
        self._interrupted_at, self._kill_at = -math.inf, math.inf
        self._is_aborted = self._has_failed = self._is_raw = self._is_unread = self._has_lost_output = False
        self.was_cancelled = False
        self.revoked: wire.Revoked | None = None

    def run(self, request: wire.StartStep) -> int:
        """Return srun's exit code."""
        self._run_here("prolog")
        self._connection.send(request)
        # From here on a signal is for the tasks, which may be running before the answer is read.
        self._catch_signals()
        started = self._wait_for_the_start()
        self._nodes = {share.node: share.name for share in started.shares}
        self._running = {share.node: set(share.ranks) for share in started.shares}
        self._unacknowledged, self._input_taken = dict.fromkeys(self._nodes, 0), dict.fromkeys(self._nodes, 0)
        self._id = f"StepId={self._job_id}.{started.step}"
        self._streams.open(self._environ, started.step)
        with contextlib.ExitStack() as stack:
            if self._streams.is_a_terminal:
                stack.enter_context(terminals.raw_mode(lambda: self._connection.send(wire.Resize(terminals.size()))))
                self._is_raw = True
            if self._streams.sends_input:
                signal.signal(signal.SIGTTIN, signal.SIG_IGN)
                threading.Thread(target=self._send_input, daemon=True).start()
            exit_code = self._follow() or int(self._has_lost_output)
        self._run_here("epilog")
        return 128 + signal.SIGINT if self._is_aborted and exit_code else exit_code

    def _wait_for_the_start(self) -> wire.Started:
        timeout, has_waited = None, False
        while not isinstance(answer := self._connection.receive(timeout), wire.Started):
            failure = f"Unable to create step for job {self._job_id}"
            if isinstance(answer, wire.Refused):
                raise SlurmError(f"{failure}: {answer.reason}")
            if isinstance(answer, wire.Revoked):
                self.revoked = answer
            elif "immediate" in self._given and (answer is None or not (timeout := patience(self._given))):
                raise gave_up(f"{failure}: {_BUSY}")
            else:
                has_waited = True
                self._say(f"Job {self._job_id} step creation temporarily disabled, retrying ({_BUSY})")
        if has_waited:
            self._say(f"Step created for job {self._job_id}")
        return answer

    def _follow(self) -> int:
        while True:
            left = self._kill_at - time.monotonic()
            match self._connection.receive(None if left == math.inf else left) if left > 0 else None:
                case None:
                    self._kill_at = math.inf
                    self._say(f"First task exited {self._given['wait']}s ago")
                    self._show_tasks()
                    self._connection.send(wire.Cancel(signal.SIGKILL, notice=f"Terminating {self._id}"))
                case wire.Output() as output:
                    self._write(output)
                case wire.InputTaken(node):
                    self._note_input(node, 1)
                case wire.TasksEnded(node, ranks, status):
                    self._note_endings(node, ranks, status)
                case wire.Notice(text):
                    self._say(text)
                case wire.Revoked() as revoked:
                    self.revoked = revoked
                case wire.StepEnded(exit_code):
                    return exit_code

    def _write(self, output: wire.Output) -> None:
        try:
            self._streams.write(output.rank, output.descriptor, output.data)
        except OSError as error:
            if not self._is_unread:
                self._is_unread = True
                if error.errno != errno.EPIPE:
                    self._has_lost_output = True
                    self._say(f"error: Cannot write output: {error.strerror}")
                self._connection.send(wire.Cancel(signal.SIGKILL))
        self._unacknowledged[output.node] += len(output.data) + wire.MESSAGE_COST
        if (cost := self._unacknowledged[output.node]) >= _OUTPUT_BETWEEN_ACKNOWLEDGEMENTS:
            self._unacknowledged[output.node] = 0
            self._connection.send(wire.OutputTaken(output.node, cost))

    def _note_endings(self, node: int, ranks: list[int], status: int) -> None:
        if self._given["wait"] and not self._statuses:
            self._kill_at = time.monotonic() + self._given["wait"]
        self._statuses |= dict.fromkeys(ranks, status)
        self._running[node] -= set(ranks)
        if not self._running[node]:
            self._note_input(node, math.inf)
        if status and not self._is_aborted and not self._is_unread:
            how = f"Exited with exit code {status}" if status > 0 else signal.strsignal(-status)
            self._say(f"error: {self._nodes[node]}: {_tasks(ranks)}: {how}")
        if not any(self._running.values()):
            self._kill_at = math.inf
        elif status and self._given["kill-on-bad-exit"] and not self._has_failed:
            self._has_failed = True
            self._connection.send(wire.Cancel(signal.SIGTERM, notice=f"Terminating {self._id}"))

    def _note_input(self, node: int, pieces: float) -> None:
        with self._input_moved:
            self._input_taken[node] += pieces
            self._input_moved.notify()

    def _send_input(self) -> None:
        sent, data = 0, b"."
        while data:
            with self._input_moved:
                while sent - min(self._input_taken.values()) >= _INPUT_ON_THE_WAY:
                    self._input_moved.wait()
            self._connection.send(wire.Input(data := _read(self._streams.descriptors[0])))
            sent += 1

    def _catch_signals(self) -> None:
        ignored = self._given["ignore-signals"] or ()
        for number in (*_PASSED_ON, *_ENDING, signal.SIGINT):
            if number in ignored:
                signal.signal(number, signal.SIG_IGN)
            elif number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # That is nohup.
                signal.signal(number, lambda caught, _: self._handle_signal(caught))

    def _handle_signal(self, number: int) -> None:
        now = time.monotonic()
        if number in _PASSED_ON or (number == signal.SIGINT and self._given["disable-status"] and self._id):
            self._connection.send(wire.Signal(number))
        elif not self._id:
            self._say(f"Cancelled pending job step with signal {number}")
            raise SlurmError(f"Unable to create step for job {self._job_id}: Job/step already completing or completed")
        elif number != signal.SIGINT:
            self.was_cancelled = True
            self._connection.send(wire.Cancel(signal.SIGKILL, notice="forcing job termination"))
        elif self._is_aborted:
            raise KeyboardInterrupt
        elif self._given["quit-on-interrupt"] or now - self._interrupted_at < 1:
            self._is_aborted = self.was_cancelled = True
            self._say(f"sending Ctrl-C to {self._id}")
            self._connection.send(wire.Signal(signal.SIGINT))
            self._connection.send(wire.Cancel(signal.SIGKILL, notice="forcing job termination"))
        else:
            self._interrupted_at = now
            self._say("interrupt (one more within 1 sec to abort)")
            self._show_tasks()

    def _show_tasks(self) -> None:
        states = {
            "running": [rank for ranks in self._running.values() for rank in ranks],
            "exited abnormally": [rank for rank, status in self._statuses.items() if status],
            "exited": [rank for rank, status in self._statuses.items() if not status],
        }
        for state, ranks in states.items():
            if ranks:
                self._say(f"{self._id} {_tasks(ranks)}: {state}")

    def _say(self, text: str) -> None:
        """Print a line without Python's buffers, which a signal's handler may have interrupted."""
        if text.startswith("error") or not self._given["quiet"]:
            with contextlib.suppress(OSError):
                terminals.writer(2)(os.fsencode(f"srun: {text}") + (b"\r\n" if self._is_raw else b"\n"))

    def _run_here(self, option: str) -> None:
        if program := program_of(self._given, option):
            try:
                subprocess.run([program, *self._given.arguments], env=self._environ, check=False)
            except OSError as error:
                raise self._given.error(option, f"it cannot be run ({error.strerror})") from None


def _tasks(ranks: Iterable[int]) -> str:
    listed = [str(rank) for rank in sorted(ranks)]
    return f"task{'s' * (len(listed) > 1)} {runs_of(listed)}"


def _read(descriptor: int) -> bytes:
    """Read a piece of input. A terminal refuses a process in the background, which may yet come to the front."""
    while True:
        try:
            return os.read(descriptor, wire.PIECE)
        except BlockingIOError:
            select.select([descriptor], [], [])
        except OSError as error:
            if error.errno != errno.EIO or not os.isatty(descriptor):
                return b""
            time.sleep(0.5)

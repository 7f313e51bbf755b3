"""Runs a step's tasks on this node, until they and all that they started are gone and their output is sent."""

import contextlib
import math
import os
import select
import signal
import socket
import threading
import time
from pathlib import Path

from allot_agent.steps.daemon import variables
from allot_agent.steps.daemon.epilogs import Epilogs
from allot_agent.steps.daemon.mpi import Mpi
from allot_agent.steps.daemon.streams import OutputStream, TaskStreams, printable
from allot_agent.steps.daemon.tasks import signal_tasks, start_task
from allot_agent.steps.settings import Settings
from allot_agent.supervisor.linux import processes
from allot_protocol.slurm.file_patterns import Names
from allot_protocol.wire import steps as wire
from allot_protocol.wire.step_frames import Frames, framed

_GATHERING_SECONDS = 0.2
"""Tasks that end within this time of each other are reported together, and after their last output."""
_LINGERING_SECONDS = 3
"""How long what the tasks have left behind, such as `tee`, may go on writing their output."""
_OUTPUT_ON_THE_WAY, _LEAST_FOR_A_NODE, _MOST_FOR_A_NODE = 2**25, 2**16, 2**20


def run_daemon(settings: Settings, server: socket.socket) -> None:
    processes.take_name("allot-stepd")
    frames, messages = Frames(), list[wire.Message]()
    while not messages and (data := server.recv(wire.PIECE)):
        messages = frames.feed(data)
    if messages and isinstance(messages[0], wire.Launch):
        Daemon(settings, server, frames, messages[0]).run(messages[1:])


class Daemon:
    """Is the parent of a step's tasks on one node, and adopts their orphans."""

    def __init__(self, settings: Settings, server: socket.socket, frames: Frames, launch: wire.Launch) -> None:
        self._settings, self._server, self._frames, self._launch = settings, server, frames, launch
        (self._share,) = (each for each in launch.shares if each.node == settings.replica)
        self._credit = min(max(_OUTPUT_ON_THE_WAY // len(launch.shares), _LEAST_FOR_A_NODE), _MOST_FOR_A_NODE)
        """How much more output may be sent before srun has written some."""
        self._sending, self._has_server = threading.Lock(), True
        self._streams = TaskStreams(launch, settings.replica, self._send)
        self._mpi = Mpi(launch, self._share, self._send)
        self._epilogs = Epilogs(launch.request.task_epilog, self._print_error)
        self._ranks: dict[int, int] = {}
        """The rank of each task's process, also after it has ended."""
        self._running: dict[int, dict[str, str]] = {}
        """The variables of each task that runs, by its pid."""
        self._unreported: dict[int, list[int]] = {}
        self._report_at = self._kill_at = math.inf
        self._is_cancelled = False
        self._wake, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        processes.adopt_orphans()

    def run(self, early: list[wire.Message]) -> None:
        try:
            self._start_tasks()
            for message in early:
                self._handle(message)
            while self._advance():
                self._wait()
        except BaseException:
            signal_tasks(self._ranks, signal.SIGKILL)
            raise
        finally:
            self._mpi.close()

    def _start_tasks(self) -> None:
        launch, share, request = self._launch, self._share, self._launch.request
        os.umask(request.umask)
        notice, cores = self._enter_folder(), self._cores()
        common = variables.of_the_step(self._settings, launch, share)
        common |= {"PWD": str(Path.cwd())} if "PWD" in common and not _is_here(common["PWD"]) else {}
        try:
            self._mpi.start()
            for place, rank in enumerate(share.ranks):
                env = common | variables.of_a_task(self._settings, launch, share, place) | self._mpi.variables_of(rank)
                names = Names.of(env, step=launch.step, node_index=launch.shares.index(share), task=rank)
                streams = self._streams.open(rank, names)
                pid = start_task(request, rank, env, streams, cores, "" if place else notice)
                self._ranks[pid], self._running[pid] = rank, env
                for descriptor in streams:
                    os.close(descriptor)
        except OSError as error:
            failed = share.ranks[len(self._ranks) :]
            cause = f"{os.fsdecode(error.filename)}: {error.strerror}" if error.filename else error.strerror or error
            self._send(wire.Abort(1, f"task {failed[0]} launch failed on {share.name}: {printable(cause)}"))
            self._unreported[1] = failed

    def _enter_folder(self) -> str:
        """Enters srun's folder, or else returns what Slurm says when it goes to /tmp instead."""
        try:
            os.chdir(folder := os.fsdecode(self._launch.request.folder))
        except OSError as error:
            os.chdir("/tmp")
            return f"slurmstepd: error: couldn't chdir to `{folder}': {error.strerror}: going to /tmp instead\n"
        return ""

    def _cores(self) -> list[int]:
        """Returns the cores to pin the tasks to. A job has a quota of CPU time and no cores, unless it has them all."""
        cores = sorted(os.sched_getaffinity(0))
        is_pinned = self._launch.request.pins_cpus and len(cores) == self._settings.cpus
        return [cores[place] for place in self._share.cpus] if is_pinned else []

    @property
    def _outputs(self) -> list[OutputStream]:
        return [each for streams in self._streams.outputs.values() for each in streams if each.is_open]

    def _advance(self) -> bool:
        """Reaps and reports the tasks that have ended, and returns whether anything is left to wait for."""
        has_children, now = self._reap(), time.monotonic()
        self._epilogs.kill_the_late(now)
        if not has_children:
            for each in self._outputs:
                while each.is_open and self._credit > 0:
                    each.read(is_last=True)
        is_over = not (self._running or self._outputs)
        if is_over or now >= self._report_at:
            for status, ranks in self._unreported.items():
                self._send(wire.TasksEnded(self._share.node, sorted(ranks), status))
                self._mpi.handle_exits(ranks, status)
            self._unreported, self._report_at = {}, math.inf
        # After a cancellation, a program whose wrapper has died may still be saving its work.
        if has_children and not (self._running or self._epilogs.running or self._is_cancelled):
            self._kill_at = min(self._kill_at, now if is_over else now + _LINGERING_SECONDS)
        if has_children and now >= self._kill_at:
            signal_tasks(self._ranks, signal.SIGKILL, spared=self._epilogs.running)
            self._kill_at = now + _GATHERING_SECONDS
        return has_children or not is_over

    def _reap(self) -> bool:
        """Notes the tasks that have exited, and returns whether any process is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                self._epilogs.running.pop(ended[0], None)
                if (env := self._running.pop(ended[0], None)) is not None:
                    status = os.waitstatus_to_exitcode(ended[1])
                    self._unreported.setdefault(status, []).append(self._ranks[ended[0]])
                    self._report_at = min(self._report_at, time.monotonic() + _GATHERING_SECONDS)
                    self._epilogs.start(env, time.monotonic())
        except ChildProcessError:
            self._kill_at = math.inf
            return False
        return True

    def _wait(self) -> None:
        outputs = {each.descriptor: each for each in self._outputs if self._credit > 0}
        poll, server = select.poll(), self._server.fileno()
        for descriptor in (self._wake, *outputs, *self._mpi.descriptors, *[server] * self._has_server):
            poll.register(descriptor, select.POLLIN)
        for descriptor in self._streams.inputs.waiting:
            poll.register(descriptor, select.POLLOUT)
        left = min(self._report_at, self._kill_at, self._epilogs.next_deadline) - time.monotonic()
        ready = dict(poll.poll(None if left == math.inf else max(0, left * 1000)))
        if self._wake in ready:
            os.read(self._wake, 4096)
        self._mpi.serve(ready)
        self._streams.inputs.write()
        for descriptor in ready.keys() & outputs.keys():
            outputs[descriptor].read()
        if server in ready:
            self._read_server()

    def _read_server(self) -> None:
        data = b""
        with contextlib.suppress(OSError):
            data = self._server.recv(4 * wire.PIECE)
        if not data:
            self._has_server, self._credit, self._kill_at = False, 2**62, 0
        for message in self._frames.feed(data):
            self._handle(message)

    def _handle(self, message: wire.Message) -> None:
        match message:
            case wire.OutputTaken(_, cost):
                self._credit += cost
            case wire.Input(data):
                self._streams.inputs.put(data)
            case wire.Resize(size):
                self._streams.resize(size)
            case wire.Fence():
                self._mpi.handle_fence(message)
            case wire.Signal(signal.SIGKILL):
                self._kill_at = 0
            case wire.Signal(number):
                signal_tasks(self._ranks, number)
            case wire.Cancel():
                self._cancel(message)

    def _cancel(self, cancel: wire.Cancel) -> None:
        was_cancelled, self._is_cancelled = self._is_cancelled, True
        if self._share is self._launch.shares[0] and self._running and not was_cancelled:
            step, why = f"{self._settings.job_id}.{self._launch.step}", cancel.why and f" DUE TO {cancel.why}"
            now = time.strftime("%Y-%m-%dT%H:%M:%S")
            self._print_error(f"*** STEP {step} ON {self._share.name} CANCELLED AT {now}{why} ***")
        if cancel.number == signal.SIGKILL:
            self._kill_at = 0
        elif not was_cancelled:
            signal_tasks(self._ranks, cancel.number, everywhere=True)

    def _print_error(self, text: str) -> None:
        if self._streams.write_error:
            self._streams.write_error(f"slurmstepd: error: {text}\n".encode())

    def _send(self, message: wire.Message) -> None:
        """Sends a message to the lead. The PMIx library's thread calls it too."""
        if isinstance(message, wire.Output):
            self._credit -= len(message.data) + wire.MESSAGE_COST
        with self._sending, contextlib.suppress(OSError):
            self._server.sendall(framed(message))


def _is_here(folder: str) -> bool:
    try:
        return Path(folder).samefile(".")
    except OSError:
        return False

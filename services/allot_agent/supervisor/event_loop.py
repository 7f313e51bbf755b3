"""Starts a replica, keeps its log, stops it on request, and says when every process of it is gone."""

import os
import select
import signal
import sys

from allot_agent.supervisor import errands, files, layout
from allot_agent.supervisor.child import NODE_FAULT, REPLACED, LaunchError, find_account
from allot_agent.supervisor.directions import Directions
from allot_agent.supervisor.fence import Fence
from allot_agent.supervisor.linux import accounts, container, processes
from allot_agent.supervisor.linux.cgroup import Cgroup
from allot_agent.supervisor.memory import PeakMemory
from allot_agent.supervisor.preforked import HANDLED, PreforkedChild
from allot_agent.supervisor.spool import LogSpool
from allot_agent.supervisor.stopping import GracefulStop

TYPE_CHECKING = False
if TYPE_CHECKING:
    from allot_agent.supervisor.files import Record

_CONTROL, _BELL = 0, 1
_SIGN_OF_LIFE_MS = 10_000
_KILL_AGAIN_MS = 100
_STOPPING_MS = 20
_BETWEEN_NOTIFICATIONS_MS = 50
_LONGEST_LAUNCH_MS = 10_000
"""A replica that is still being prepared then counts as running, so that a large copy does not time its launch out."""
_HEAD_START_SECONDS = 0.02
"""The supervisor waits this long at most for the program to start, so as not to take the CPU from it."""
_MOST_TUNNELS = 100
_OUT_OF_GPU_MEMORY = (b"CUDA out of memory", b"CUDA error: out of memory", b"CUDA_ERROR_OUT_OF_MEMORY")


class Supervisor:
    """Runs one replica from its launch to the upload of its files, and publishes its status for the agent."""

    def __init__(self, folder: str, launch: "Record", variables_file: int) -> None:
        self._variables_file = variables_file
        self._folder, self._launch, self._status_path = folder, launch, f"{folder}/{files.STATUS}"
        self._status: Record = {"started": None, "ended": None}
        self._spool = LogSpool(f"{folder}/{files.LOG}", launch["log_limit"], variables_file)
        self._is_by_an_engine = container.is_by_an_engine(launch)
        self._cgroup = None if self._is_by_an_engine else Cgroup(launch["cgroup"])
        self._memory, self._directions = PeakMemory(launch), Directions(folder, launch)
        self._launch_error = b""
        self._exit_code: int | None = None
        self._fatal_signal: int | None = None
        self._signalled = False
        self._kill_at: int | None = None
        self._alive_at = files.uptime()
        self._notified_size, self._may_notify_at = 0, 0
        self._deadline: int | None = launch["fenced_until"]
        """With `on_disconnect: stop`, by when the job must be gone unless the agent moves this on."""
        self._fence: Fence | None = None
        self._stopping: GracefulStop | None = None
        self._why_lost = ""
        self._has_run = self._is_swept = self._was_out_of_memory = self._is_paused = self._owes_signal = False
        self._launched_at, self._copies = files.uptime(), 0
        self._errands: dict[int, str] = {}

    def run(self, preforked: PreforkedChild) -> None:
        signals, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        for number in HANDLED:
            signal.signal(number, lambda *_: None)
        kills = container.kills_for_memory() if self._is_by_an_engine else 0
        self._start(preforked)
        select.select([self._error_pipe], [], [], _HEAD_START_SECONDS)
        self._start_fence(wake)
        self._readers = readers = {
            self._error_pipe: self._on_launch_error,
            self._output: self._spool.write,
            _CONTROL: self._on_control,
            signals: self._on_signals,
        }
        # The launch is heard out even if the job has already exited.
        while self._reap() or self._error_pipe in readers or self._is_in_container():
            for descriptor in select.select(readers, [], [], self._run_timers() / 1000)[0]:
                try:
                    readers[descriptor](data := os.read(descriptor, 2**20))
                except BlockingIOError:
                    continue  # A wrapper that was paused reads its own pipe again.
                if not data:
                    del readers[descriptor]
        self._drain_output()
        if self._fence:
            self._fence.close()
        if runner := self._launch["runner"]:
            import shutil  # Slow to import.

            shutil.rmtree(runner["memory_folder"], ignore_errors=True)
        if self._is_by_an_engine:
            was_killed = self._exit_code == 128 + signal.SIGKILL and not self._signalled
            self._was_out_of_memory = container.remove(self._launch) or (
                was_killed and container.kills_for_memory() > kills
            )
        self._end(stuck=False)
        if self._cgroup:
            self._cgroup.remove()
        if self._status["ended"]["hands_over"]:
            self._hand_over(signals)

    def _hand_over(self, signals: int) -> None:
        """Uploads the replica's files. That comes after its ending is published, so that no GPU waits for an upload."""
        self._start_errand("hand_over")
        while self._reap():
            for descriptor in select.select([_CONTROL, signals], [], [])[0]:
                if files.KILL in os.read(descriptor, 2**16):
                    processes.signal_tree(self._pid, signal.SIGKILL)

    def _start_errand(self, errand: str, *arguments: object) -> None:
        if pid := errands.start(errand, self._folder, *arguments):
            self._errands[pid] = errand

    def _is_in_container(self) -> bool:
        return bool(self._is_by_an_engine and container.members(self._launch))

    def _start(self, preforked: PreforkedChild) -> None:
        if self._cgroup:
            unset = self._cgroup.limit(**self._launch["limits"]) if self._launch["limits"] else []
            if unset := unset + self._cgroup.limit_processes(self._launch["processes"]):
                print(f"{self._launch['cgroup']}: cgroups allow no limit on {' or '.join(unset)}", file=sys.stderr)
        try:
            preforked.launch(self._folder, self._variables_file)
        except ConnectionError:
            (preforked := PreforkedChild()).launch(self._folder, self._variables_file)
        self._pid, self._output, self._error_pipe = preforked.pid, preforked.output, preforked.error_pipe

    def _start_fence(self, wake: int) -> None:
        """Starts the thread that renews the lease.

        That must come after the last fork, which no other thread may be around for.
        """
        try:
            accounts.join_groups_of(account := find_account(self._launch["account"]))
        except LaunchError:
            return  # The child says so, and starts nothing.
        self._fence = Fence(self._launch, account, wake)

    def _on_launch_error(self, data: bytes) -> None:
        self._launch_error += data
        if not self._launch_error and not self._signalled:
            self._has_run = True
            self._count_as_started()

    def _count_as_started(self) -> None:
        self._status["started"] = self._status["started"] or files.stamp()
        self._publish()

    def _on_control(self, data: bytes) -> None:
        if files.FENCE in data:
            self._deadline = int(data.rpartition(files.FENCE)[2].partition(b"\n")[0])
        for call in data.split(files.TUNNEL)[1:]:
            if self._exit_code is None and len(self._errands) < _MOST_TUNNELS:
                self._start_errand("visit", int(call.partition(b"\n")[0]))
        self._directions.have_changed |= files.DIRECTED in data
        if files.STOP in data or files.KILL in data:
            self._stop(0 if files.KILL in data else self._launch["grace_ms"])

    def _on_signals(self, numbers: bytes) -> None:
        if set(numbers) - {0, signal.SIGCHLD}:
            self._stop(self._launch["grace_ms"])

    def _stop(self, grace: int) -> None:
        self._reap()
        self._signalled = self._signalled or self._exit_code is None
        self._terminate(grace)

    def _terminate(self, grace: int) -> None:
        kill_at = files.uptime() + grace
        if self._kill_at is None and self._exit_code is None:
            self._is_swept = not (self._launch["session"] or self._is_by_an_engine)
            if self._launch["session"]:
                # A session's terminal server warns whoever is attached, and then passes the signal on.
                processes.send(self._pid, signal.SIGTERM)
            elif self._launch["runner"] and self._has_run:
                processes.send_parents_first(self._errands, self._launch["stop_signal"])
            else:
                self._owes_signal = True
        self._kill_at = min(kill_at, self._kill_at or kill_at)
        self._directions.ask_runner_to_stop(self._kill_at)

    def _reap(self) -> bool:
        """Collects the children that have exited, and returns whether any descendant is left."""
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            if pid == self._pid:
                self._exit_code = processes.exit_code_of(status)
                self._fatal_signal = os.WTERMSIG(status) if os.WIFSIGNALED(status) else None
            if self._errands.pop(pid, None) is None:
                self._memory.reaped(usage.ru_maxrss)

    def _run_timers(self) -> int:
        """Does what is due, and returns the milliseconds until something next is."""
        now = files.uptime()
        timers = (
            self._check_deadline,
            self._check_fence,
            self._follow_directions,
            self._advance_stop,
            self._announce_log,
            self._start_due_errands,
        )
        return max(0, min(*(timer(now) for timer in timers), self._check_processes(now)))

    def _check_deadline(self, now: int) -> int:
        if self._deadline is None:
            return _SIGN_OF_LIFE_MS
        stop_at: int = self._deadline - min(self._launch["grace_ms"], self._launch["fence_ms"] // 2)
        if now < stop_at:
            return stop_at - now
        was_stopping = self._signalled
        self._stop(max(0, self._deadline - now))
        if self._signalled and not was_stopping:
            self._why_lost = "its node was cut off, and it has on_disconnect: stop"
        self._deadline = None
        return 0

    @property
    def _is_replaced(self) -> bool:
        return bool(self._fence and self._fence.is_replaced)

    def _check_fence(self, now: int) -> int:
        if self._fence is None:
            return _SIGN_OF_LIFE_MS
        if self._is_replaced:
            # It gets no grace, since what it would save is older than what its replacement has.
            self._why_lost = "a later attempt has replaced it"
            self._stop(0)
            return _SIGN_OF_LIFE_MS
        if self._is_paused != (is_unsafe := now >= self._fence.safe_until):
            self._is_paused = is_unsafe
            container.signal_job(self._launch, self._pid, signal.SIGSTOP if is_unsafe else signal.SIGCONT)
        return _SIGN_OF_LIFE_MS if is_unsafe else self._fence.safe_until - now

    def _follow_directions(self, _: int) -> int:
        # Whatever prepares the job would die of its signals, and SIGCONT would undo the fence's pause.
        is_ready = self._launch["runner"] or (self._has_run and not self._is_paused and self._exit_code is None)
        if self._directions.have_changed and is_ready:
            self._directions.follow(self._pid, set(self._errands))
        return _SIGN_OF_LIFE_MS

    def _advance_stop(self, _: int) -> int:
        if not self._owes_signal or self._is_paused or self._is_replaced:
            return _SIGN_OF_LIFE_MS
        if self._stopping is None:
            self._stopping = GracefulStop.of_replica(self._launch, self._pid, set(self._errands))
            self._readers |= dict.fromkeys(self._stopping.outputs, self._spool.write)
        self._owes_signal = not self._stopping.advance()
        return _STOPPING_MS

    def _announce_log(self, now: int) -> int:
        """Tells the agent that the log has grown, but not so often that a job which prints without pause keeps it from
        the others.
        """
        if self._spool.size > self._notified_size:
            if now < self._may_notify_at:
                return self._may_notify_at - now
            self._notified_size, self._may_notify_at = self._spool.size, now + _BETWEEN_NOTIFICATIONS_MS
            _notify_agent(files.GREW)
        return _SIGN_OF_LIFE_MS

    def _start_due_errands(self, now: int) -> int:
        if self._kill_at is not None or self._launch_error or not (rhythm := self._launch["rhythm"]):
            return _SIGN_OF_LIFE_MS
        if self._launch["prepares"] and not self._status["started"]:
            if now < (counts_at := self._launched_at + min(_LONGEST_LAUNCH_MS, rhythm["launch_ms"] // 2)):
                return int(counts_at - now)
            self._count_as_started()
        if (copies := (now - self._launched_at) // rhythm["copy_ms"]) > self._copies:
            self._copies = copies
            # A gang's copy needs a part from every replica, if only an empty one.
            is_wanted = self._launch["replicas"] > 1 or layout.has_files(self._launch)
            if self._has_run and is_wanted and "hand_over" not in self._errands.values():
                self._start_errand("hand_over", copies)
        return int(self._launched_at + (self._copies + 1) * rhythm["copy_ms"] - now)

    def _check_processes(self, now: int) -> int:
        if self._exit_code is not None and not self._is_swept:
            self._is_swept = True
            processes.signal_tree(self._pid, signal.SIGTERM, signal.SIGCONT)
            self._terminate(self._launch["grace_ms"])
        if now >= self._alive_at + _SIGN_OF_LIFE_MS:
            self._alive_at = now
            self._publish()
            self._memory.sample(set(self._errands))
        if self._kill_at is None or now < self._kill_at:
            # No signal tells of the end of a container that is not our descendant.
            longest = _KILL_AGAIN_MS if self._is_swept and self._is_by_an_engine else _SIGN_OF_LIFE_MS
            return min(longest, (self._kill_at or now + _SIGN_OF_LIFE_MS) - now)
        for pid in container.members(self._launch) if self._is_by_an_engine else ():
            processes.send(pid, signal.SIGKILL)
        if self._cgroup:
            self._cgroup.forbid_new_processes()
        processes.signal_tree(self._pid, signal.SIGKILL)
        if now >= self._kill_at + self._launch["kill_timeout_ms"] and not self._status["ended"]:
            self._end(stuck=True)
        return 10 * _KILL_AGAIN_MS if self._status["ended"] else _KILL_AGAIN_MS

    def _drain_output(self) -> None:
        os.set_blocking(self._output, False)
        try:
            while data := os.read(self._output, 2**20):
                self._spool.write(data)
        except BlockingIOError:
            return

    def _end(self, *, stuck: bool) -> None:
        self._spool.finish()
        self._was_out_of_memory |= bool(self._cgroup and self._cgroup.ran_out_of_memory())
        kind, detail = "stopped" if self._signalled else "exited", ""
        if self._launch_error:
            kind = {NODE_FAULT: "node_fault", REPLACED: "lost"}.get(self._exit_code or 0, "not_launched")
            detail = self._launch_error.decode(errors="replace")
        elif self._why_lost:
            kind, detail = "lost", self._why_lost
        elif self._exit_code:
            detail = self._exhausted_resource()
        ending = {"kind": kind, "at": files.stamp(), "exit_code": self._exit_code, "detail": detail}
        ending |= {"signal": self._fatal_signal, "out_of_memory": self._was_out_of_memory}
        ending["hands_over"] = self._has_run and (self._launch["restores"] or layout.has_files(self._launch))
        ending["peak_memory"] = self._memory.size if self._has_run else None
        ending["written"] = processes.bytes_written(os.getpid())
        self._status["ended"] = {
            **(self._status["ended"] or ending),
            "stuck": stuck,
            "log_size": self._spool.size,
        }
        self._publish()

    def _exhausted_resource(self) -> str:
        if self._was_out_of_memory:
            limit = (self._launch["container"] or self._launch)["limits"]["memory"]
            flag = "--mem" if self._launch.get("runner") else "--memory"
            return f"it ran out of memory{f' at {limit >> 20:,} MiB' if limit else ''}; ask for more with {flag}"
        if any(words in self._spool.recent_output for words in _OUT_OF_GPU_MEMORY):
            return "its log says that a GPU ran out of memory; use a smaller batch or model, or more GPUs"
        if self._cgroup and (most := self._cgroup.process_limit_reached()):
            return f"it reached its limit of {most:,} processes and threads; start fewer, or ask an admin for more"
        return ""

    def _publish(self) -> None:
        try:
            files.overwrite(self._status_path, self._status)
        except OSError as error:
            print(f"Cannot write {self._status_path}: {error}", file=sys.stderr)
        _notify_agent(files.CHANGED)


def _notify_agent(news: bytes) -> None:
    try:
        os.write(_BELL, news)
    except BlockingIOError:
        return


def main(folder: str, variables_file: int, preforked: PreforkedChild) -> None:
    launch = files.read(f"{folder}/{files.LAUNCH}")
    assert launch is not None
    Supervisor(folder, launch, variables_file).run(preforked)

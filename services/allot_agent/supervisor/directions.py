"""Follows what may change in a running replica's orders: the signals for it, its time limit and why it is stopped."""

import contextlib
import json
import os

from allot_agent.supervisor import files
from allot_agent.supervisor.linux import container, processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from allot_agent.supervisor.files import Record


class Directions:
    """Sends each ordered signal once. A replica that has a runner is told everything, and signals its own processes."""

    def __init__(self, folder: str, launch: "Record") -> None:
        self._path, self._launch = f"{folder}/{files.DIRECTIONS}", launch
        self._last_signal, self.have_changed = 0, False
        self._kill_at: int | None = None
        self._runner: int | None = None
        if launch["runner"]:
            os.mkfifo(path := f"{folder}/{files.RUNNER}", 0o600)
            # Open for reading too, it keeps what is written before the runner has started.
            self._runner = os.open(path, os.O_RDWR | os.O_NONBLOCK)

    def follow(self, leader: int, errands: set[int]) -> None:
        self.have_changed = False
        directions = files.read(self._path) or {}
        fresh = [each for each in directions.get("signals", ()) if each["number"] > self._last_signal]
        self._last_signal = max((each["number"] for each in fresh), default=self._last_signal)
        if self._runner is None:
            for each in fresh:
                processes.send_parents_first(self._recipients(each["to"], leader, errands), each["signal"])
        else:
            line = json.dumps(directions | {"signals": fresh, "kill_at": self._kill_at})
            with contextlib.suppress(BlockingIOError):
                os.write(self._runner, f"\n{line}\n".encode())

    def ask_runner_to_stop(self, kill_at: int) -> None:
        if self._runner is not None:
            self._kill_at, self.have_changed = kill_at, True

    def _recipients(self, to: str, leader: int, errands: set[int]) -> set[int]:
        """Returns all of the job's processes, or its first. A job without steps takes their signals for its first."""
        table = processes.table()
        if container.is_by_an_engine(self._launch):
            job = {pid for pid, is_init in container.members(self._launch).items() if not is_init}
        else:
            job = processes.descendants({os.getpid()}, table) - errands - processes.descendants(errands, table)
            job -= {leader} if self._launch["session"] else set()  # That is its terminal server.
        return job if to == "all" else set(processes.oldest_first(job)[:1])

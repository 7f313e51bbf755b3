"""Lets the agent start or adopt a replica's supervisor, send it commands, and follow its status."""

import asyncio
import contextlib
import os
import pwd
import shutil
import signal
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, NamedTuple

from allot_agent.replicas.forkserver import ForkServer
from allot_agent.supervisor import files, variables
from allot_agent.supervisor.fence import Lease
from allot_agent.supervisor.linux import accounts, container, processes
from allot_agent.supervisor.linux.cgroup import Cgroup
from allot_core.api.model import Ending, EndingKind
from allot_protocol.wire.messages import ReplicaId, ReplicaOrder
from allot_protocol.wire.replicas import Variables


class Status(NamedTuple):
    """Says when a replica started, as an uptime, and how it ended. Each is None until it has happened."""

    started_at: int | None
    ending: Ending | None


class SupervisorHandle:
    """This is the agent's handle on one supervisor. The two share only the files in the replica's folder."""

    def __init__(self, folder: Path, launch: dict[str, Any]) -> None:
        self.folder, self.launch = folder, launch
        self.id: ReplicaId = tuple(launch["replica"])
        self.log = folder / files.LOG
        self._directed: tuple[object, ...] | None = (None, None, [])

    @classmethod
    def start(
        cls, forkserver: ForkServer, parent: Path, launch: dict[str, Any], given: Variables | None = None
    ) -> "SupervisorHandle":
        self = cls(parent / "-".join(map(str, launch["replica"])), launch)
        with contextlib.ExitStack() as undo, contextlib.ExitStack() as ends:
            self.folder.mkdir(0o700)
            undo.callback(self.remove)
            pipes = []
            for name in (files.CONTROL, files.BELL):
                os.mkfifo(self.folder / name, 0o600)
                pipes.append(os.open(self.folder / name, os.O_RDWR | os.O_NONBLOCK))
                ends.callback(os.close, pipes[-1])
            files.make_room(str(self.folder / files.STATUS))
            files.write(str(self.folder / files.LAUNCH), launch)
            ends.callback(os.close, variables_file := variables.new_file())
            if given:
                variables.write(variables_file, given.model_dump(mode="json"))
            control, bell = pipes
            forkserver.fork(self.folder, control, bell, variables_file)
            undo.pop_all()
        return self

    @classmethod
    def adopt_all(cls, parent: Path) -> list["SupervisorHandle"]:
        """Returns a handle for each replica that an earlier run of the agent left, and removes half-made folders."""
        found = []
        for folder in sorted(parent.iterdir()):
            if launch := files.read(str(folder / files.LAUNCH)):
                found.append(adopted := cls(folder, launch))
                adopted._directed = None
            else:
                shutil.rmtree(folder, ignore_errors=True)
        return found

    def tell(self, command: bytes) -> None:
        """Sends a command to the supervisor. It does nothing if that is gone."""
        with contextlib.suppress(OSError):
            control = os.open(self.folder / files.CONTROL, os.O_WRONLY | os.O_NONBLOCK)
            try:
                os.write(control, command)
            finally:
                os.close(control)

    def direct(self, order: ReplicaOrder) -> None:
        """Passes on an order's time limit, signals and cause for stopping, if they have changed."""
        if self._directed == (directed := (order.time_limit_ms, order.stop_cause, order.signals)):
            return
        signals = [each.model_dump() | {"signal": signal.Signals[each.signal].value} for each in order.signals]
        directions = {"time_limit_ms": order.time_limit_ms, "stop_cause": order.stop_cause, "signals": signals}
        with contextlib.suppress(OSError):  # A full disk must not keep it from being stopped.
            files.write(str(self.folder / files.DIRECTIONS), directions)
            self._directed = directed
            self.tell(files.DIRECTED)

    async def statuses(self) -> AsyncIterator[Status]:
        """Yields whenever the status or the log may have changed, until no process of the replica is left."""
        bell, rung = os.open(self.folder / files.BELL, os.O_RDONLY | os.O_NONBLOCK), asyncio.Event()
        loop = asyncio.get_running_loop()
        try:
            status = None
            while (news := _news(bell)) is not None:
                status = status if status and files.CHANGED not in news else self._status()
                yield status
                rung.clear()
                loop.add_reader(bell, rung.set)
                await rung.wait()
                loop.remove_reader(bell)
        finally:
            loop.remove_reader(bell)
            os.close(bell)
        status = self._status()
        if status.ending and not status.ending.stuck:
            yield status
        else:
            async for orphaned in self._clear_orphans(status):
                yield orphaned

    def remove(self) -> None:
        if runner := self.launch.get("runner"):
            for folder in (runner["folder"], runner["memory_folder"]):
                shutil.rmtree(folder, ignore_errors=True)
        # The launch goes first: a folder without one is never adopted.
        (self.folder / files.LAUNCH).unlink(missing_ok=True)
        shutil.rmtree(self.folder, ignore_errors=True)

    def _status(self) -> Status:
        record = files.read(str(self.folder / files.STATUS)) or {"started": None, "ended": None}
        started, ended = record["started"], record["ended"]
        return Status(
            started and files.uptime_of(started),
            ended
            and Ending(
                EndingKind(ended["kind"]),
                files.uptime_of(ended["at"]),
                **{key: ended[key] for key in ended.keys() - {"kind", "at"} if key in Ending._fields},
            ),
        )

    async def _clear_orphans(self, status: Status) -> AsyncIterator[Status]:
        """Kills what is left of a replica whose supervisor died, or whose host restarted.

        The replica counts as lost, since nobody would learn its exit code.
        """
        last_alive = files.uptime_at(max(path.stat().st_mtime for path in self.folder.iterdir()))
        give_up_at = files.uptime() + self.launch["kill_timeout_ms"]
        size = self.log.stat().st_size if self.log.exists() else 0
        lost = Ending(EndingKind.LOST, last_alive, None, "its supervisor died, or the host restarted", log_size=size)
        cgroup = Cgroup(self.launch["cgroup"])
        while orphans := await asyncio.to_thread(self._orphans, cgroup):
            for pid in orphans:
                processes.send(pid, signal.SIGKILL)
            lost = lost._replace(at=min(files.uptime(), give_up_at))
            if is_stuck := files.uptime() >= give_up_at:
                yield Status(status.started_at, (status.ending or lost)._replace(stuck=True))
            await asyncio.sleep(1 if is_stuck else 0.02)
        cgroup.remove()
        await asyncio.to_thread(self._release_lease)
        if container.is_by_an_engine(self.launch):
            await asyncio.to_thread(container.remove, self.launch)
        yield Status(status.started_at, (status.ending or lost)._replace(stuck=False))

    def _release_lease(self) -> None:
        """Removes the replica's lease, so that the next attempt need not wait for it to run out."""
        # The account may be gone, and a replica that was adopted from an agent of protocol 1 has no lease.
        with contextlib.suppress(KeyError), accounts.files_opened_as(pwd.getpwnam(self.launch["account"] or "")):
            Lease(self.launch).release()

    def _orphans(self, cgroup: Cgroup) -> set[int]:
        table = processes.table()
        found = cgroup.processes() & table.keys() | processes.marked(self.launch, list(table))
        for pid in table:
            with contextlib.suppress(OSError):
                # An errand, which has the folder on its command line and not yet the job's variables.
                words = Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")
                found |= {pid} if bytes(self.folder) in words and b"allot_agent.errands." in b"".join(words) else set()
        return found | processes.descendants(found, table)


def _news(bell: int) -> bytes | None:
    """Reads the supervisor's notifications. Returns None once the supervisor is gone."""
    try:
        return os.read(bell, 2**16) or None
    except BlockingIOError:
        return b""

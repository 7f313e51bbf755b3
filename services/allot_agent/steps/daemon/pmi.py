"""Serves versions 1 and 2 of the Process Management Interface, by which MPICH's ranks exchange their addresses."""

import contextlib
import itertools
import json
import os
import re
import socket
from collections.abc import Callable, Container
from dataclasses import dataclass
from pathlib import Path

from allot_protocol.wire import steps as wire

_LONGEST_VALUE, _LONGEST_REQUEST = 1024, 2**16
_LENGTH_DIGITS = 6
_PAIR_OF_VERSION_2 = re.compile(r"([^=;]+)=((?:;;|[^;])*);")
_NOT_OFFERED = {"spawn": "spawn_result", "publish_name": "publish_result", "unpublish_name": "unpublish_result"}
_NOT_OFFERED |= {"lookup_name": "lookup_result"}


@dataclass(eq=False)
class _Task:
    connection: socket.socket
    rank: int | None
    unread: bytes = b""
    version: int = 1
    thread: str | None = None
    """The thread whose request of version 2 is being answered."""


class PmiServer:
    """Keeps a copy of the step's keys and values, which each barrier brings up to date.

    With `--mpi=pmi2` a task inherits its socket, as in Slurm. Otherwise it is told of a port, since the variables that
    go with a socket make some libraries, such as Accelerate, take any step for an MPI program.
    """

    def __init__(self, launch: wire.Launch, share: wire.Share, send: Callable[[wire.Message], None]) -> None:
        self._share, self._send, self._nodes = share, send, [each.node for each in launch.shares]
        self._size, self._name = sum(len(each.ranks) for each in launch.shares), f"step{launch.step}"
        self._values = {"PMI_process_mapping": mapping} if (mapping := process_mapping(launch.shares)) else {}
        self._facts: dict[str, dict[str, object]] = {
            "get_maxes": {"kvsname_max": 256, "keylen_max": 64, "vallen_max": _LONGEST_VALUE},
            "get_appnum": {"appnum": 0},
            "get_my_kvsname": {"kvsname": self._name},
            "get_universe_size": {"size": self._size},
        }
        self._new: dict[str, str] = {}
        self._of_the_node: dict[str, str] = {}
        self._awaited: dict[str, list[_Task]] = {}
        self._at_the_barrier: list[_Task] = []
        self._tasks: dict[int, _Task] = {}
        self._inherited: list[socket.socket] = []
        self._listener = None
        if launch.request.mpi != "pmi2":
            self._listener = socket.create_server(("127.0.0.1", 0), backlog=wire.MOST_TASKS_ON_A_NODE)
        self.joined: set[int] = set()

    def variables_of(self, rank: int) -> dict[str, str]:
        if self._listener:
            return {"PMI_PORT": f"127.0.0.1:{self._listener.getsockname()[1]}", "PMI_ID": str(rank)}
        ours, theirs = socket.socketpair()
        self._tasks[ours.fileno()] = _Task(ours, rank)
        self._inherited.append(theirs)
        given = {"PMI_FD": theirs.fileno(), "PMI_RANK": rank, "PMI_SIZE": self._size, "PMI_JOBID": self._name}
        return {name: str(value) for name, value in given.items()}

    @property
    def descriptors(self) -> list[int]:
        return [*self._tasks, *([self._listener.fileno()] if self._listener else [])]

    def serve(self, ready: Container[int]) -> None:
        for descriptor, task in [each for each in self._tasks.items() if each[0] in ready]:
            try:
                self._read(task)
            except (OSError, ValueError, KeyError):
                self._tasks.pop(descriptor).connection.close()
        if self._listener and self._listener.fileno() in ready:
            with contextlib.suppress(OSError):
                if _is_own(connection := self._listener.accept()[0]):
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self._tasks[connection.fileno()] = _Task(connection, None)
                else:
                    connection.close()

    def handle_fence(self, fence: wire.Fence) -> None:
        for part in fence.data.splitlines():
            self._values |= json.loads(part)
        waiting, self._at_the_barrier = self._at_the_barrier, []
        for task in waiting:
            _answer(task, "barrier_out" if task.version == 1 else "kvs-fence-response")

    def _read(self, task: _Task) -> None:
        if not (data := task.connection.recv(_LONGEST_REQUEST)) or len(task.unread) > _LONGEST_REQUEST:
            raise ConnectionError
        task.unread += data
        while True:
            if task.version == 1 and b"\n" in task.unread:
                line, _, task.unread = task.unread.partition(b"\n")
                self._serve_version_1(task, dict(word.partition("=")[::2] for word in line.decode("latin-1").split()))
            elif task.version == 2 and len(task.unread) >= _LENGTH_DIGITS:
                if len(task.unread) < (end := _LENGTH_DIGITS + max(0, int(task.unread[:_LENGTH_DIGITS]))):
                    return
                text, task.unread = task.unread[_LENGTH_DIGITS:end].decode("latin-1"), task.unread[end:]
                self._serve_version_2(task, dict(_PAIR_OF_VERSION_2.findall(text)))
            else:
                return

    def _serve_version_1(self, task: _Task, request: dict[str, str]) -> None:
        match request.get("cmd") or request.get("mcmd"):
            case "initack" if (rank := int(request["pmiid"])) in self._share.ranks:
                task.rank = rank
                task.connection.sendall(
                    f"cmd=initack\ncmd=set size={self._size}\ncmd=set rank={rank}\ncmd=set debug=0\n".encode()
                )
            case _ if task.rank is None:
                raise ConnectionError
            case "init":
                version = 2 if request["pmi_version"] == "2" else 1
                _answer(task, "response_to_init", pmi_version=version, pmi_subversion=2 - version)
                task.version = version
                self.joined.add(task.rank)
            case str(command) if command in self._facts:
                _answer(task, command.removeprefix("get_"), **self._facts[command])
            case "put":
                self._values[request["key"]] = self._new[request["key"]] = request["value"]
                _answer(task, "put_result")
            case "get" if request["key"] in self._values:
                _answer(task, "get_result", value=self._values[request["key"]])
            case "get":
                _answer(task, "get_result", rc=-1, msg="key_not_found")
            case "barrier_in":
                self._enter_barrier(task)
            case "finalize":
                self.joined.discard(task.rank)
                _answer(task, "finalize_ack")
            case "abort":
                self._abort(task, int(request.get("exitcode", 1)))
            case str(command) if command in _NOT_OFFERED:
                _answer(task, _NOT_OFFERED[command], rc=-1, msg="not_offered_by_srun")

    def _serve_version_2(self, task: _Task, request: dict[str, str]) -> None:
        command, key, task.thread = request["cmd"], request.get("key", ""), request.get("thrid")
        answer: dict[str, object] = {}
        match command:
            case "fullinit":
                answer = {"pmi-version": 2, "pmi-subversion": 0, "rank": task.rank, "size": self._size, "appnum": 0}
                answer |= {"debugged": "FALSE", "pmiverbose": "FALSE"}
            case "job-getid":
                answer = {"jobid": self._name}
            case "kvs-put":
                self._values[key] = self._new[key] = request["value"]
            case "kvs-get" | "info-getjobattr":
                answer = _found(str(self._size) if key == "universeSize" else self._values.get(key))
            case "info-putnodeattr":
                self._of_the_node[key] = request["value"]
                for each in self._awaited.pop(key, []):
                    _answer(each, "info-getnodeattr-response", **_found(request["value"]))
            case "info-getnodeattr" if key not in self._of_the_node and request.get("wait") == "TRUE":
                return self._awaited.setdefault(key, []).append(task)
            case "info-getnodeattr":
                answer = _found(self._of_the_node.get(key))
            case "kvs-fence":
                return self._enter_barrier(task)
            case "finalize":
                self.joined -= {task.rank}
            case "abort":
                return self._abort(task, 1)
            case _:
                answer = {"rc": -1, "errmsg": "srun does not offer that"}
        return _answer(task, f"{command}-response", **answer)

    def _enter_barrier(self, task: _Task) -> None:
        self._at_the_barrier.append(task)
        if len(self._at_the_barrier) == len(self._share.ranks):
            self._send(wire.Fence("pmi", self._nodes, f"{json.dumps(self._new)}\n".encode()))
            self._new = {}

    def _abort(self, task: _Task, exit_code: int) -> None:
        self._send(wire.Abort(exit_code % 256, f"task {task.rank} has called MPI_Abort"))


def process_mapping(shares: list[wire.Share]) -> str | None:
    """Says which ranks share a node, as (first node, nodes, ranks on each) for each run. Ranks past its end repeat it.

    It is None if that is too long for PMI, and the library then compares the hosts' names.
    """
    nodes = [node for _, node in sorted((rank, node) for node, share in enumerate(shares) for rank in share.ranks)]
    again = next((rank for rank in range(1, len(nodes)) if nodes[rank] == nodes[0] != nodes[rank - 1]), len(nodes))
    runs: list[list[int]] = []
    for node, ranks in itertools.groupby(nodes[:again] if nodes[again:] == nodes[:-again] else nodes):
        count = len(list(ranks))
        if runs and (sum(runs[-1][:2]), runs[-1][2]) == (node, count):
            runs[-1][1] += 1
        else:
            runs.append([node, 1, count])
    written = f"(vector,{','.join(f'({first},{length},{count})' for first, length, count in runs)})"
    return written if len(written) < _LONGEST_VALUE - 64 else None


def _found(value: str | None) -> dict[str, object]:
    return {"found": "FALSE"} if value is None else {"found": "TRUE", "value": value}


def _answer(task: _Task, command: str, **values: object) -> None:
    thread = {"thrid": task.thread} if task.thread else {}
    pairs = [f"{name}={value}" for name, value in ({"cmd": command, **thread, "rc": 0} | values).items()]
    text = f"{' '.join(pairs)}\n" if task.version == 1 else f"{';'.join(pairs)};"
    with contextlib.suppress(OSError):
        task.connection.sendall(
            (text if task.version == 1 else f"{len(text):<{_LENGTH_DIGITS}}{text}").encode("latin-1")
        )


def _is_own(connection: socket.socket) -> bool:
    """Tells whether the other end of a connection on the loopback has this process's user."""
    theirs, ours = (
        f"{_as_in_proc(host)}:{port:04X}" for host, port in (connection.getpeername(), connection.getsockname())
    )
    with Path("/proc/net/tcp").open() as table:
        rows = (line.split() for line in table if theirs in line)
        # A socket that has been closed has no inode, and shows as root's.
        return any(row[1:3] == [theirs, ours] and int(row[7]) == os.geteuid() and row[9] != "0" for row in rows)


def _as_in_proc(host: str) -> str:
    return f"{memoryview(socket.inet_aton(host)).cast('I')[0]:08X}"

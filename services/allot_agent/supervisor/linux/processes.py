"""Finds and signals every process of a replica, wherever it has moved."""

import ctypes
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from allot_agent.supervisor.files import Record

_MARKS = ("ALLOT_CHECKPOINT_DIR", "ALLOT_ATTEMPT", "ALLOT_REPLICA")
_PR_SET_NAME, _PR_SET_CHILD_SUBREAPER = 15, 36
_prctl = ctypes.CDLL(None).prctl


def adopt_orphans() -> None:
    """Makes this process the parent of any descendant whose own parent dies, so that none can slip away."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def take_name(name: str) -> None:
    """Names this process, so that a job's `pkill python` spares it. Call it in the main thread."""
    _prctl(_PR_SET_NAME, name.encode(), 0, 0, 0)


def stat(pid: int) -> tuple[str, list[bytes]]:
    """Returns a process's name, and the fields of proc_pid_stat(5) that follow it.

    Raises `OSError` if it has exited.
    """
    with open(f"/proc/{pid}/stat", "rb") as file:
        start, _, rest = file.read().rpartition(b")")
    # A leader that has exited shows as a zombie while its other threads run on.
    if not (fields := rest.split()) or (fields[0] == b"Z" and int(fields[17]) <= 1):
        raise ProcessLookupError(pid)
    return os.fsdecode(start.partition(b"(")[2]), fields


def is_running(pid: int) -> bool:
    try:
        return bool(stat(pid))
    except OSError:
        return False


def environment(pid: int) -> list[bytes]:
    """Returns the variables that a process was started with, each as NAME=VALUE."""
    try:
        with open(f"/proc/{pid}/environ", "rb") as file:
            return file.read().split(b"\0")
    except OSError:
        return []


def table() -> dict[int, tuple[int, int]]:
    """Returns the parent and the process group of every process that is not a zombie."""
    found = {}
    for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
        try:
            fields = stat(pid)[1]
        except OSError:
            continue
        found[pid] = (int(fields[1]), int(fields[2]))
    return found


def descendants(roots: set[int], processes: dict[int, tuple[int, int]]) -> set[int]:
    found: set[int] = set()
    while roots:
        roots = {pid for pid, (parent, _) in processes.items() if parent in roots} - found
        found |= roots
    return found


def marked(launch: "Record", pids: list[int]) -> set[int]:
    """Returns those of the processes whose variables show that they belong to this replica."""
    marks = {f"{name}={launch['env'][name]}".encode() for name in _MARKS}
    return {pid for pid in pids if marks.issubset(environment(pid))}


def bytes_written(pid: int) -> int:
    """Returns how much a process and its reaped children have written to any file or pipe, or 0 if it is gone."""
    try:
        with open(f"/proc/{pid}/io", "rb") as file:
            return sum(int(line.split()[1]) for line in file if line.startswith(b"wchar:"))
    except OSError:
        return 0


def exit_code_of(status: int) -> int:
    """Turns a wait status into an exit code, as a shell gives it."""
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code


def signal_tree(group: int, *numbers: int) -> None:
    """Signals each descendant once.

    The job's own process group is signalled as one, so that no fork there is missed.
    """
    processes = table()
    ours = descendants({os.getpid()}, processes)
    outside = {pid for pid in ours if processes[pid][1] != group}
    for number in numbers:
        if ours - outside:
            send(-group, number)
        send_parents_first(outside, number)


def send_parents_first(pids: "Iterable[int]", *numbers: int) -> None:
    """Sends each signal in turn to all the processes, the oldest first, so that none takes its child's exit for the end
    of its work.
    """
    ordered = oldest_first(pids)
    for number in numbers:
        for pid in ordered:
            send(pid, number)


def oldest_first(pids: "Iterable[int]") -> list[int]:
    return sorted(pids, key=_birth)


def _birth(pid: int) -> tuple[int, int]:
    """Returns the clock tick at which a process started, and its id, which orders those of one tick."""
    try:
        return int(stat(pid)[1][19]), pid
    except OSError:
        return 0, pid


def send(pid: int, number: int) -> None:
    try:
        os.kill(pid, number)
    except (ProcessLookupError, PermissionError):
        return

"""Finds, signals and removes the processes of a replica that runs under an engine such as Podman or Docker.

Docker's processes are not the supervisor's descendants, and Podman would repeat each signal.
"""

import os
import signal

from allot_agent.supervisor.linux import processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from allot_agent.supervisor.files import Record

_PATIENCE_SECONDS = 30


def is_by_an_engine(launch: "Record") -> bool:
    """Tells whether the replica's runtime gives it cgroups and processes of its own, outside the supervisor's."""
    container = launch["container"]
    # A replica that was adopted from an agent of protocol 1 lacks the flag, and had only engines to choose from.
    return bool(container and container["engine"] and container.get("is_engine", True))


def members(launch: "Record") -> dict[int, bool]:
    """Returns a container's processes as the host sees them, and for each whether it is the container's init."""
    ours, spaces = _namespace_of(os.getpid()), {pid: _namespace_of(pid) for pid in processes.table()}
    theirs = {spaces[pid] for pid in processes.marked(launch, [p for p in spaces if spaces[p] not in (ours, None)])}
    return {pid: _is_init(pid) for pid, space in spaces.items() if space in theirs}


def kills_for_memory() -> int:
    """Counts the host's out-of-memory kills. Some engines notice only the killing of a container's first process."""
    with open("/proc/vmstat", "rb") as file:
        return sum(int(line.split()[1]) for line in file if line.startswith(b"oom_kill "))


def remove(launch: "Record") -> bool:
    """Removes a replica's container, and returns whether it had run out of memory."""
    was_killed = _engine(launch, "inspect", "--format={{.State.OOMKilled}}").strip() == b"true"
    _engine(launch, "rm", "--force", "--volumes")
    return was_killed


def _engine(launch: "Record", *arguments: str) -> bytes:
    import subprocess

    try:
        command = [launch["container"]["engine"], "container", *arguments, launch["cgroup"]]
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PATIENCE_SECONDS).stdout
    except (OSError, subprocess.TimeoutExpired):
        return b""


def _namespace_of(pid: int) -> str | None:
    try:
        return os.readlink(f"/proc/{pid}/ns/pid")
    except OSError:
        return None


def _is_init(pid: int) -> bool:
    try:
        with open(f"/proc/{pid}/status", "rb") as file:
            return any(line.startswith(b"NSpid:") and line.split()[-1] == b"1" for line in file)
    except OSError:
        return False


def signal_job(launch: "Record", leader: int, number: int) -> None:
    """Sends a signal once to each process of a job, in a container or not. One that was paused goes on, to heed it."""
    inside = [pid for pid, is_init in members(launch).items() if not is_init] if is_by_an_engine(launch) else []
    for each in dict.fromkeys([number] if number == signal.SIGSTOP else [number, signal.SIGCONT]):
        processes.send_parents_first(inside, each)
        if not inside:
            processes.signal_tree(leader, each)

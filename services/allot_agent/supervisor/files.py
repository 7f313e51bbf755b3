"""Reads and writes the files in a replica's folder, which are all that its supervisor and the agent share.

launch.json  what to run; written by the agent
status.json  when it started and how it ended; written by the supervisor, and touched while it lives
log          its output; only ever appended to
directions   its time limit, the signals that it is to get, and why it is stopped; written by the agent
control      a FIFO from the agent: STOP; KILL, to skip the grace; DIRECTED, when `directions` has changed; FENCE and an
             uptime, or TUNNEL and a tunnel's number, each with a line break
runner       a FIFO from the supervisor to the runner of a Slurm job: the directions, as lines of JSON
bell         a FIFO to the agent: GREW for the log, CHANGED for anything, and end of file when the supervisor is gone
terminal     a session's socket
namespace    the numbers of the namespaces in which a Slurm job, or one with a snapshot, began
"""

import functools
import json
import os
import time

VERSION = 1
LAUNCH, STATUS, LOG, CONTROL, BELL = "launch.json", "status.json", "log", "control", "bell"
DIRECTIONS, RUNNER, NAMESPACE = "directions", "runner", "namespace"
CREDENTIALS = "credentials.json"
"""This file lies in the agent's own folder, where errands read the node's token from it."""
STOP, KILL, DIRECTED, FENCE, TUNNEL = b"s", b"k", b"d", b"f", b"v"
GREW, CHANGED = b"g", b"."

_ROOM = 4096

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Record = dict[str, Any]


def read(path: str) -> "Record | None":
    """Reads a JSON record.

    Returns None if it is not there, is being overwritten, or was cut short by a crash of the host.
    """
    try:
        with open(path, "rb") as file:
            record: Record = json.load(file)
    except (FileNotFoundError, ValueError):
        return None
    return record


def write(path: str, record: "Record") -> None:
    with open(f"{path}.new", "wb") as file:
        file.write(json.dumps({**record, "version": VERSION}).encode())
    os.replace(f"{path}.new", path)


def make_room(path: str) -> None:
    """Reserves the space for a record that must still be written when the disk has filled up."""
    with open(path, "wb") as file:
        file.write(b" " * _ROOM)


def overwrite(path: str, record: "Record") -> None:
    """Writes a record in place, into the space that `make_room` has reserved."""
    with open(path, "r+b", buffering=0) as file:
        file.write(json.dumps({**record, "version": VERSION}).encode().ljust(_ROOM))
        file.truncate()


def uptime() -> int:
    """Returns the milliseconds on a clock that all processes of a host share, and that nobody sets."""
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME) // 1_000_000


def stamp() -> "Record":
    """Returns this moment, in a form that still means something after a reboot."""
    return {"boot": boot_id(), "uptime": uptime(), "wall": time.time()}


def uptime_of(moment: "Record") -> int:
    return int(moment["uptime"]) if moment["boot"] == boot_id() else uptime_at(moment["wall"])


def uptime_at(wall: float) -> int:
    return uptime() - max(0, int((time.time() - wall) * 1000))


@functools.cache
def boot_id() -> str:
    with open("/proc/sys/kernel/random/boot_id", encoding="ascii") as file:
        return file.read().strip()

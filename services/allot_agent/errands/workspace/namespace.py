"""Lets a command beside a job see the job's own mounts, by joining its mount namespace."""

import contextlib
import fcntl
import os
import struct
from pathlib import Path

from allot_agent.errands.mounts import enter
from allot_agent.errands.replica import Replica
from allot_agent.errands.workspace import origin_view
from allot_agent.supervisor import files
from allot_agent.supervisor.linux import processes

_NS_GET_USERNS, _NS_GET_OWNER_UID = 0xB701, 0xB704


def note(replica: Replica) -> None:
    """Records the job's mount namespace. Call it in the process that becomes the job, once that has made its mounts."""
    files.write(str(replica.folder / files.NAMESPACE), {"mnt": _own()})


def join(replica: Replica) -> None:
    """Enters the job's mount namespace. Call it in a child of the supervisor, while the process has one thread."""
    noted = files.read(str(replica.folder / files.NAMESPACE))
    if not noted or noted["mnt"] == _own():
        return
    for pid in processes.descendants({os.getppid()}, processes.table()):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            mounts = stack.enter_context(Path(f"/proc/{pid}/ns/mnt").open("rb")).fileno()
            stack.callback(os.close, users := fcntl.ioctl(mounts, _NS_GET_USERNS))
            # A job can make a namespace that has a freed number, and in which mounts would fool a setuid program.
            (maker,) = struct.unpack("I", fcntl.ioctl(users, _NS_GET_OWNER_UID, bytes(4)))
            if (os.fstat(mounts).st_ino, maker) == (noted["mnt"], os.geteuid()):
                enter([mounts] if maker == 0 else [users, mounts])
                return
    if replica.view.is_symlink():
        origin_view.protect(replica, replica.view)


def _own() -> int:
    return Path("/proc/self/ns/mnt").stat().st_ino

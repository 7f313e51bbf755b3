"""Lets a command beside a job see the job's own mounts and host name, by joining its namespaces."""

import contextlib
import fcntl
import os
import struct
from pathlib import Path
from typing import TYPE_CHECKING

from allot_agent.errands.mounts import enter
from allot_agent.supervisor import files
from allot_agent.supervisor.linux import processes

if TYPE_CHECKING:
    from allot_agent.errands.replica import Replica

_NS_GET_USERNS, _NS_GET_OWNER_UID = 0xB701, 0xB704
_KINDS = ("mnt", "uts")


def note(replica_folder: Path, variables: dict[str, str] | None = None) -> None:
    """Records the job's namespaces, and the variables that depend on them.

    Call it in the process that becomes the job, once that has made its mounts.
    """
    files.write(str(replica_folder / files.NAMESPACE), {kind: _own(kind) for kind in _KINDS} | {"env": variables or {}})


def noted(replica: "Replica") -> "files.Record | None":
    return files.read(str(replica.folder / files.NAMESPACE))


def join(replica: "Replica") -> None:
    """Enters the job's namespaces. Call it in a child of the supervisor, while the process has one thread."""
    from allot_agent.errands.workspace import origin_view  # Slow to import.

    with contextlib.ExitStack() as stack, contextlib.suppress(OSError):
        return enter(opened(noted(replica) or {}, stack))
    if replica.view.is_symlink():
        origin_view.protect(replica, replica.view)
    return None


def opened(record: "files.Record", stack: contextlib.ExitStack) -> list[int]:
    """Opens those of the noted namespaces that this process is not in, in the order in which to enter them.

    Call it in a child of the supervisor. Raises `OSError` if no process of the job is left in them.
    """
    if not (wanted := {kind: record[kind] for kind in _KINDS if kind in record and record[kind] != _own(kind)}):
        return []
    for pid in processes.descendants({os.getppid()}, processes.table()):
        with contextlib.suppress(OSError), contextlib.ExitStack() as tried:
            found = [tried.enter_context(Path(f"/proc/{pid}/ns/{kind}").open("rb")).fileno() for kind in wanted]
            tried.callback(os.close, users := fcntl.ioctl(found[0], _NS_GET_USERNS))
            # A job can make a namespace that has a freed number, and in which mounts would fool a setuid program.
            (maker,) = struct.unpack("I", fcntl.ioctl(users, _NS_GET_OWNER_UID, bytes(4)))
            if maker == os.geteuid() and [os.fstat(each).st_ino for each in found] == [*wanted.values()]:
                stack.push(tried.pop_all())
                return found if maker == 0 else [users, *found]
    raise ProcessLookupError("The job's processes have ended.")


def _own(kind: str) -> int:
    return Path(f"/proc/self/ns/{kind}").stat().st_ino

"""Keeps two attempts of a job from writing to shared storage at once, with no help from the control plane.

Each replica holds a lease: an empty file in a folder that lies on that storage, named by its attempt and number. It
renews the lease by touching the file and then listing the folder. A later attempt's file there means that it has been
replaced, and must die. If it cannot renew in time, its processes are paused until it can. A new attempt therefore
starts only when every earlier lease is gone or has run out. Times are those of the files, so no two clocks must agree.
"""

import _thread
import contextlib
import os
import pwd
import time

from allot_agent.supervisor import files
from allot_agent.supervisor.linux import accounts

TYPE_CHECKING = False
if TYPE_CHECKING:
    from allot_agent.supervisor.files import Record

_RENEWALS_PER_LEASE = 6
_SAFE_PART = 0.8
"""For this part of a lease the job may run. The rest leaves time to pause it."""
_LOOK_AGAIN_SECONDS = 0.05
_LEAVING_SECONDS = 1
_ENDED, _HIDDEN_FROM_GIT = ".ended", ".gitignore"


class Lease:
    """Takes, renews and releases one replica's lease files, one in each folder of its fence.

    Use it as the job's owner.
    """

    def __init__(self, launch: "Record") -> None:
        _, self._attempt, replica = launch["replica"]
        self._folders, self._name = launch["fence_folders"], f"{self._attempt}-{replica}"
        self._seconds: float = launch["lease_ms"] / 1000

    def take(self) -> bool:
        """Waits for the leases of earlier attempts to be gone. Returns False if a later attempt has begun."""
        while self.renew():
            if not any(map(self._is_held_by_another, self._folders)):
                return True
            time.sleep(_LOOK_AGAIN_SECONDS)
        return False

    def renew(self) -> bool:
        """Renews the lease. Returns False if a later attempt has begun, and raises `OSError` if that cannot be told."""
        for folder in self._folders:
            # Where the job cannot write, as on a full disk, it must still be able to run.
            with contextlib.suppress(OSError):
                self._touch(folder)
        return all(attempt <= self._attempt for folder in self._folders for attempt in _leases(folder).values())

    def release(self) -> None:
        """Gives the lease up. If an earlier attempt was never seen to end, a mark stays, in case its node wakes."""
        for folder in self._folders:
            with contextlib.suppress(OSError):
                if any(attempt < self._attempt for attempt in _leases(folder).values()):
                    os.rename(f"{folder}/{self._name}", f"{folder}/{self._name}{_ENDED}")
                else:
                    os.unlink(f"{folder}/{self._name}")
                    if os.listdir(folder) == [_HIDDEN_FROM_GIT]:
                        os.unlink(f"{folder}/{_HIDDEN_FROM_GIT}")
                    os.rmdir(folder)

    def _touch(self, folder: str) -> None:
        while True:
            with contextlib.suppress(FileExistsError):
                os.mkdir(folder, 0o700)
                with contextlib.suppress(OSError), open(f"{folder}/{_HIDDEN_FROM_GIT}", "wb") as patterns:
                    patterns.write(b"*\n")
            try:
                file = os.open(f"{folder}/{self._name}", os.O_WRONLY | os.O_CREAT, 0o600)
            except FileNotFoundError:
                if os.path.lexists(folder):
                    raise
                continue  # Another replica has just removed the folder.
            try:
                return os.utime(file)
            finally:
                os.close(file)

    def _is_held_by_another(self, folder: str) -> bool:
        earlier = [name for name, attempt in _leases(folder).items() if attempt < self._attempt]
        if not (renewals := [_touched_at(f"{folder}/{name}") for name in earlier if not name.endswith(_ENDED)]):
            return False
        return max(renewals) + self._seconds > (_touched_at(f"{folder}/{self._name}") or time.time())


class Fence:
    """Renews a lease in a thread of its own, since storage that hangs must not hang the supervisor."""

    def __init__(self, launch: "Record", account: pwd.struct_passwd, wake: int) -> None:
        """A zero byte is written to `wake` after each renewal."""
        self._lease, self._length, self._account, self._wake = Lease(launch), launch["lease_ms"], account, wake
        self.is_replaced = False
        self.safe_until = files.uptime() + int(self._length * _SAFE_PART)
        self._in_use, self._held = _thread.allocate_lock(), _thread.allocate_lock()
        self._in_use.acquire()
        self._held.acquire()
        _thread.start_new_thread(self._keep, ())

    def close(self) -> None:
        """Releases the lease. Call it when no process of the job is left."""
        self._in_use.release()
        self._held.acquire(timeout=_LEAVING_SECONDS)

    def _keep(self) -> None:
        with accounts.files_opened_as(self._account):
            while not self._in_use.acquire(timeout=self._length / _RENEWALS_PER_LEASE / 1000):
                if not self.is_replaced:
                    self._renew()
            self._lease.release()
        self._held.release()

    def _renew(self) -> None:
        with contextlib.suppress(OSError):
            began = files.uptime()
            if self._lease.renew():
                self.safe_until = began + int(self._length * _SAFE_PART)
            else:
                self.is_replaced = True
            os.write(self._wake, b"\0")


def _leases(folder: str) -> dict[str, int]:
    """Returns the attempt number of each lease in a folder.

    Opening the folder makes an NFS client ask its server afresh.
    """
    try:
        names = os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return {}
    return {name: int(attempt) for name in names if (attempt := name.partition("-")[0]).isdecimal()}


def _touched_at(path: str) -> float:
    """Returns when a file was last touched, or 0 if it is gone.

    It is opened, since `stat` may answer from an NFS client's cache.
    """
    try:
        with open(path, "rb") as file:
            return os.fstat(file.fileno()).st_mtime
    except OSError:
        return 0

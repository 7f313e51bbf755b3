"""Builds a project's Python environment with uv, in its owner's cache on this node."""

import fcntl
import os
import shutil
import sys
from pathlib import Path

from allot_agent.errands import caches
from allot_agent.errands.replica import Replica
from allot_agent.supervisor.child import LaunchError, make_own_folder


def build(replica: Replica, env: dict[str, str]) -> None:
    """Builds the environment.

    A snapshot's is built once. That of a workdir or a session is checked each time, and its project stays editable.
    """
    place, is_of_a_snapshot = replica.uv_environment, replica.has_fixed_files
    make_own_folder(str(replica.cache), replica.account, "--cache-dir")
    with replica.as_its_owner():
        path = os.pathsep.join([env["PATH"], os.environ["PATH"], str(Path(sys.executable).parent)])
        if not (program := shutil.which("uv", path=path)):
            raise LaunchError("uv was not found on the node; have an admin install it, or put it in the job's PATH")
        place.parent.mkdir(exist_ok=True)
        with caches.hold(place) as in_use:
            # The job inherits this, so that no agent on this host removes its environment while it runs.
            os.set_inheritable(os.dup(in_use.fileno()), True)
        lock, downloads = place.with_suffix(".lock").open("a"), caches.hold(replica.cache / caches.DOWNLOADS)
    with lock, downloads:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with replica.as_its_owner():
            if is_of_a_snapshot and (place / ".whole").exists():
                return
        command = [program, "sync", "--no-progress", *(["--no-editable"] if is_of_a_snapshot else [])]
        if replica.start_as_owner(command, env | {"UV_NO_SYNC": "0"}).wait():
            raise LaunchError("uv could not build its environment; its log says why")
        with replica.as_its_owner():
            (place / ".whole").touch()

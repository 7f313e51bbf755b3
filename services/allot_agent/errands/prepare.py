"""Gets a replica's files, secrets, environment and image ready, and then replaces itself with the job.

Running supervisors start this module by its name, so that must stay.
"""

import contextlib
import math
import os
import signal
import sys
from typing import NoReturn

from allot_agent.errands import uv
from allot_agent.errands.replica import Replica
from allot_agent.errands.replica_api import RefusedError, ReplicaApi
from allot_agent.errands.runtimes.registry import runtime_of
from allot_agent.errands.workspace import ignored_files, imports, namespace, origin_view
from allot_agent.errands.workspace.restore import restore
from allot_agent.errands.workspace.snapshots import snapshot_of
from allot_agent.supervisor import child, errands, variables
from allot_protocol.files.archives import ArchiveError
from allot_protocol.wire.replicas import Variables


def prepare(replica: Replica, error_pipe: int, variables_file: int) -> NoReturn:
    # However long the API is away, that is no reason for a job to fail.
    launch, api = replica.launch, ReplicaApi(replica, patience=math.inf)
    os.umask(0o022)
    try:
        given = api.ask(Variables, "GET", "/variables")
        variables.write(variables_file, given.model_dump(mode="json"))
        os.set_inheritable(variables_file, False)
        env = replica.environment(given.env, given.inherited)
        notices = "".join(f"[allot: {notice}]\n" for notice in _get_files(replica, api, env))
    except (RefusedError, ArchiveError) as error:
        raise child.LaunchError(str(error)) from None
    except OSError as error:
        cause = error.strerror or error
        raise child.LaunchError(f"its files could not be put in {launch['job_dir']!r} ({cause})") from None
    if notices and launch["session"]:
        env["ALLOT_NOTICES"] = notices.replace("\n", " ")
    else:
        print(notices, end="", flush=True)
    if launch["runner"]:
        errands.become(launch["runner"]["errand"], str(replica.folder), error_pipe, variables_file)
    with replica.as_its_owner():
        child.make_folders(launch)
    if launch["environment"] == "uv":
        uv.build(replica, env)
    if given.image_access:
        runtime_of(launch).get_image(replica, given.image_access)
    if launch["session"]:
        from allot_agent.errands.terminal_server import TerminalServer  # Slow to import.

        runtime_of(launch).check_workdir(replica)
        server = TerminalServer(replica, lambda: _exec_job(replica, {"TERM": "xterm-256color"} | env))
        os.close(error_pipe)
        os._exit(server.run())
    _exec_job(replica, env)


def _get_files(replica: Replica, api: ReplicaApi, env: dict[str, str]) -> list[str]:
    """Puts the job's files in place and points `env` at the snapshot. Returns the notices for the job's owner."""
    with snapshot_of(replica, api) as snapshot:
        with replica.as_its_owner():
            origin = replica.visible_origin if snapshot and snapshot.manifest.left_out else None
        if origin:
            origin_view.open_read_only(replica, origin)
        notices = restore(replica, api, snapshot) + (ignored_files.protect_other_views(replica) if snapshot else [])
        notices += ignored_files.make_writable(replica, origin, env) if origin else []
        if notices:
            api.tell("PUT", "/notices", {"items": [notice[:4000] for notice in notices]})
    if snapshot and runtime_of(replica.launch).sees_host_files:
        namespace.note(replica.folder)
        with replica.as_its_owner():
            env |= imports.from_the_snapshot(replica, snapshot.manifest, env)
    return notices


def _exec_job(replica: Replica, env: dict[str, str]) -> NoReturn:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    runtime_of(replica.launch).exec_job(replica, env)


def main(folder: str, error_pipe: str, variables_file: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.set_inheritable(int(error_pipe), False)
    with contextlib.suppress(OSError):
        os.get_exec_path()  # It imports a module.
    try:
        prepare(Replica(folder), int(error_pipe), int(variables_file))
    except Exception as error:
        child.report_launch_error(error, int(error_pipe))


if __name__ == "__main__":
    main(*sys.argv[1:])

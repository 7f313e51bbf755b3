"""Runs one replica of a Slurm job, and exits as its script did.

Running supervisors start this package by its name, so that must stay.
"""

import contextlib
import os
import pwd
import resource
import signal
import sys
from pathlib import Path
from typing import Any, NoReturn

from allot_agent.errands.slurm import host_names, namespaces
from allot_agent.errands.slurm.environment import environment
from allot_agent.errands.slurm.folder import RunnerFolder
from allot_agent.errands.slurm.script import BatchScript
from allot_agent.errands.slurm.signalling import Signaller
from allot_agent.errands.workspace import namespace
from allot_agent.steps.handle import StepServerHandle
from allot_agent.supervisor import child, files, variables
from allot_agent.supervisor.linux import processes

_SURVIVED = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
"""A script that cleans up with `pkill -f python` must not end its own job."""


def run(replica_folder: Path, error_pipe: int, variables_file: int) -> int:
    """Returns the job's exit code, or the negative of the signal that killed its script."""
    launch, given = files.read(str(replica_folder / files.LAUNCH)), variables.read(variables_file)
    assert launch is not None
    assert given is not None
    os.close(variables_file)
    directions = (replica_folder / files.RUNNER).open("rb")
    account = child.find_account(launch["account"])
    folder = RunnerFolder(launch["runner"], account)
    folder.fill(given, files.read(str(replica_folder.parent.parent / files.CREDENTIALS)) or {})
    renamed = _enter_namespaces(replica_folder, launch, folder, account)

    child.switch_to(account, 1)
    child.make_folders(launch)
    env = environment(launch, given, account, folder) | renamed
    script = BatchScript(launch, folder.script, env) if folder.script.exists() else None
    steps = StepServerHandle(
        node=env["SLURMD_NODENAME"],
        cpus=int(env["SLURM_CPUS_ON_NODE"]),
        memory_mb=launch["runner"]["megabytes"],
        lead=(launch["runner"]["master_address"], launch["port"]),
        commands=str(folder.commands),
        env=env,
        site_url=folder.site_url,
        ca_file=folder.ca_file,
    )
    if script:
        script.start(env | steps.variables, error_pipe)
    for number in _SURVIVED:
        signal.signal(number, lambda *_: None)
    os.close(error_pipe)

    signaller = Signaller(launch, steps, script)
    signaller.follow(directions)
    code = script.wait() if script else steps.wait(for_client=launch["runner"]["waits_for_client"])
    signaller.finish()
    steps.close()
    if script:
        script.close()
    return code


def _enter_namespaces(
    replica_folder: Path, launch: dict[str, Any], folder: RunnerFolder, account: pwd.struct_passwd
) -> dict[str, str]:
    """Enters the job's namespaces, and returns the variables to change if its nodes' names lead nowhere."""
    runner, index = launch["runner"], launch["replica"][2]
    plan, renamed = host_names.plan(runner["nodes"], runner["addresses"], index), {}
    # A mount may hide the agent's folder.
    agents = os.open(above := replica_folder.parent.parent, os.O_PATH)
    replica_folder = f"/proc/self/fd/{agents}" / replica_folder.relative_to(above)
    view = namespaces.enter(plan, folder, account)
    if not view.has_names:
        from allot_protocol.slurm.variables import node_variables  # Slow to import.

        renamed = node_variables(plan.stand_ins, index)
    namespace.note(replica_folder, renamed)
    print("".join(f"[allot: {fault}]\n" for fault in view.faults), end="", flush=True)
    if notices := [*view.faults, *view.remarks]:
        _tell_the_owner(replica_folder, notices)
    os.close(agents)
    return renamed


def _tell_the_owner(replica_folder: Path, notices: list[str]) -> None:
    """Adds notices to those that `allot why` shows. The job does not wait for an API that is away."""
    # These are slow to import.
    from allot_agent.errands.replica import Replica
    from allot_agent.errands.replica_api import RefusedError, ReplicaApi

    with contextlib.suppress(RefusedError, OSError):
        ReplicaApi(Replica(str(replica_folder)), patience=0).tell("PUT", "/notices", {"items": notices})


def _exit_as(code: int) -> NoReturn:
    """Dies of the script's signal, if it had one, since Slurm tells that from an exit code above 128."""
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)
    os._exit(code if code >= 0 else 128 - code)


def main(folder: str, error_pipe: str, variables_file: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    processes.take_name("allot-runner")
    os.set_inheritable(int(error_pipe), False)
    try:
        _exit_as(run(Path(folder), int(error_pipe), int(variables_file)))
    except child.LaunchError as error:
        child.report_launch_error(error, int(error_pipe))


if __name__ == "__main__":
    main(*sys.argv[1:])

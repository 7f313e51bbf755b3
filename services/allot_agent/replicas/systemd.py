"""Arranges with systemd, for an agent that runs as root, that jobs have cgroups and keep their shared memory."""

import logging
import os
import subprocess
from pathlib import Path

from allot_agent.supervisor import boot
from allot_agent.supervisor.linux import cgroup

_PROPERTIES = (
    *("Delegate=yes", "TasksMax=infinity", "OOMPolicy=continue", "OOMScoreAdjust=-1000"),
    # Tools that restart services after an upgrade of their libraries would end every job.
    "RefuseManualStop=yes",
    # At a shutdown only the main process is signalled, after the agent has ended and while storage is still there.
    *("KillMode=mixed", "TimeoutStopSec=10min", "Before=allot-agent.service allot.service"),
    "After=network-online.target remote-fs.target",
)
_FOR_LOGIND = Path("/run/systemd/logind.conf.d/50-allot.conf")

_log = logging.getLogger(__name__)


def delegate_cgroups() -> None:
    """Starts a unit that holds the jobs and outlives the agent's.

    It is needed since systemd owns the tree of cgroups v2.
    """
    if os.geteuid() == 0 and cgroup.is_under_systemd() and Path("/sys/fs/cgroup/cgroup.controllers").exists():
        if not (folder := Path("/sys/fs/cgroup", cgroup.UNIT)).exists():
            options = [f"--unit={folder.name}", "--description=Allot's jobs", "--service-type=exec", "--collect"]
            _run(
                "systemd-run",
                "--quiet",
                *options,
                *(f"--property={each}" for each in _PROPERTIES),
                *boot.command_for(boot.UNIT),
            )
        cgroup.vacate(str(folder), cgroup.SUPERVISORS)


def keep_shared_memory() -> None:
    """Keeps logind from deleting an account's shared memory and semaphores when the account's last login ends."""
    if os.geteuid() == 0 and cgroup.is_under_systemd() and not _FOR_LOGIND.exists():
        try:
            _FOR_LOGIND.parent.mkdir(exist_ok=True)
            _FOR_LOGIND.write_text("# Written by Allot's agent.\n[Login]\nRemoveIPC=no\n")
        except OSError as error:
            _log.warning("Cannot write %s, so set RemoveIPC=no in logind.conf: %s", _FOR_LOGIND, error)
        if subprocess.run(["systemctl", "--quiet", "is-active", "systemd-logind"]).returncode == 0:
            _run("systemctl", "kill", "--signal=HUP", "systemd-logind")


def _run(*command: str) -> None:
    if (result := subprocess.run(command, capture_output=True, text=True)).returncode:
        _log.warning("%s has failed: %s", command[0], result.stderr.strip())

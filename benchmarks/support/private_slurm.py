"""Runs a private Slurm with pretend GPUs, tuned for speed, for the benchmark and for the differential tests."""

import contextlib
import os
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

from .sites import until

NEEDS = "root, and Debian's slurmctld, slurmd, slurm-client and munge"
_COMMON = {
    "SlurmctldHost": "localhost(127.0.0.1)",
    "SlurmUser": "root",
    "MailProg": "/bin/true",
    "GresTypes": "gpu",
    "SelectType": "select/cons_tres",
    "SlurmdParameters": "config_overrides",
    "ReturnToService": 2,
    "SchedulerParameters": "batch_sched_delay=0,sched_min_interval=0",
    "Epilog": "/bin/true",  # With an epilog, the end of a job starts the next at once.
    "ProctrackType": "proctrack/pgid",
    "TaskPlugin": "task/none",
    "JobAcctGatherType": "jobacct_gather/none",
    "MpiDefault": "none",
    "SlurmctldDebug": "error",
    "SlurmdDebug": "error",
    "MaxJobCount": 100_000,
    "MaxArraySize": 10_001,
}


def can_run_slurm():
    return os.geteuid() == 0 and all(map(shutil.which, ("slurmctld", "slurmd", "sbatch", "munged")))


def restart_in_namespaces():
    """Runs this program again with the flag `--inside`, with mounts of its own and a network that is only loopback."""
    # Slurm resolves no name on a host whose only address is 127.0.0.1.
    network = 'ip link set lo up && ip address add 127.0.0.2/8 dev lo && exec "$@" --inside'
    os.execvp("unshare", ["unshare", "--net", "--mount", "sh", "-c", network, "sh", sys.executable, *sys.orig_argv[1:]])


def slurm(*command, env=None):
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"{' '.join(command)}: {result.stdout}{result.stderr}")
    return result.stdout.strip()


class PrivateSlurm:
    """Holds the folder and the daemons of one cluster. MUNGE runs from the start, and `start` runs Slurm itself."""

    def __init__(self, folder, stack):
        self.folder, self._stack = folder, stack
        os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
        (folder / "key").touch(0o400)
        (folder / "key").write_bytes(os.urandom(1024))
        own_files = [f"--{kind}-file={folder}/{kind}" for kind in ("key", "pid", "seed")]
        self.run_daemon("munged", "--foreground", "--num-threads=10", f"--socket={folder}/munge", *own_files)
        until((folder / "munge").exists, seconds=20)

    def run_daemon(self, *command):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self._stack.callback(self._stack.enter_context(subprocess.Popen(command, **quiet)).terminate)

    def configure(self, settings, nodes, partitions):
        """Writes the configuration. `nodes` and `partitions` hold the settings of each, by its name."""
        files = {"StateSaveLocation": "state", "SlurmdSpoolDir": "spool-%n"}
        files |= {f"Slurmctld{kind}File": f"slurmctld.{kind}" for kind in ("Pid", "Log")}
        files |= {f"Slurmd{kind}File": f"%n.{kind}" for kind in ("Pid", "Log")}
        own = {name: self.folder / file for name, file in files.items()} | {"AuthInfo": f"socket={self.folder}/munge"}
        lines, devices = [{name: value} for name, value in (_COMMON | own | settings).items()], []
        for port, (name, node) in enumerate(nodes.items(), 7001):
            lines.append({"NodeName": name, "NodeAddr": "127.0.0.1", "Port": port, **node})
            _, *kind, count = node["Gres"].split(":")
            for gpu in range(int(count)):
                os.mknod(self.folder / f"{name}-gpu{gpu}", stat.S_IFCHR, os.stat(os.devnull).st_rdev)  # noqa: PTH116
            device = {"NodeName": name, "Name": "gpu", "File": f"{self.folder}/{name}-gpu[0-{int(count) - 1}]"}
            devices.append(device | ({"Type": kind[0]} if kind else {}))
        self.write("slurm.conf", lines + [{"PartitionName": name, **each} for name, each in partitions.items()])
        self.write("gres.conf", devices)
        self.write("cgroup.conf", [{"CgroupPlugin": "cgroup/v1"}])

    def write(self, name, lines):
        text = "".join(" ".join(f"{key}={value}" for key, value in line.items()) + "\n" for line in lines)
        (self.folder / name).write_text(text)

    def start(self, nodes):
        self.run_daemon("slurmctld", "-D", "-c")
        for name in nodes:
            self.run_daemon("unshare", "--uts", "sh", "-c", f"hostname {name} && exec slurmd -D -c -N {name}")
        states = ["sinfo", "--noheader", "--format=%t"]
        until(lambda: set(subprocess.run(states, capture_output=True, text=True).stdout.split()) == {"idle"}, 0.2, 60)
        self._stack.callback(cancel_all)


def cancel_all():
    if users := set(slurm("squeue", "--noheader", "--format=%u").split()):
        for user in users:
            slurm("scancel", f"--user={user}")
        until(lambda: not slurm("squeue", "--noheader"), 0.2)


@contextlib.contextmanager
def private_slurm():
    """Yields a cluster that is yet to be configured and started, and sets SLURM_CONF for this process."""
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as daemons:
        (folder := Path(name)).chmod(0o755)
        yield PrivateSlurm(folder, daemons)

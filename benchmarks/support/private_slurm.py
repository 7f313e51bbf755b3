"""Runs a private Slurm with one node of pretend GPUs, tuned for speed."""

import contextlib
import os
import shutil
import stat
import subprocess
import tempfile
from pathlib import Path

from support.sites import until

GPUS = 8
NEEDS = "root, and Debian's slurmctld, slurmd, slurm-client and munge"


def can_run_slurm():
    return os.geteuid() == 0 and all(map(shutil.which, ("slurmctld", "slurmd", "sbatch", "munged")))


def _settings(folder):
    files = {"StateSaveLocation": "state", "SlurmdSpoolDir": "spool"}
    files |= {
        f"{daemon}{kind}File": f"{daemon}.{kind}" for daemon in ("Slurmctld", "Slurmd") for kind in ("Pid", "Log")
    }
    plain = {
        "ClusterName": "benchmark",
        "SlurmctldHost": "localhost(127.0.0.1)",
        "SlurmUser": "root",
        "AuthInfo": f"socket={folder}/munge",
        "MailProg": "/bin/true",
        "GresTypes": "gpu",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_Core",
        "SlurmdParameters": "config_overrides",
        "ReturnToService": 2,
        "PreemptType": "preempt/partition_prio",
        "PreemptMode": "REQUEUE",
    }
    tuned = {
        "SchedulerParameters": "batch_sched_delay=0,sched_min_interval=0",
        "Epilog": "/bin/true",  # With an epilog, the end of a job starts the next at once.
        "ProctrackType": "proctrack/pgid",
        "TaskPlugin": "task/none",
        "JobAcctGatherType": "jobacct_gather/none",
        "MpiDefault": "none",
        "SlurmctldDebug": "error",
        "SlurmdDebug": "error",
        "MinJobAge": 5,
        "MaxJobCount": 100_000,
    }
    lines = [f"{name}={value}" for name, value in (plain | tuned).items()]
    lines += [f"{name}={folder}/{file}" for name, file in files.items()]
    return [
        *lines,
        f"NodeName=node NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=64 RealMemory=16000 Gres=gpu:{GPUS}",
        "PartitionName=low Nodes=node Default=YES PriorityTier=1 GraceTime=0",
        "PartitionName=high Nodes=node PriorityTier=10",
    ]


def slurm(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


@contextlib.contextmanager
def private_slurm():
    """Starts Slurm's daemons, sets SLURM_CONF for this process, and yields their folder."""
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as daemons:
        (folder := Path(name)).chmod(0o755)
        for gpu in range(GPUS):
            os.mknod(folder / f"gpu{gpu}", stat.S_IFCHR, os.stat(os.devnull).st_rdev)  # noqa: PTH116
        (folder / "key").touch(0o400)
        (folder / "key").write_bytes(os.urandom(1024))
        (folder / "slurm.conf").write_text("\n".join([*_settings(folder), ""]))
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-{GPUS - 1}]\n")
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        os.environ["SLURM_CONF"] = str(folder / "slurm.conf")

        def start(*command):
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            daemons.callback(daemons.enter_context(subprocess.Popen(command, **quiet)).terminate)

        own_files = [f"--{kind}-file={folder}/{kind}" for kind in ("key", "pid", "seed")]
        start("munged", "--foreground", "--num-threads=10", f"--socket={folder}/munge", *own_files)
        until((folder / "munge").exists, seconds=20)
        start("slurmctld", "-D", "-c")
        start("slurmd", "-D", "-c", "-N", "node")
        state = ["sinfo", "--noheader", "--partition=low", "--format=%t"]
        until(lambda: subprocess.run(state, capture_output=True, text=True).stdout.strip() == "idle", 0.2, 60)
        try:
            yield folder
        finally:
            slurm("scancel", "--user=root")
            until(lambda: not slurm("squeue", "--noheader"), 0.2)

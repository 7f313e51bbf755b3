"""Starts the tests' cluster under Debian's Slurm, with accounting. It must run in namespaces of its own."""

import contextlib
import os
import resource
import socket
import subprocess
from pathlib import Path

from benchmarks.support.private_slurm import cancel_all, private_slurm, slurm
from benchmarks.support.sites import until
from tests.slurm import cluster
from tests.slurm.shell import Shell

UID = 4321
_SETTINGS = {
    "ClusterName": cluster.NAME,
    "FirstJobId": cluster.FIRST_JOB_ID,
    "SelectTypeParameters": "CR_Core_Memory",
    "DefMemPerCPU": cluster.MEGABYTES // cluster.CPUS,
    "ProctrackType": "proctrack/linuxproc",
    "SchedulerParameters": "batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=2",
    "KillWait": 2,
    "EnforcePartLimits": "ALL",
    "PriorityType": "priority/multifactor",
    "AccountingStorageType": "accounting_storage/slurmdbd",
    "AccountingStorageEnforce": "associations,qos",
    "AccountingStorageTRES": "gres/gpu",
    "AccountingStoreFlags": "job_comment",
}


class SlurmShell(Shell):
    pause = 0.5

    def __init__(self):
        env = {"PATH": "/usr/bin:/bin", "SLURM_CONF": os.environ["SLURM_CONF"], "USER": cluster.USER}
        super().__init__(env, user=UID, group=UID, extra_groups=[])

    def is_in(self, state, job_id):
        queued = slurm("squeue", "--noheader", "--format=%t", f"--jobs={job_id}").split()
        if state == "running":
            return "R" in queued
        # The accounts follow some seconds later. Until then a job has no end, or is called "allocation".
        rows = slurm("sacct", "--noheader", "--format=jobname,end", f"--jobs={job_id}") if not queued else ""
        return bool(rows) and "Unknown" not in rows and "allocation" not in rows

    def cancel_all(self):
        cancel_all()


@contextlib.contextmanager
def real_slurm():
    # Every step closes each possible descriptor in turn.
    resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
    with private_slurm() as private:
        # The user is an ordinary one, since Slurm lets root do more and answers root differently.
        _overlay(private.folder, "/etc/passwd", f"{cluster.USER}:x:{UID}:{UID}::/tmp:/bin/bash\n")
        _overlay(private.folder, "/etc/group", f"{cluster.USER}:x:{UID}:\n")
        _overlay(private.folder, "/etc/hosts", f"127.0.0.1 {' '.join(cluster.NODES)}\n")
        nodes, partitions = {}, {}
        for name, node in cluster.NODES.items():
            nodes[name] = {"CPUs": cluster.CPUS, "RealMemory": cluster.MEGABYTES, "Features": node.gpu_type}
            nodes[name] |= {"Gres": f"gpu:{node.gpu_type}:{node.gpus}", "CoresPerSocket": cluster.CPUS}
            members = ",".join(name for name, other in cluster.NODES.items() if other.partition == node.partition)
            partitions.setdefault(node.partition, {"Nodes": members, "Default": "NO" if partitions else "YES"})
        # A requeued job waits until its credential has expired, which by default takes two minutes.
        munge = {"AuthInfo": f"socket={private.folder}/munge,cred_expire=10"}
        private.configure(_SETTINGS | munge | {"AccountingStoragePass": private.folder / "munge"}, nodes, partitions)
        _start_accounting(private)
        private.start(nodes)
        yield private


def _overlay(folder, path, more_lines):
    (copy := folder / Path(path).name).write_text(Path(path).read_text() + more_lines)
    subprocess.run(["mount", "--bind", copy, path], check=True)


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _start_accounting(private):
    data = private.folder / "mariadb"
    slurm("mariadb-install-db", "--no-defaults", f"--datadir={data}", "--skip-test-db", "--skip-name-resolve")
    server = ["mariadbd", "--no-defaults", "--user=root", "--skip-grant-tables", "--bind-address=127.0.0.1"]
    private.run_daemon(*server, f"--datadir={data}", f"--socket={data}/socket", "--innodb-flush-log-at-trx-commit=0")
    until(lambda: _is_listening(3306), 0.1, 60)
    settings = {"DbdHost": "localhost", "SlurmUser": "root", "AuthInfo": f"socket={private.folder}/munge"}
    settings |= {"StorageType": "accounting_storage/mysql", "StorageHost": "127.0.0.1", "StorageUser": "root"}
    settings |= {"PidFile": private.folder / "slurmdbd.pid", "LogFile": private.folder / "slurmdbd.log"}
    private.write("slurmdbd.conf", [{name: value} for name, value in settings.items()])
    (private.folder / "slurmdbd.conf").chmod(0o600)
    private.run_daemon("slurmdbd", "-D")
    until(lambda: _is_listening(6819), 0.1, 60)
    _add("cluster", cluster.NAME)
    for qos in cluster.QOS[1:]:
        _add("qos", qos)
    here = f"Cluster={cluster.NAME}"
    for account, share in cluster.SHARES.items():
        _add("account", account, here, f"Fairshare={share}", f"QOS={','.join(cluster.QOS)}")
    accounts = cluster.OWN_ACCOUNTS
    _add("user", cluster.USER, here, f"Account={','.join(accounts)}", f"DefaultAccount={accounts[0]}")


def _add(*words):
    slurm("sacctmgr", "--immediate", "add", *words)

"""Runs a Slurm job's step servers on this machine with no site, and shell commands as that job's script."""

import contextlib
import os
import socket
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

from allot.cli.slurm.links import make_links
from allot_agent.steps.handle import StepServerHandle
from allot_protocol.slurm import step_sockets


class Job:
    """Has two nodes, each with 4 CPUs and 2 GPUs. They are named by addresses, so that MPI looks up no name.

    `route` turns the first node's address into the one that the second dials.
    """

    NODES = ("127.0.0.1", "127.0.0.2")

    def __init__(self, folder: Path, route: Callable[[tuple], tuple] = lambda lead: lead, node_variables=None) -> None:
        self.folder = folder
        make_links(commands := folder / "bin")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.lead = probe.getsockname()
        self.handles, envs, own_variables = [], [], node_variables or ({}, {})
        for replica, node in enumerate(self.NODES):
            env = {
                "PATH": f"{commands}:/usr/bin:/bin",
                "HOME": str(folder),
                "CUDA_VISIBLE_DEVICES": "0,1",
                "ALLOT_JOB_ID": "7",
                "ALLOT_ATTEMPT": "1",
                "ALLOT_REPLICA": str(replica),
                "ALLOT_REPLICAS": "2",
                "ALLOT_CHECKPOINT_DIR": str(folder / "checkpoint"),
                step_sockets.KEY: "secret",
                "SLURM_JOB_ID": "7",
                "SLURM_JOBID": "7",
                "SLURM_JOB_NUM_NODES": "2",
                "SLURM_NNODES": "2",
                **dict.fromkeys(("SLURM_NODELIST", "SLURM_JOB_NODELIST"), ",".join(self.NODES)),
                "SLURM_TASKS_PER_NODE": "2(x2)",
                "SLURM_JOB_CPUS_PER_NODE": "4(x2)",
                "SLURMD_NODENAME": node,
                "SLURM_JOB_GPUS": ("0,1", "6,7")[replica],
                "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
                **own_variables[replica],
                **{name: value for name, value in os.environ.items() if name == "PYTHONPYCACHEPREFIX"},
            }
            lead = route(self.lead) if replica else self.lead
            given = {"node": node, "cpus": 4, "memory_mb": 1000, "lead": lead, "commands": str(commands)}
            self.handles.append(StepServerHandle(**given, env=env))
            envs.append(env | self.handles[-1].variables)
        self.env = envs[0]

    def start(self, script: str, **options) -> subprocess.Popen:
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        return subprocess.Popen(["bash", "-c", script], env=self.env, cwd=self.folder, **streams)

    def run(self, script: str) -> subprocess.CompletedProcess:
        with self.start(script, text=True) as process:
            try:
                output, errors = process.communicate(timeout=50)
            finally:
                process.kill()
        return subprocess.CompletedProcess(script, process.returncode, output, errors)

    def lines(self, script: str) -> list[str]:
        """Returns the sorted output of a script that succeeds."""
        result = self.run(script)
        assert result.returncode == 0, result.stderr
        return sorted(result.stdout.splitlines())


@contextlib.contextmanager
def running_job(folder: Path, **options) -> Iterator[Job]:
    job = Job(folder, **options)
    try:
        yield job
    finally:
        for handle in job.handles:
            handle.close()

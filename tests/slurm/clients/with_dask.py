"""Computes on a worker that dask-jobqueue has submitted."""

import os
from pathlib import Path

import dask
from dask.distributed import Client
from dask_jobqueue import SLURMCluster


def square(number, folder):
    from progress import wait_for_preemption

    wait_for_preemption(folder, "worker")
    return number**2, os.environ["SLURM_RESTART_COUNT"]


if __name__ == "__main__":
    # By default Dask cancels the job of a worker that has been away for 15 s.
    dask.config.set({"distributed.deploy.lost-worker-timeout": "10m"})
    scheduler = {"host": "127.0.0.1", "dashboard_address": None}
    worker = {"cores": 1, "memory": "2GB", "nanny": False, "worker_extra_args": ["--no-dashboard", "--host=127.0.0.1"]}
    job = {"queue": "main", "account": "physics", "walltime": "01:00:00", "job_extra_directives": ["--gres=gpu:1"]}
    with SLURMCluster(n_workers=1, scheduler_options=scheduler, **worker, **job) as cluster, Client(cluster) as client:
        print(client.gather(client.map(square, range(3), folder=Path.cwd())))

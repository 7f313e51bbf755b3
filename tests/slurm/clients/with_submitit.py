"""Runs an array of two jobs, each with two tasks, which checkpoint and requeue themselves."""

import json
from pathlib import Path

import submitit
from progress import wait_for_preemption


class Counter(submitit.helpers.Checkpointable):
    """Counts its calls, which only a checkpoint carries from one attempt to the next."""

    calls = 0

    def __call__(self, folder, member):
        self.calls += 1
        task = submitit.JobEnvironment()
        wait_for_preemption(folder, f"{member}-{task.global_rank}")
        return {"member": member, "rank": task.global_rank, "node": task.hostname, "calls": self.calls}


executor = submitit.AutoExecutor("logs")
executor.update_parameters(nodes=2, tasks_per_node=1, gpus_per_node=1, timeout_min=60, slurm_signal_delay_s=20)
jobs = executor.map_array(Counter(), [Path.cwd()] * 2, ["a", "b"])
print(json.dumps([result for job in jobs for result in job.results()]))

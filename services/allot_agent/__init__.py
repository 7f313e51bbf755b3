"""The agent runs on each GPU host, as Slurm's slurmd or Kubernetes' kubelet does.

It finds the GPUs, runs each replica under a supervisor that outlives it, and reports to the scheduler.
"""

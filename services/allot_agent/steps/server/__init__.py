"""The step server, of which each node of a Slurm job has one."""

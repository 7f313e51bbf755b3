"""`srun` and `salloc`, which are clients of the step servers in a job."""

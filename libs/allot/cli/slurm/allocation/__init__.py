"""Turns the options that sbatch, srun and salloc share into a job, and submits it."""

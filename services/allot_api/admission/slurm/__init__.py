"""Translates what sbatch, salloc and srun ask for into a job's own fields, by the site's `slurm:` settings."""

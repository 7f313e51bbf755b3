"""Describes a job in Slurm's own terms, for Slurm's commands, the API and the nodes to share.

It needs only the standard library, so that `sbatch` starts quickly.
"""

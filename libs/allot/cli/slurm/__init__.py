"""Slurm's commands, such as `sbatch` and `squeue`, as clients of an Allot site.

One launcher stands behind all of them, and `main.py` chooses by the name that it was called by. Tools call these
commands in loops, so they import neither Click nor pydantic.
"""

"""The runner, which every replica of a job from sbatch, salloc or srun runs in place of a command.

It gives the job Slurm's commands and its nodes' names, becomes the job's owner, and then stays to serve the job's steps
and to pass on its signals. On the first node it also runs the batch script. It imports no slow library.
"""

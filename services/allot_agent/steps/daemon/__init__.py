"""The process that runs one step's tasks on one node, as slurmstepd does in Slurm."""

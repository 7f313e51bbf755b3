"""The list of Slurm's commands that Allot provides."""

PROGRAMS = {
    "sbatch": "sbatch.command",
    "srun": "steps.srun",
    "salloc": "steps.salloc",
    "squeue": "queries.squeue",
    "scancel": "control.scancel",
    "sacct": "queries.sacct",
    "sinfo": "queries.sinfo",
    "scontrol": "control.scontrol",
    "sshare": "queries.sshare",
    "sacctmgr": "queries.sacctmgr",
}
"""The module of each, below `allot.cli.slurm`. It has a `COMMAND` and a `main`, and is imported only when it runs."""

VERSION = "22.05.8"
"""The release of Slurm whose behaviour the commands follow, and which they report to tools that ask."""

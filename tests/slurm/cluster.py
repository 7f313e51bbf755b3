"""Describes the cluster that the Slurm tests run on, which is the same under Allot and under a real Slurm."""

from typing import NamedTuple


class Node(NamedTuple):
    partition: str
    gpu_type: str
    gpus: int


NAME = "lab"
NODES = {"gpu1": Node("main", "h100", 8), "gpu2": Node("main", "h100", 8), "old1": Node("legacy", "a100", 4)}
CPUS, MEGABYTES = 64, 256_000
SHARES = {"physics": 3, "biology": 1, "chemistry": 1}
USER, OWN_ACCOUNTS = "ada", ("physics", "biology")
QOS = ("normal", "long")
FIRST_JOB_ID = 700_001
"""Ids are so high that no other number in a command's output looks like one."""

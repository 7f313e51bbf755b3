"""Holds what a node's step server is told at its start."""

from typing import NamedTuple


class Settings(NamedTuple):
    """Describes the job's part of this node, and how to reach the first node."""

    node: str
    cpus: int
    memory_mb: int
    lead: tuple[str, int]
    commands: str
    """The folder of Slurm's commands."""
    key: str
    site_url: str | None
    ca_file: str | None
    """The file of the authority that has signed the site's certificate."""
    env: dict[str, str]
    """The job's variables on this node."""

    @property
    def job_id(self) -> str:
        return self.env["ALLOT_JOB_ID"]

    @property
    def replica(self) -> int:
        return int(self.env["ALLOT_REPLICA"])

    @property
    def replicas(self) -> int:
        return int(self.env["ALLOT_REPLICAS"])

    @property
    def gpus(self) -> list[str]:
        """The job's GPUs on this node, as CUDA_VISIBLE_DEVICES names them."""
        return self.env.get("CUDA_VISIBLE_DEVICES", "").replace(",", " ").split()

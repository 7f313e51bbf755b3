"""What the API shows to Slurm's commands: the site under its Slurm names, and a Slurm job's dry run and files."""

import posixpath
import re

from allot_protocol.base.units import Duration
from allot_protocol.slurm.file_patterns import Names, default_output, expand
from allot_protocol.views.base import View
from allot_protocol.views.job_fields import SlurmJob
from allot_protocol.views.jobs import DryRun, Job

__all__ = ["Account", "Partition", "Qos", "SlurmDryRun", "SlurmJob", "SlurmNames", "output_files"]


class Partition(View):
    """A name by which Slurm's commands choose clusters."""

    name: str
    """The partition's name."""
    clusters: list[str]
    """The clusters that it stands for."""
    is_default: bool
    """Whether a job that names no partition gets it."""
    default_time: Duration | None
    """The time limit of a job that gives none."""
    max_time: Duration | None
    """The longest time limit that a job may have."""
    qos: str | None
    """The QOS of a job that names none."""


class Account(View):
    """A name by which Slurm's commands choose a budget."""

    name: str
    """The account's name."""
    budget: str
    """The path of the budget that it stands for."""
    is_leaf: bool
    """Whether that budget has no children."""


class Qos(View):
    """A name by which Slurm's commands choose a class."""

    name: str
    """The name of the QOS."""
    job_class: str | None
    """The class that it stands for, if any."""


class SlurmNames(View):
    """The names by which Slurm's commands know the site's clusters, budgets, classes and GPUs."""

    cluster_name: str
    """The name of the whole site."""
    partitions: list[Partition]
    """The partitions."""
    accounts: list[Account]
    """The accounts, depth first. Of several names for one budget, the first is its usual one."""
    qos: list[Qos]
    """The qualities of service."""
    features: dict[str, list[str]]
    """The clusters that have each feature which a constraint can name."""
    gres_types: dict[str, list[str]]
    """The clusters that have each type of GPU."""
    default_account: str | None
    """The account that pays for a job of the caller's that names none."""
    max_array_size: int
    """One more than the highest index that an array may have."""
    def_mem_per_cpu: int | None
    """The MiB of memory for each CPU of a job that names no memory."""
    def_mem_per_gpu: int | None
    """The MiB of memory for each GPU of a job that names no memory."""

    def gres_type_of(self, cluster: str) -> str | None:
        """Return the type of a cluster's whole GPUs. The name of a MIG profile is like 1g.10gb."""
        types = (name for name, clusters in self.gres_types.items() if cluster in clusters)
        return next((name for name in types if not re.search(r"[0-9]g\.[0-9]", name)), None)


class SlurmDryRun(DryRun):
    """What the scheduler would do with a Slurm job, or with an array's first member, were it submitted now."""

    slurm: SlurmJob
    """Its record, as admission would complete it."""
    replicas: int
    """The number of its nodes."""
    cpus: int
    """The number of CPUs that Slurm would count for it over all nodes."""


def output_files(job: Job, account: str | None) -> dict[str, str]:
    """Return the paths of a batch job's `output` and, if they go elsewhere, its `errors`.

    There are none for a reader from whom they are hidden. `account` is the Unix account that the job runs as.
    """
    if not ((record := job.slurm) and record.script and job.workdir):
        return {}
    node = job.attempts[-1].placement[0].node if job.attempts else None
    names = Names(job.id, job.name or "", account or "%u", node, record.array_job_id, record.array_index)
    patterns = {"output": record.output or default_output(record.array_job_id is not None), "errors": record.error}
    return {kind: posixpath.join(job.workdir, expand(each, names)) for kind, each in patterns.items() if each}

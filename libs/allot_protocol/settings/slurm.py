"""Defines the `slurm:` section of site.yaml, which maps the names of a site's former Slurm to Allot's."""

from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from allot_protocol.base.fields import BudgetPath, Input, Label, Name, about_field
from allot_protocol.base.units import AtLeastASecond, Size
from allot_protocol.jobs.field_types import MigProfile
from allot_protocol.settings.clusters import ClusterSpec

USUAL_QOS = "normal"
"""The QOS that every Slurm has."""


def _none_if_unlimited(written: object) -> object:
    return None if str(written).lower() in ("unlimited", "infinite") else written


_TimeLimit = Annotated[AtLeastASecond | None, BeforeValidator(_none_if_unlimited)]


class ClusterChoice(Input):
    """Chooses the clusters that meet all of its fields. With no field it chooses every cluster."""

    clusters: list[Name] = Field([], max_length=100)
    """Only these clusters, the preferred one first."""
    gpu_types: list[Label] = Field([], max_length=100)
    """Only the clusters with one of these types of GPU."""
    labels: dict[Name, Label] = Field({}, max_length=20)
    """Only the clusters with all of these labels."""

    @field_validator("clusters", "gpu_types", mode="before")
    @classmethod
    def _one_entry_needs_no_list(cls, entries: Any) -> Any:
        return [entries] if isinstance(entries, str) else entries

    def among(self, clusters: Sequence[ClusterSpec]) -> list[str]:
        """Returns the names of the clusters that it chooses."""
        apt = [
            each.name
            for each in clusters
            if (not self.gpu_types or each.gpu_type in self.gpu_types) and self.labels.items() <= each.labels.items()
        ]
        return [name for name in dict.fromkeys(self.clusters) if name in apt] if self.clusters else apt


class PartitionSpec(ClusterChoice):
    """A partition, with its clusters and its limits."""

    default_time: _TimeLimit = None
    """The time limit of a job that gives none. By default it is `max_time`."""
    max_time: _TimeLimit = None
    """The longest time limit that a job may ask for."""
    qos: Name | None = None
    """The QOS of a job that names none."""

    @model_validator(mode="after")
    def _default_is_allowed(self) -> Self:
        if self.default_time and self.max_time and self.default_time > self.max_time:
            raise about_field("default_time", "it is longer than max_time", "Lower it.")
        return self


class GresType(ClusterChoice):
    """A type of GPU, as `--gres=gpu:TYPE:1` names it."""

    mig: MigProfile | None = None
    """The MIG profile that the type stands for, in the place of a whole GPU."""


def _short_for(field: str) -> BeforeValidator:
    """Lets a name, or a list of names, stand for a mapping with only this field."""
    return BeforeValidator(lambda written: {field: written} if isinstance(written, str | list) else written or {})


class SlurmSettings(Input):
    """The names by which Slurm's commands know the site.

    A budget's path or unique last name, a cluster's name, a class and a GPU type need no entry.
    """

    cluster_name: Name = "allot"
    """The name of the whole site, as in SLURM_CLUSTER_NAME."""
    accounts: dict[Name, BudgetPath] = Field({}, max_length=10_000)
    """The budget that each account stands for."""
    default_accounts: dict[Name, BudgetPath] = Field({}, max_length=100_000)
    """The account of each user's jobs that name none."""
    partitions: dict[Name, Annotated[PartitionSpec, _short_for("clusters")]] = Field({}, max_length=1000)
    """The clusters that each partition stands for."""
    default_partition: Name | None = None
    """The partition of a job that names none. By default it is the first."""
    qos: dict[Name, Annotated[Name | None, BeforeValidator(lambda name: name or None)]] = Field({}, max_length=1000)
    """The class that each QOS stands for. One with no class is accepted, and changes nothing."""
    features: dict[Label, Annotated[ClusterChoice, _short_for("gpu_types")]] = Field({}, max_length=1000)
    """The GPU types or labels that each feature of `--constraint` stands for."""
    gres_types: dict[Label, Annotated[GresType, _short_for("gpu_types")]] = Field({}, max_length=1000)
    """The GPU types or the MIG profile that each type in `--gres` and `--gpus` stands for."""
    ignored_gres: list[Name] = Field([], max_length=100)
    """Generic resources other than GPUs, such as scratch space, that jobs may ask for and that nobody counts."""
    def_mem_per_cpu: Size | None = None
    """The memory for each CPU of a job that names no memory. By default a job gets its part of the node."""
    def_mem_per_gpu: Size | None = None
    """The memory for each GPU of a job that names no memory. It comes before `def_mem_per_cpu`."""
    mail_domain: Label | None = None
    """The domain of a `--mail-user` that has none. By default it is the only one of `notifications.mail_domains`."""

    @field_validator("accounts", "qos", "features", "gres_types")
    @classmethod
    def _differ_in_more_than_case(cls, entries: dict[str, Any]) -> dict[str, Any]:
        first: dict[str, str] = {}
        for name in entries:
            if (other := first.setdefault(name.lower(), name)) != name:
                raise about_field(name, f"it differs from '{other}' only in letter case", "Keep one.")
        return entries

    def partition_with(self, cluster: str, listed: str | None, clusters: Sequence[ClusterSpec]) -> str:
        """Returns the first of a job's partitions, which have commas between them, that holds this cluster."""

        def holds_it(name: str) -> bool:
            return cluster in (self.partitions[name].among(clusters) if name in self.partitions else [name])

        return next(filter(holds_it, (listed or "").split(",")), cluster)

"""Defines the clusters, regions and datasets of site.yaml, and the weights by which jobs choose among clusters."""

import contextlib
import itertools
import re
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from allot_core.api.model import ClusterInfo, Geography, Weights
from allot_protocol.base import node_ranges
from allot_protocol.base.fields import Input, Integer, Label, Name, Number, OnDisconnect, Region, about_field, fold
from allot_protocol.base.node_ranges import NodeRanges
from allot_protocol.base.units import Bytes, Size
from allot_protocol.settings.series import Rate, SeriesSpec, as_series

_Weight = Annotated[Number, Field(ge=0, le=1_000_000)]
_USUAL = Weights()
_MOST_IN_TOPOLOGIES = 500_000


class ClusterSpec(Input):
    """A pool of like nodes."""

    name: Name
    """The cluster's name."""
    gpu_type: Label | None = None
    """The type of its GPUs, by which jobs may choose it."""
    region: Region | None = None
    """The region that it lies in."""
    nodes: Integer = Field(0, ge=0, le=100_000)
    """How many nodes are planned. Jobs that fit the plan are accepted before the nodes have joined."""
    gpus_per_node: Integer = Field(8, ge=0, le=1024)
    """The GPUs of each planned node."""
    on_disconnect: OnDisconnect = "continue"
    """What a job does when its node is cut off, unless the job says."""
    labels: dict[Name, Label] = Field({}, max_length=100)
    """Its labels, by which jobs may choose it."""
    datasets: list[Name] = Field([], max_length=10_000)
    """The datasets that it holds a copy of."""
    topology: dict[Name, dict[Name, NodeRanges]] = Field({}, max_length=10)
    """The nodes that carry each value of a label such as `rack` or `switch`, by label and then by value."""
    price: Rate | None = None
    """The price of a GPU-hour, as a number or a time series."""
    carbon: Rate | None = None
    """The grams of CO2 for each kWh, as a number or a time series."""
    watts_per_gpu: Number | None = Field(None, gt=0, le=100_000)
    """The power that one GPU draws, with its part of the host and the cooling."""

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        if self.carbon is not None and self.watts_per_gpu is None:
            raise about_field("carbon", "it counts for each kWh", "Give `watts_per_gpu` too, such as 1000.")
        # Some sources write -999 for a missing value, and flexible work would flock to that hour.
        if (least := min(self.carbon.values) if isinstance(self.carbon, SeriesSpec) else self.carbon or 0) < 0:
            raise about_field("carbon", f"it has {least:g}, which is below zero", "Give grams of CO2 for each kWh.")
        labels = self.node_labels()
        for label, domains in self.topology.items():
            for domain, node in ((domain, node) for domain, nodes in domains.items() for node in nodes):
                if labels[node][label] != domain:
                    cause = f"{node} is in {label} {labels[node][label]} too"
                    raise about_field(("topology", label, domain), cause, "Keep one.")
        return self

    def node_labels(self) -> dict[str, dict[str, str]]:
        labels: dict[str, dict[str, str]] = {}
        for label, domains in self.topology.items():
            for domain, nodes in domains.items():
                for node in nodes:
                    labels.setdefault(node, {})[label] = domain
        return labels

    def as_cluster_info(self, store_region: str | None) -> ClusterInfo:
        return ClusterInfo(
            *(self.region, store_region, self.gpu_type, self.labels, frozenset(self.datasets)),
            *(as_series(self.price), as_series(self.carbon), self.watts_per_gpu, self.node_labels()),
        )


def with_bounded_topology(clusters: Any) -> Any:
    """Counts the nodes in all the ranges that clusters are written with, before any of them is expanded."""
    tables = [value for each in _entries(clusters) for key, value in _pairs(each) if fold(key) == "topology"]
    domains = (nodes for table in tables for _, label in _pairs(table) for _, nodes in _pairs(label))
    total = 0
    for written in (each for nodes in domains for each in _entries(nodes) if isinstance(each, str)):
        with contextlib.suppress(ValueError):  # Its own field refuses it, and says where it stands.
            total += node_ranges.count([written])
        if total > _MOST_IN_TOPOLOGIES:
            raise ValueError(f"their topologies name more than {_MOST_IN_TOPOLOGIES:,} nodes: check the numbers")
    return clusters


def _entries(written: object) -> list[object]:
    return written if isinstance(written, list) else [written]


def _pairs(written: object) -> Iterable[tuple[object, object]]:
    return written.items() if isinstance(written, dict) else ()


class RegionSpec(Input):
    """A region in which data may be bound to stay. It needs an entry only to give one of these fields."""

    name: Label
    """The region's name."""
    latitude: Number | None = Field(None, ge=-90, le=90)
    """Its latitude in degrees, from which distances are worked out."""
    longitude: Number | None = Field(None, ge=-180, le=180)
    """Its longitude in degrees."""
    store: Label | None = None
    """A folder on the API's hosts, on storage in this region, for the logs and files of attempts that run here."""
    bucket: Label | None = None
    """A bucket like `s3://BUCKET/PREFIX`. Logs and files then go there, and only gather in the folder."""
    backups: Label | None = None
    """A folder on other storage in this region, for its store's part of each backup. By default `STORE/backups`."""

    @model_validator(mode="after")
    def _is_a_store(self) -> Self:
        for field, path in (("store", self.store), ("backups", self.backups)):
            if path is not None and not (path.startswith("/") and ".." not in path.split("/")):
                remedy = f"Give a folder's whole path, like /mnt/{self.name}/allot."
                remedy += " A bucket goes in `bucket`, beside it." if field == "store" else ""
                raise about_field(field, "it is not an absolute path", remedy)
        if self.backups and not self.store:
            raise about_field("backups", "the region has no store to back up", "Give it a `store`, or remove this.")
        if self.bucket is not None and not re.fullmatch(r"s3://[^/@\s]+(/.*)?", self.bucket):
            raise about_field("bucket", "it is not like s3://BUCKET/PREFIX", "Write it so. Credentials go in AWS_*.")
        if self.bucket and not self.store:
            raise about_field("bucket", "logs and uploads must gather somewhere", "Give a folder as `store` too.")
        return self


def with_stores_apart(regions: list[RegionSpec]) -> list[RegionSpec]:
    for (_, one), (index, other) in itertools.combinations(enumerate(regions), 2):
        for ones, field in itertools.product(("store", "bucket", "backups"), repeat=2):
            paths = [PurePosixPath(path) for path in (getattr(one, ones), getattr(other, field)) if path]
            if paths[1:] and (paths[0].is_relative_to(paths[1]) or paths[1].is_relative_to(paths[0])):
                raise about_field((index, field), f"it overlaps that of {one.name}", "Give each region its own.")
    return regions


class DatasetSpec(Input):
    """A dataset that jobs can name, to run near it."""

    name: Name
    """The dataset's name."""
    size: Size | None = None
    """Its size, from which the time to copy it is worked out."""
    regions: list[Region] = Field([], max_length=100)
    """The regions that jobs which use it must stay in."""


class WeightSettings(Input):
    """How much each consideration counts in the choice of a cluster, in hours of waiting."""

    wait: _Weight = _USUAL.wait
    """What an hour of expected waiting counts as."""
    home: _Weight = _USUAL.home
    """What running outside its first cluster counts as."""
    data: _Weight = _USUAL.data
    """What an hour of copying datasets counts as."""
    distance: _Weight = _USUAL.distance
    """What 1,000 km from its user count as."""
    checkpoint: _Weight = _USUAL.checkpoint
    """What leaving the cluster that it last ran in counts as. Leaving the region counts double."""
    price: _Weight = _USUAL.price
    """What one unit of money counts as, for GPUs or transfers."""
    carbon: _Weight = _USUAL.carbon
    """What a kilogram of CO2 counts as."""


class PlacementSettings(Input):
    """The settings by which a job chooses among the clusters that it accepts."""

    anywhere: bool = False
    """A job that does not say where to run accepts every cluster, and not only the first."""
    weights: WeightSettings = WeightSettings()
    """How much each consideration counts."""
    bandwidth: Size = Bytes(Geography().bandwidth)
    """How much can be copied between two clusters in a second."""
    transfer_price: _Weight = 0
    """The price of copying a GiB between regions."""

"""Each cluster's region, data, price and carbon intensity, and a job's preferences for where and when it runs."""

import math
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from allot_core.base.policy import HOUR
from allot_core.base.resources import MILLI
from allot_core.base.series import Series

_EARTH_RADIUS_KM, _FAR_KM = 6371, 5000


class Aim(StrEnum):
    """The kind of hours that a flexible job waits for."""

    CLEANEST = "cleanest"
    CHEAPEST = "cheapest"
    QUIETEST = "quietest"
    ANY = "any"
    """This stands for the first of the others that the job's clusters have figures for."""


class Wishes(NamedTuple):
    """A job's constraints and preferences on where and when it runs."""

    regions: tuple[str, ...] = ()
    datasets: tuple[str, ...] = ()
    near: str | None = None
    """The region that the job's user is in."""
    not_before: int | None = None
    deadline: int | None = None
    flexible: Aim | None = None
    estimate: int | None = None
    """The job's whole running time, as its owner estimates it."""
    sponsor: str | None = None
    """The budget that a free job names. It pays nothing, but its regions bind the job."""


NO_WISHES = Wishes()


class Footprint(NamedTuple):
    """The money, energy and CO2 that some GPU time costs. A figure is None if the cluster has no rate for it."""

    cost: float | None
    kwh: float | None
    co2_kg: float | None


@dataclass(frozen=True, slots=True)
class ClusterInfo:
    """What the site's settings say about one cluster, apart from its nodes' hardware."""

    region: str | None = None
    store_region: str | None = None
    """The region in which the logs and checkpoints of its attempts are kept, if the site says."""
    gpu_type: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    datasets: frozenset[str] = frozenset()
    price: Series | None = None
    """The price of a GPU-hour over time."""
    carbon: Series | None = None
    """The grams of CO2 for each kWh over time."""
    watts: float | None = None
    """The power drawn for each GPU that is held, with its part of the host and the cooling."""
    node_labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    def lies_in(self, regions: Container[str | None]) -> bool:
        """Whether both the cluster and the store of its logs and checkpoints are in these regions."""
        return self.region in regions and (self.store_region is None or self.store_region in regions)

    def footprint(self, rate: int, since: int, until: int) -> Footprint:
        """Returns the footprint of holding `rate` milli-GPUs for a period."""
        gpu_hours = rate / MILLI * (until - since) / HOUR
        kwh = None if self.watts is None else gpu_hours * self.watts / 1000
        return Footprint(
            None if self.price is None else gpu_hours * self.price.mean(since, until),
            kwh,
            None if kwh is None or self.carbon is None else kwh * self.carbon.mean(since, until) / 1000,
        )


class Dataset(NamedTuple):
    """A dataset that jobs can name, with its size in bytes."""

    size: int = 0
    regions: tuple[str, ...] = ()
    """The regions that it must not leave. It may go anywhere if none is named."""


class Weights(NamedTuple):
    """The weights by which a job's clusters are ranked. Each says how many hours of waiting something is worth."""

    wait: float = 1
    home: float = 0
    """The weight of running elsewhere than in the job's first cluster."""
    data: float = 1
    """The weight of an hour of copying datasets."""
    distance: float = 0.1
    """The weight of 1,000 km between the job and its user."""
    checkpoint: float = 0.25
    """The weight of leaving the cluster that the job last ran in. Leaving the region counts double."""
    price: float = 0
    """The weight of one unit of money, spent on GPUs or transfers."""
    carbon: float = 0
    """The weight of a kilogram of CO2."""


_UNKNOWN = ClusterInfo()


@dataclass(frozen=True, slots=True)
class Geography:
    """The site's clusters, regions and datasets, and the settings for choosing among clusters."""

    cluster_info: Mapping[str, ClusterInfo] = field(default_factory=dict)
    datasets: Mapping[str, Dataset] = field(default_factory=dict)
    locations: Mapping[str | None, tuple[float, float]] = field(default_factory=dict)
    """Each region's latitude and longitude."""
    weights: Weights = field(default_factory=Weights)
    is_weighed: bool = False
    """Whether the weights apply to every job with several clusters, and not only to those with wishes."""
    anywhere: bool = False
    """Whether a job that does not say where to run accepts every cluster, and not only the first."""
    bandwidth: int = 2**27
    """The bytes a second that can be copied between clusters."""
    transfer_price: float = 0
    """The price of copying a GiB between regions."""

    def info_of(self, cluster: str) -> ClusterInfo:
        """Returns what is known of a cluster, which is nothing for one that the settings do not name."""
        return self.cluster_info.get(cluster, _UNKNOWN)

    def distance_km(self, one: str | None, other: str | None) -> float:
        """Returns the great-circle distance between two regions. One without a location counts as far away."""
        if one == other:
            return 0
        if one not in self.locations or other not in self.locations:
            return _FAR_KM
        (north, east), (to_north, to_east) = (map(math.radians, self.locations[each]) for each in (one, other))
        cosine = math.sin(north) * math.sin(to_north) + math.cos(north) * math.cos(to_north) * math.cos(east - to_east)
        return _EARTH_RADIUS_KM * math.acos(max(-1, min(1, cosine)))

"""What is known of each cluster besides its nodes, and what a job wishes of where and when it runs."""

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
    """The hours that a flexible job waits for."""

    CLEANEST = "cleanest"
    CHEAPEST = "cheapest"
    QUIETEST = "quietest"
    ANY = "any"
    """The first of these that its clusters have figures for."""


class Wishes(NamedTuple):
    regions: tuple[str, ...] = ()
    datasets: tuple[str, ...] = ()
    near: str | None = None
    """The region that its user is in."""
    not_before: int | None = None
    deadline: int | None = None
    flexible: Aim | None = None
    estimate: int | None = None
    """Its whole running time, by its owner's word."""
    sponsor: str | None = None
    """The budget that a free job names. It pays nothing, but its regions bind."""


NO_WISHES = Wishes()


class Footprint(NamedTuple):
    """A figure is None where the cluster has no rate for it."""

    cost: float | None
    kwh: float | None
    co2_kg: float | None


@dataclass(frozen=True, slots=True)
class ClusterInfo:
    """One cluster."""

    region: str | None = None
    store_region: str | None = None
    """Where the logs and checkpoints of its attempts are kept, if the site says."""
    gpu_type: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    datasets: frozenset[str] = frozenset()
    price: Series | None = None
    """Of a GPU-hour."""
    carbon: Series | None = None
    """Grams of CO2 for each kWh."""
    watts: float | None = None
    """For each GPU that is held, with its part of the host and the cooling."""
    node_labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    def lies_in(self, regions: Container[str | None]) -> bool:
        """Whether both the cluster and the store of its logs and checkpoints are in these regions."""
        return self.region in regions and (self.store_region is None or self.store_region in regions)

    def footprint(self, rate: int, since: int, until: int) -> Footprint:
        """Of holding that many milli-GPUs."""
        gpu_hours = rate / MILLI * (until - since) / HOUR
        kwh = None if self.watts is None else gpu_hours * self.watts / 1000
        return Footprint(
            None if self.price is None else gpu_hours * self.price.mean(since, until),
            kwh,
            None if kwh is None or self.carbon is None else kwh * self.carbon.mean(since, until) / 1000,
        )


class Dataset(NamedTuple):
    size: int = 0
    regions: tuple[str, ...] = ()
    """That it must not leave. Any, if none is named."""


class Weights(NamedTuple):
    """What each of these counts as, in hours of waiting."""

    wait: float = 1
    home: float = 0
    """Running elsewhere than in its first cluster."""
    data: float = 1
    """An hour of copying datasets."""
    distance: float = 0.1
    """1,000 km from its user."""
    checkpoint: float = 0.25
    """Leaving the cluster that it last ran in. Leaving the region counts double."""
    price: float = 0
    """One unit of money, for GPUs or transfers."""
    carbon: float = 0
    """A kilogram of CO2."""


_UNKNOWN = ClusterInfo()


@dataclass(frozen=True, slots=True)
class Geography:
    cluster_info: Mapping[str, ClusterInfo] = field(default_factory=dict)
    datasets: Mapping[str, Dataset] = field(default_factory=dict)
    locations: Mapping[str | None, tuple[float, float]] = field(default_factory=dict)
    """Each region's latitude and longitude."""
    weights: Weights = field(default_factory=Weights)
    is_weighed: bool = False
    """The weights apply to every job with several clusters, and not only to those with wishes."""
    anywhere: bool = False
    """A job that does not say where to run accepts every cluster, and not only the first."""
    bandwidth: int = 2**27
    """Bytes a second between clusters."""
    transfer_price: float = 0
    """Of a GiB between regions."""

    def info_of(self, cluster: str) -> ClusterInfo:
        return self.cluster_info.get(cluster, _UNKNOWN)

    def distance_km(self, one: str | None, other: str | None) -> float:
        if one == other:
            return 0
        if one not in self.locations or other not in self.locations:
            return _FAR_KM
        (north, east), (to_north, to_east) = (map(math.radians, self.locations[each]) for each in (one, other))
        cosine = math.sin(north) * math.sin(to_north) + math.cos(north) * math.cos(to_north) * math.cos(east - to_east)
        return _EARTH_RADIUS_KM * math.acos(max(-1, min(1, cosine)))

"""Weighs the drawbacks of each cluster for a job, such as data to copy, price and carbon, in hours of waiting."""

import math
from typing import NamedTuple

from allot_core.base.formatting import duration
from allot_core.base.geography import ClusterInfo
from allot_core.base.policy import HOUR, MINUTE, SECOND
from allot_core.base.resources import MILLI
from allot_core.model.jobs import Job
from allot_core.state.cluster import Cluster
from allot_core.state.site import Site

_GIB = 2**30


class Transfer(NamedTuple):
    """The size, time and cost of copying to a cluster those of a job's datasets that it lacks."""

    size: int
    time: int
    cost: float


class Offer(NamedTuple):
    """What running in one cluster would mean for a job: how long it would wait, and what speaks against it."""

    cluster: str
    wait: float
    """The estimated wait in hours. It is infinite while the cluster has too few nodes in service."""
    drawbacks: dict[str, float]
    """Maps the words for each drawback to its weight in hours of waiting."""
    transfer: Transfer

    @property
    def weight(self) -> float:
        return sum(self.drawbacks.values())

    def __str__(self) -> str:
        if math.isinf(self.wait):
            return f"{self.cluster} (too few nodes in service)"
        wait = f"an estimated wait of {about(self.wait * HOUR)}" if self.wait else "no wait"
        return f"{self.cluster} ({', '.join([wait, *self.drawbacks])})"


def about(length: float) -> str:
    unit = MINUTE if length >= MINUTE else SECOND
    return duration(math.ceil(length / unit) * unit)


def time_left(site: Site, job: Job) -> int:
    """Returns how long the job still has to run, going by its owner's estimate, limits or minimum runtime."""
    if job.time_limit and not (job.wishes.estimate or job.timeout):
        return job.time_limit
    whole = job.wishes.estimate or job.timeout or job.min_runtime or site.policy.default_min_runtime
    return max(0, whole - job.ran_for)


def offer_of(site: Site, name: str, job: Job, ran_in: str | None, start: int, now: int) -> Offer:
    geography, cluster = site.geography, site.clusters.get(name)
    info, weights, transfer = geography.info_of(name), geography.weights, _transfer(site, name, job)
    cost, _, co2 = info.footprint(max(job.size, 1) * MILLI, start, start + time_left(site, job))
    money, km = (cost or 0) + transfer.cost, geography.distance_km(job.wishes.near or info.region, info.region)
    drawbacks = {
        "not its home": weights.home * (name != job.clusters[0]),
        f"{transfer.size / _GIB:,.0f} GiB to copy": weights.data * transfer.time / HOUR,
        f"{km:,.0f} km from its user": weights.distance * km / 1000,
        "away from its checkpoint": weights.checkpoint * _steps_from(site, ran_in, name, info),
        f"a price of {money:,.2f}": weights.price * money,
        f"{co2 or 0:,.1f} kg of CO2": weights.carbon * (co2 or 0),
    }
    wait = math.inf
    if cluster and cluster.could_hold_in_service(job.shape):
        wait = _expected_wait(site, cluster, job) if start <= now else 0
    return Offer(name, wait, {words: hours for words, hours in drawbacks.items() if hours}, transfer)


def _steps_from(site: Site, ran_in: str | None, name: str, info: ClusterInfo) -> int:
    return 0 if ran_in is None else (ran_in != name) + (site.geography.info_of(ran_in).region != info.region)


def _transfer(site: Site, name: str, job: Job) -> Transfer:
    geography = site.geography
    info, size, from_abroad = geography.info_of(name), 0, 0
    for key in job.wishes.datasets:
        if key in geography.datasets and key not in info.datasets:
            size += geography.datasets[key].size
            if not any(
                key in other.datasets and other.region == info.region for other in geography.cluster_info.values()
            ):
                from_abroad += geography.datasets[key].size
    return Transfer(size, size * SECOND // geography.bandwidth, from_abroad / _GIB * geography.transfer_price)


def _expected_wait(site: Site, cluster: Cluster, job: Job) -> float:
    """Estimates the wait in hours.

    It assumes that all queued jobs go first, and that each GPU comes free once in the queue's mean protection.
    """
    gpus = sum(backlog.gpus for backlog in cluster.queued.values()) + job.size
    at_hand = cluster.idle_gpus_for(job.shape) + (0 if job.free else sum(cluster.free.gpus_of.values()))
    if gpus <= at_hand:
        return 0
    stays = [(stay, lines) for by_stay in cluster.hold_times.values() for stay, lines in by_stay.items()]
    stays.append((job.min_runtime or site.policy.free_turn, 1))
    mean = sum(stay * lines for stay, lines in stays) / sum(lines for _, lines in stays)
    return mean / HOUR * (gpus - at_hand) / max(cluster.gpus_in_service, 1)

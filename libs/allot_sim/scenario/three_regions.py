"""Generates a synthetic institute from a seed, with teams and clusters in Asia, Europe and America."""

import math
import random
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from allot_core.api.model import Aim, Wishes
from allot_core.api.units import DAY, HOUR, MINUTE, SECOND
from allot_protocol.base.units import from_datetime
from allot_sim.scenario.model import JobRequest, Scenario, ScenarioSite, SimulatedJob

THREE_REGION_ASSUMPTIONS = (
    "The scenario is synthetic. Tokyo, Berlin and Los Angeles each have two teams, and GPUs in the ratio 2:3:7.",
    "All teams have equal shares. Each region in turn asks for 1.3, 1 and 0.7 times its share, for 3 days each.",
    "A fifth of that is short work at a high priority, from 9 to 18 on weekdays. Half is training.",
    "The rest is flexible, and due in 1 to 2 days. Of all work, the part given by --free is training as free jobs.",
    "Owners estimate run times to within a quarter, and cancel what has not ended after three times that and 2 days.",
    "One team must stay in Europe, and has its whole share there. Other jobs run anywhere, equally fast.",
    "Moving a job costs only a restart. A GPU that is held draws 1 kW, and one that is idle nothing.",
    "Carbon has a mean of 480, 330 and 300 g/kWh, dips at local noon, and moves with the wind from day to day.",
)
"""These sentences tell the user what the constants below amount to."""


class _Region(NamedTuple):
    name: str
    cluster: str
    zone: str
    carbon: float
    solar: float
    """At noon, solar power cuts the carbon intensity by this part."""
    wind: float
    price: float
    size: float
    """This is the size of the region's cluster as a multiple of the mean."""


_REGIONS = (
    _Region("asia", "tokyo", "Asia/Tokyo", 480, 0.3, 0.1, 2.4, 0.5),
    _Region("europe", "berlin", "Europe/Berlin", 330, 0.4, 0.35, 2.2, 0.75),
    _Region("america", "los-angeles", "America/Los_Angeles", 300, 0.6, 0.15, 2, 1.75),
)
_TEAMS = ("language", "medicine")
_START = datetime(2026, 3, 2, tzinfo=UTC)
"""This is a Monday. The clocks change in America on the 8th."""
_GPUS_PER_NODE = 8
_PRESSURES, _SPELL_DAYS = (1.3, 1, 0.7), 3
_OFFICE, _TRAINING, _FLEXIBLE = 0.2, 0.5, 0.3
_OFFICE_PRIORITY = 10


def generate_three_regions(seed: int, nodes: int, days: int, free: float) -> Scenario:
    """Returns the scenario.

    `nodes` is the mean number in a region, and `free` the part of the work that is free jobs.
    """
    rng = random.Random(seed)
    site = ScenarioSite.model_validate(
        {
            "clusters": [_cluster(rng, region, nodes, days) for region in _REGIONS],
            "budgets": [_budget(region) for region in _REGIONS],
            "simulation": {
                "duration": timedelta(days=days),
                "warmup": timedelta(days=min(7, days // 4)),
                "start": _START,
            },
        }
    )
    turns = rng.sample(range(len(_REGIONS)), len(_REGIONS))
    jobs = [
        job
        for region, turn in zip(_REGIONS, turns, strict=True)
        for team in _TEAMS
        for day in range(days)
        for job in _Day(rng, region, team, day).jobs(
            _PRESSURES[(day // _SPELL_DAYS + turn) % len(_PRESSURES)] * nodes * _GPUS_PER_NODE / len(_TEAMS), free
        )
        if 0 <= job.request.submit < days * DAY
    ]
    jobs.sort(key=lambda job: job.request.submit)
    return Scenario(site, [job._replace(request=job.request._replace(id=f"j{n}")) for n, job in enumerate(jobs, 1)])


def _cluster(rng: random.Random, region: _Region, nodes: int, days: int) -> dict[str, Any]:
    winds, values = [rng.uniform(-1, 1) for _ in range(days + 4)], []
    for hour in range((days + 3) * 24):
        local = (_START + timedelta(hours=hour)).astimezone(ZoneInfo(region.zone))
        sun = max(0, math.cos((local.hour - 12) * math.pi / 12))
        wind = winds[hour // 24] + (winds[hour // 24 + 1] - winds[hour // 24]) * (hour % 24) / 24
        values.append(
            round(region.carbon * (1 - region.solar * sun) / (1 - region.solar / math.pi) * (1 + region.wind * wind))
        )
    return {
        "name": region.cluster,
        "region": region.name,
        "nodes": round(nodes * region.size),
        "gpus_per_node": _GPUS_PER_NODE,
        "watts_per_gpu": 1000,
        "price": region.price,
        "carbon": {"start": _START, "step": "1h", "values": values},
    }


def _budget(region: _Region) -> dict[str, Any]:
    """Returns a region's budget, with weights that give every team a sixth of all GPUs."""
    budget = {"name": region.name, "calendar": {"zone": region.zone}}
    if region.name != "europe":
        return budget | {"share": 2, "children": [{"name": team} for team in _TEAMS]}
    resident = {"name": _TEAMS[1], "regions": ["europe"], "share": 0, "cluster_shares": {"berlin": 10}}
    return budget | {"cluster_shares": {"berlin": 11}, "children": [{"name": _TEAMS[0]}, resident]}


class _Day:
    """Generates one team's jobs for one day."""

    def __init__(self, rng: random.Random, region: _Region, team: str, day: int) -> None:
        self._rng, self._budget = rng, f"{region.name}/{team}"
        self._clusters = tuple(each.cluster for each in sorted(_REGIONS, key=lambda each: each != region))
        self._midnight = (_START + timedelta(days=day)).replace(tzinfo=ZoneInfo(region.zone))

    def jobs(self, gpus: float, free: float) -> Iterator[SimulatedJob]:
        """Yields enough jobs to keep `gpus` busy for the day."""
        office = _OFFICE * 7 / 5 * (self._midnight.weekday() < 5)
        parts = {self._office: office, self._training: _TRAINING - free, self._flexible: _FLEXIBLE, self._free: free}
        for draw, part in parts.items():
            yield from self._enough(draw, part * gpus * DAY)

    def _enough(self, draw: Callable[[], SimulatedJob], wanted: float) -> Iterator[SimulatedJob]:
        # The last job is kept with the chance that it is wanted, so that the load is right on average.
        while wanted > 0:
            job = draw()
            work = job.request.size * job.runtime
            if self._rng.random() * work < wanted:
                yield job
            wanted -= work

    def _office(self) -> SimulatedJob:
        return self._job("office", self._rng.uniform(9, 18), self._rng.choice([1, 2, 4, 8]), 1, HOUR, 30 * MINUTE)

    def _training(self) -> SimulatedJob:
        gpus, replicas = self._rng.choice([(2, 1), (4, 1), (8, 1), (8, 1), (8, 2)])
        return self._job("training", self._rng.triangular(7, 24, 15), gpus, replicas, 8 * HOUR, 2 * HOUR)

    def _free(self) -> SimulatedJob:
        return self._job("free", self._rng.triangular(7, 24, 15), self._rng.choice([1, 2, 4]), 1, 8 * HOUR, 0)

    def _flexible(self) -> SimulatedJob:
        rng = self._rng
        job = self._job("flexible", rng.triangular(7, 24, 15), rng.choice([1, 2, 4]), 1, 3 * HOUR, 2 * HOUR)
        deadline, estimate = job.request.submit + rng.randint(24, 48) * HOUR, job.runtime * rng.uniform(0.75, 1.25)
        wishes = Wishes(deadline=deadline, flexible=Aim.CLEANEST, estimate=round(estimate / SECOND) * SECOND)
        return job._replace(request=job.request._replace(wishes=wishes))

    def _job(self, kind: str, hour: float, gpus: int, replicas: int, typical: int, min_runtime: int) -> SimulatedJob:
        submit = from_datetime(self._midnight + timedelta(seconds=round(hour * 3600))) - from_datetime(_START)
        runtime = round(self._rng.lognormvariate(math.log(typical / SECOND), 0.6)) * SECOND
        person = f"{self._budget.replace('/', '-')}-{self._rng.randint(1, 4)}"
        priority = _OFFICE_PRIORITY if kind == "office" else 0
        request = JobRequest(
            "", submit, person, self._budget, gpus, replicas, min_runtime, True, priority, self._clusters
        )
        return SimulatedJob(request, kind, runtime, cancel_at=submit + 3 * runtime + 2 * DAY)

"""Generates a synthetic institute from a seed, so that the simulator can be tried without a trace."""

import itertools
import math
import random
from collections.abc import Iterator
from datetime import timedelta

from allot_core.api.units import DAY, HOUR, MINUTE, SECOND
from allot_sim.scenario.model import FIXES, Drain, JobRequest, NodeFault, Scenario, ScenarioSite, SimulatedJob

_DEPARTMENTS = {
    "language": (5, {"pretraining": 3, "alignment": 2}),
    "vision": (3, {"video": 2, "detection": 1}),
    "science": (2, {"proteins": 1, "weather": 1}),
}
_GPUS_PER_NODE = 8
_LADDER = [{"action": "reset_gpu"}, {"action": "reboot"}, {"name": "reimage", "command": "reimage", "timeout": "2h"}]
_FIXED_BY, _FATAL = (50, 30, 10, 10), 0.5
_BUSY, _QUIET = 1.4, 0.3
"""A team's demand swings between these two multiples of its share."""


def generate(seed: int, nodes: int, days: int, faults: int = 0) -> Scenario:
    """Returns a synthetic scenario on nodes of 8 GPUs. With `faults`, its site also has a repair ladder."""
    rng = random.Random(seed)
    budgets = [
        {"name": name, "share": share, "children": [{"name": team, "share": part} for team, part in teams.items()]}
        for name, (share, teams) in _DEPARTMENTS.items()
    ]
    site = ScenarioSite.model_validate(
        {
            "clusters": [{"name": "main", "nodes": nodes, "gpus_per_node": _GPUS_PER_NODE}],
            "budgets": budgets,
            "repair": {"ladder": _LADDER if faults else []},
            "simulation": {"duration": timedelta(days=days), "warmup": timedelta(days=min(7, days // 4))},
        }
    )
    teams = (_Team(rng, leaf, gpus, days) for leaf, gpus in Scenario(site, ()).shares.items())
    jobs = sorted((job for team in teams for job in team.jobs()), key=lambda job: job.request.submit)
    numbered = [job._replace(request=job.request._replace(id=f"j{number}")) for number, job in enumerate(jobs, 1)]
    repaired = rng.sample(range(1, nodes + 1), min(nodes, nodes * days // 60))
    drains = [Drain(f"main-{node}", rng.randrange(days * 24) * HOUR, rng.choice([1, 4]) * HOUR) for node in repaired]
    breakdowns = [
        NodeFault(f"main-{rng.randint(1, nodes)}", at * SECOND, rng.choices(FIXES, _FIXED_BY)[0], rng.random() < _FATAL)
        for at in sorted(rng.randrange(days * DAY // SECOND) for _ in range(faults))
    ]
    return Scenario(site, numbered, sorted(drains, key=lambda drain: drain.at), breakdowns)


class _Team:
    """Generates the jobs of one leaf budget."""

    def __init__(self, rng: random.Random, budget: str, gpus: float, days: int) -> None:
        self._rng, self._budget, self._gpus = rng, budget, gpus
        self._people = [f"{budget.rpartition('/')[2]}-{number}" for number in range(1, 3 + round(gpus / 12))]
        loads = itertools.cycle(rng.sample([_BUSY, _QUIET], 2))
        spells = (load for load in loads for _ in range(rng.randint(2, 5)))
        self._pressure = list(itertools.islice(spells, days))

    def jobs(self) -> Iterator[SimulatedJob]:
        rng = self._rng
        for day, pressure in enumerate(self._pressure):
            for _ in range(round(len(self._people) * rng.uniform(0, 4 if day % 7 < 5 else 1))):
                yield self._job(day, "debug", rng.choice([1, 1, 2]), 1, self._about(3 * MINUTE), 15 * MINUTE)
            for draw, load in ((self._charged, pressure), (self._free, 0.2)):
                wanted = load * self._gpus * DAY
                # The last job is kept with the chance that it is wanted, so that the load is right on average.
                while wanted > 0:
                    job = draw(day)
                    work = job.request.size * job.runtime
                    if rng.random() * work < wanted:
                        yield job
                    wanted -= work

    def _charged(self, day: int) -> SimulatedJob:
        rng = self._rng
        most = int(self._gpus // _GPUS_PER_NODE)
        if most >= 2 and rng.random() < 0.08:
            return self._job(day, "gang", _GPUS_PER_NODE, rng.randint(2, most), self._about(10 * HOUR), 8 * HOUR)
        min_runtime = rng.choice([30 * MINUTE, HOUR, 2 * HOUR])
        return self._job(day, "small", rng.choice([1, 2, 4, 8]), 1, self._about(3 * HOUR), min_runtime)

    def _free(self, day: int) -> SimulatedJob:
        return self._job(day, "free", self._rng.choice([1, 2, 4]), 1, self._about(3 * HOUR), 0)

    def _about(self, typical: int) -> int:
        return round(self._rng.lognormvariate(math.log(typical / SECOND), 0.8)) * SECOND

    def _job(self, day: int, kind: str, gpus: int, replicas: int, runtime: int, min_runtime: int) -> SimulatedJob:
        submit = day * DAY + round(self._rng.triangular(6, 23, 14) * 3600) * SECOND
        person = self._rng.choice(self._people)
        request = JobRequest("", submit, person, self._budget, gpus, replicas, min_runtime, kind != "debug", 0)
        return SimulatedJob(request, kind, runtime, cancel_at=submit + 2 * runtime + 2 * DAY)

"""Searches the settings with Optuna's NSGA-II, one generation at a time."""

import itertools
import math
from collections.abc import Callable, Sequence

import optuna
from optuna.distributions import BaseDistribution, IntDistribution
from optuna.study import StudyDirection
from optuna.trial import TrialState

from allot_sim.tuning.goals import GOALS, Trial
from allot_sim.tuning.space import Settings, Space, Value, size_of

Measure = Callable[[Sequence[Settings]], list[tuple[float, ...]]]
_Point = tuple[Value, ...]

_ASKS_PER_TRIAL = 50


def most_trials(space: Space, own: Settings) -> int:
    """Returns how many distinct trials there are, including the scenario's own settings."""
    return math.prod(map(len, space.values())) + any(own[name] not in values for name, values in space.items())


def evolve(space: Space, own: Settings, trials: int, seed: int, measure: Measure) -> list[Trial]:
    """Runs up to `trials` trials, starting from the scenario's own settings.

    `measure` gets a whole generation, so the result does not depend on which replay ends first.
    """
    tried: dict[_Point, Trial] = {}
    start = tuple(own[name] for name in space)

    def try_all(points: Sequence[_Point]) -> None:
        new = [point for point in dict.fromkeys([start, *points]) if point not in tried]
        changes = [{name: v for name, v in zip(space, point, strict=True) if v != own[name]} for point in new]
        for point, changed, figures in zip(new, changes, measure(changes), strict=True):
            tried[point] = Trial(len(tried), changed, figures)

    if most_trials(space, own) <= trials:
        try_all(list(itertools.product(*space.values())))
        return list(tried.values())

    population = min(max(trials // 4, 4), 32)
    sampler = _Sampler(space, own, population, seed)
    while len(tried) < trials:
        generation: dict[_Point, optuna.Trial] = {}
        for _ in range(population * _ASKS_PER_TRIAL):
            if len(generation) == population or len({start, *tried, *generation}) == trials:
                break
            point, asked = sampler.ask()
            if point in tried or point in generation:
                # A repeat would cost a trial, and crowd others out of the population.
                sampler.study.tell(asked, state=TrialState.PRUNED)
            else:
                generation[point] = asked
        if not generation:
            break
        try_all(list(generation))
        for point, asked in generation.items():
            sampler.study.tell(asked, tried[point].figures)
    return list(tried.values())


class _Sampler:
    """Proposes settings by letting Optuna choose an index into each setting's list of values."""

    def __init__(self, space: Space, own: Settings, population: int, seed: int) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._space, self._sampler = space, optuna.samplers.NSGAIISampler(population_size=population, seed=seed)
        self._places: dict[str, BaseDistribution] = {n: IntDistribution(0, len(each) - 1) for n, each in space.items()}
        directions = [StudyDirection.MAXIMIZE if goal.sign > 0 else StudyDirection.MINIMIZE for goal in GOALS]
        self.study = optuna.create_study(directions=directions, sampler=self._sampler)
        self.study.enqueue_trial({name: _nearest(values, own[name]) for name, values in space.items()})

    def ask(self) -> tuple[_Point, optuna.Trial]:
        asked = self.study.ask(self._places)
        if not asked.number:
            # An enqueued trial passes the sampler by, and would otherwise never become a parent.
            self._sampler.get_trial_generation(self.study, self.study.trials[0])
        return tuple(values[asked.params[name]] for name, values in self._space.items()), asked


def _nearest(values: Sequence[Value], wanted: Value) -> int:
    return min(range(len(values)), key=lambda place: abs(size_of(values[place]) - size_of(wanted)))

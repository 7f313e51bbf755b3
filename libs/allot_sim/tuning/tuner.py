"""Runs a whole tuning: it plans the search, runs it, and validates the winner on the held-out period."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from allot_sim.scenario.files import read_scenario
from allot_sim.scenario.model import Scenario
from allot_sim.tuning import periods
from allot_sim.tuning.goals import Summary, Trial, Verdict, figures_of, pareto_front, verdict, winner_of
from allot_sim.tuning.replays import Replay, replayer
from allot_sim.tuning.search import evolve, most_trials
from allot_sim.tuning.space import Settings, Space, own_value, space_of

SEARCH, CHECK = "search", "check"


@dataclass(frozen=True)
class TuningPlan:
    """Holds the checked input of a tuning."""

    folder: Path
    overrides: Sequence[str]
    scenario: Scenario
    space: Space
    split: int
    trials: int
    seed: int

    @property
    def own(self) -> Settings:
        return {name: own_value(self.scenario.site, name) for name in self.space}


class Validation(NamedTuple):
    """Holds the summaries of the own settings and of the winner on the period that the search did not see."""

    own: Summary
    winner: Summary

    @property
    def verdict(self) -> Verdict:
        return verdict(figures_of(self.winner), figures_of(self.own))


@dataclass(frozen=True)
class TuningResult:
    """Holds every trial of a tuning, the Pareto front, and the winner with its validation."""

    plan: TuningPlan
    trials: list[Trial]
    front: list[Trial]
    winner: Trial | None
    check: Validation | None

    @property
    def policy(self) -> dict[str, Any]:
        """Returns the whole `policy` section with the winner's changes, since it replaces the one in site.yaml."""
        written: dict[str, Any] = self.plan.scenario.site.as_written().get("policy", {})
        return written | (self.winner.changes if self.winner else {})


def plan_tuning(
    folder: Path, overrides: Sequence[str], varied: Sequence[str], check_from: int | None, trials: int, seed: int
) -> TuningPlan:
    """Reads the scenario and checks the arguments, so that a mistake is refused before anything is replayed."""
    scenario = read_scenario(folder, overrides)
    space = space_of(scenario.site, varied, overrides)
    most = most_trials(space, {name: own_value(scenario.site, name) for name in space})
    return TuningPlan(
        folder, overrides, scenario, space, periods.choose_split(scenario, check_from), min(trials, most), seed
    )


def tune(plan: TuningPlan, workers: int, on_progress: Callable[[str, float], None]) -> TuningResult:
    finished = 0

    def measure(generation: Sequence[Settings]) -> list[tuple[float, ...]]:
        nonlocal finished
        replays = [Replay(plan.folder, plan.overrides, each, periods.search_period, plan.split) for each in generation]
        summaries = run_all(replays, lambda done: on_progress(SEARCH, (finished + done) / plan.trials))
        finished += len(generation)
        return list(map(figures_of, summaries))

    with replayer(workers, plan.trials) as run_all:
        trials = evolve(plan.space, plan.own, plan.trials, plan.seed, measure)
        on_progress(SEARCH, 1)
        front = pareto_front(trials)
        if not (winner := winner_of(front, trials[0])):
            return TuningResult(plan, trials, front, None, None)
        # Only the winner: choosing among several here would spend the period that was kept back.
        both = [
            Replay(plan.folder, plan.overrides, each, periods.validation_period, plan.split)
            for each in ({}, winner.changes)
        ]
        check = Validation(*run_all(both, lambda done: on_progress(CHECK, done / 2)))
    return TuningResult(plan, trials, front, winner, check)

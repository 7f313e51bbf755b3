"""From a scenario to a checked winner."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from allot_sim.scenario.files import read_scenario
from allot_sim.scenario.model import Scenario
from allot_sim.tuning import periods
from allot_sim.tuning.evolution import evolve, most_trials
from allot_sim.tuning.goals import Summary, Trial, Verdict, figures_of, front_of, verdict, winner_of
from allot_sim.tuning.replays import Replay, replayer
from allot_sim.tuning.space import Settings, Space, own_value, space_of

SEARCH, CHECK = "search", "check"


@dataclass(frozen=True)
class Plan:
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


class Check(NamedTuple):
    """On the period that the search did not see."""

    own: Summary
    winner: Summary

    @property
    def verdict(self) -> Verdict:
        return verdict(figures_of(self.winner), figures_of(self.own))


@dataclass(frozen=True)
class Tuned:
    plan: Plan
    trials: list[Trial]
    front: list[Trial]
    winner: Trial | None
    check: Check | None

    @property
    def policy(self) -> dict[str, Any]:
        """The whole block, since it replaces the one that is there."""
        written: dict[str, Any] = self.plan.scenario.site.as_written().get("policy", {})
        return written | (self.winner.changes if self.winner else {})


def plan_for(
    folder: Path, overrides: Sequence[str], varied: Sequence[str], check_from: int | None, trials: int, seed: int
) -> Plan:
    """Refuses what is wrong before anything is replayed."""
    scenario = read_scenario(folder, overrides)
    space = space_of(scenario.site, varied, overrides)
    most = most_trials(space, {name: own_value(scenario.site, name) for name in space})
    return Plan(folder, overrides, scenario, space, periods.choose_split(scenario, check_from), min(trials, most), seed)


def tune(plan: Plan, workers: int, on_progress: Callable[[str, float], None]) -> Tuned:
    finished = 0

    def measure(generation: Sequence[Settings]) -> list[tuple[float, ...]]:
        nonlocal finished
        replays = [Replay(plan.folder, plan.overrides, each, periods.before, plan.split) for each in generation]
        summaries = run_all(replays, lambda done: on_progress(SEARCH, (finished + done) / plan.trials))
        finished += len(generation)
        return list(map(figures_of, summaries))

    with replayer(workers, plan.trials) as run_all:
        trials = evolve(plan.space, plan.own, plan.trials, plan.seed, measure)
        on_progress(SEARCH, 1)
        front = front_of(trials)
        if not (winner := winner_of(front, trials[0])):
            return Tuned(plan, trials, front, None, None)
        # Only the winner: choosing among several here would spend the period that was kept back.
        both = [Replay(plan.folder, plan.overrides, each, periods.after, plan.split) for each in ({}, winner.changes)]
        check = Check(*run_all(both, lambda done: on_progress(CHECK, done / 2)))
    return Tuned(plan, trials, front, winner, check)

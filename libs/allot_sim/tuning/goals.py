"""Defines the three goals of tuning, and the rule by which one result beats another."""

from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from allot_sim.reporting.metrics import ALL_CHARGED
from allot_sim.tuning.space import Settings

Summary = dict[str, Any]

_LEVEL_FAIRNESS, _LEVEL_PART = 0.002, 0.05
RULE = (
    "The winner gains most over the scenario's own settings, and loses in no goal.\n"
    f"Up to {100 * _LEVEL_FAIRNESS:g} points of fairness, or {_LEVEL_PART:.0%} of another goal, counts as level."
)


class Goal(NamedTuple):
    """A goal is a metric that tuning tries to improve."""

    key: str
    name: str
    read: Callable[[Summary], float]
    format: Callable[[float], str]
    sign: int
    """This is 1 if more is better, and -1 if less is."""
    step: Callable[[float], float]
    """This returns the largest difference from a given value that still counts as a tie."""


def _fairness(summary: Summary) -> float:
    # The weekly figure is the stricter, but it leaves out a last week that is not whole.
    known = (summary[name] for name in ("delivered", "delivered_weekly") if summary[name] is not None)
    return float(min(known, default=1))


def _delay(summary: Summary) -> float:
    # Not the wait for a first start, which is cut by starting a job early and stopping it later.
    return float(summary["wait_s"][ALL_CHARGED]["mean_delay"])


def _part_of(own: float) -> float:
    return max(own * _LEVEL_PART, 1)


GOALS = (
    Goal("fairness", "fairness", _fairness, "{:.2%}".format, 1, lambda _: _LEVEL_FAIRNESS),
    Goal("mean_delay_s", "mean delay", _delay, "{:,.0f} s".format, -1, _part_of),
    Goal("preemptions", "preemptions", lambda summary: summary["charged_preemptions"], "{:,}".format, -1, _part_of),
)


class Trial(NamedTuple):
    """Holds the settings that one replay changed, and its value for each goal."""

    number: int
    """Trial 0 has the scenario's own settings."""
    changes: Settings
    figures: tuple[float, ...]


class Verdict(StrEnum):
    """Says how a trial compares with the scenario's own settings across all goals."""

    WINS = "wins"
    LEVEL = "level"
    MIXED = "mixed"
    LOSES = "loses"


def figures_of(summary: Summary) -> tuple[float, ...]:
    return tuple(goal.read(summary) for goal in GOALS)


def gains(figures: Sequence[float], own: Sequence[float]) -> list[float]:
    """Returns the gain in each goal as a multiple of its tolerance. It is rounded, so that exactly 1 is still a tie."""
    return [round(g.sign * (new - old) / g.step(old), 9) for g, new, old in zip(GOALS, figures, own, strict=True)]


def verdict(figures: Sequence[float], own: Sequence[float]) -> Verdict:
    steps = gains(figures, own)
    if min(steps) < -1:
        return Verdict.MIXED if max(steps) > 1 else Verdict.LOSES
    return Verdict.WINS if max(steps) > 1 else Verdict.LEVEL


def pareto_front(trials: Sequence[Trial]) -> list[Trial]:
    """Returns the Pareto front, fairest first. Among equal trials it keeps the one that changes least."""
    front: list[Trial] = []
    for trial in sorted(trials, key=lambda trial: (_costs(trial), len(trial.changes), trial.number)):
        if not any(all(a <= b for a, b in zip(_costs(kept), _costs(trial), strict=True)) for kept in front):
            front.append(trial)
    return front


def winner_of(front: Sequence[Trial], own: Trial) -> Trial | None:
    """Returns the trial that gains most over the scenario's own settings and loses in no goal, if there is one."""
    better = (trial for trial in front if verdict(trial.figures, own.figures) is Verdict.WINS)
    return max(better, key=lambda trial: sum(gains(trial.figures, own.figures)), default=None)


def _costs(trial: Trial) -> list[float]:
    return [-goal.sign * figure for goal, figure in zip(GOALS, trial.figures, strict=True)]

"""Reports the result of a tuning in words, as JSON and as files."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from allot_core.api.units import SECOND, count, duration
from allot_protocol.files.tables import write_rows
from allot_protocol.files.yaml_files import write_yaml
from allot_sim.scenario.model import Scenario
from allot_sim.tuning import periods
from allot_sim.tuning.goals import GOALS, Summary, Trial, Verdict, figures_of, gains
from allot_sim.tuning.space import DEFAULT_SPACE
from allot_sim.tuning.tuner import TuningPlan, TuningResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def describe_period(period: Scenario) -> str:
    """Describes a period by its times and its number of charged jobs."""
    first, last = period.period
    return f"{duration(first)} to {duration(last)} ({count(len(periods.submissions(period)), 'charged job')})"


def cautions(plan: TuningPlan) -> list[str]:
    return [
        f"{name} is not among the usual settings. The figures may gain from it because users are promised less."
        for name in plan.space
        if name not in DEFAULT_SPACE
    ]


def conclusion(tuned: TuningResult) -> str:
    if not tuned.winner or not tuned.check:
        return "No trial beat the scenario's own settings without a loss, so there was none to check. Keep them."
    steps = gains(figures_of(tuned.check.winner), figures_of(tuned.check.own))
    better, worse = (
        _listed([goal.name for goal, gain in zip(GOALS, steps, strict=True) if sign * gain > 1]) for sign in (1, -1)
    )
    how = {
        Verdict.WINS: f"better in {better}, and worse in no goal",
        Verdict.LEVEL: "level in every goal",
        Verdict.MIXED: f"better in {better}, but worse in {worse}",
        Verdict.LOSES: f"worse in {worse}, and better in no goal",
    }[tuned.check.verdict]
    if tuned.check.verdict is Verdict.WINS:
        return f"Trial {tuned.winner.number} also wins on the later period: {how}."
    return f"Trial {tuned.winner.number} does not win on the later period: {how}. Keep the scenario's own settings."


def policy_block(tuned: TuningResult) -> str:
    """Returns the `policy:` block for site.yaml.

    The conclusion is a comment in it, so it goes wherever it is pasted.
    """
    comments = "".join(f"# {line}\n" for line in (conclusion(tuned), *(cautions(tuned.plan) if tuned.winner else [])))
    return comments + write_yaml({"policy": tuned.policy})


def as_json(tuned: TuningResult) -> str:
    plan, check = tuned.plan, tuned.check

    def period(part: Scenario) -> dict[str, float]:
        first, last = part.period
        return {"from_s": first / SECOND, "until_s": last / SECOND, "charged_jobs": len(periods.submissions(part))}

    def goals(figures: tuple[float, ...]) -> dict[str, float]:
        return {goal.key: figure for goal, figure in zip(GOALS, figures, strict=True)}

    def checked(summary: Summary) -> dict[str, Any]:
        return {**goals(figures_of(summary)), "summary": summary}

    found = {
        "seed": plan.seed,
        "space": plan.space,
        "own": plan.own,
        "search_period": period(periods.search_period(plan.scenario, plan.split)),
        "check_period": period(periods.validation_period(plan.scenario, plan.split)),
        "trials": [{"trial": each.number, "changes": each.changes, **goals(each.figures)} for each in tuned.trials],
        "front": [trial.number for trial in tuned.front],
        "winner": tuned.winner.number if tuned.winner else None,
        "check": check and {"verdict": check.verdict, "own": checked(check.own), "winner": checked(check.winner)},
        "conclusion": conclusion(tuned),
        "policy": tuned.policy,
    }
    return json.dumps(found, indent=2) + "\n"


def write_files(folder: Path, tuned: TuningResult) -> None:
    from allot_sim.reporting import plots  # Matplotlib takes a second to import.

    own, on_front = tuned.plan.own, {trial.number for trial in tuned.front}
    rows = (
        (trial.number, str(trial.number in on_front).lower(), *trial.figures, *(own | trial.changes).values())
        for trial in tuned.trials
    )
    write_rows(folder / "trials.csv", ("trial", "on_front", *(goal.key for goal in GOALS), *own), rows)
    (folder / "trade-off.svg").write_text(plots.svg(5.5, lambda axes: _draw(axes, tuned)), encoding="utf-8")
    (folder / "policy.yaml").write_text(policy_block(tuned), encoding="utf-8")
    (folder / "summary.json").write_text(as_json(tuned), encoding="utf-8")


def label(trial: Trial, tuned: TuningResult) -> str:
    return f"{trial.number}{' own' if not trial.number else ' winner' if trial == tuned.winner else ''}"


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def _draw(axes: "Axes", tuned: TuningResult) -> None:
    fairness, delays, preemptions = zip(*(trial.figures for trial in tuned.trials), strict=True)
    dots = axes.scatter(
        delays,
        preemptions,
        s=[90 if trial in tuned.front else 25 for trial in tuned.trials],
        c=[100 * part for part in fairness],
        edgecolors=["black" if trial in tuned.front else "none" for trial in tuned.trials],
    )
    for trial in (trial for trial in tuned.trials if trial in tuned.front or not trial.number):
        _, delay, stops = trial.figures
        axes.annotate(label(trial, tuned), (delay, stops), xytext=(7, 4), textcoords="offset points")
    axes.axvline(delays[0], color="#bbbbbb", linewidth=0.8, zorder=0)
    axes.axhline(preemptions[0], color="#bbbbbb", linewidth=0.8, zorder=0)
    axes.figure.colorbar(dots, label="fairness, % of owed time delivered", format="%.2f")
    title = "Trials on the searched period. Large dots are the front, and the lines cross at the own settings"
    axes.set(xlabel="mean delay, s", ylabel="preemptions", title=title)

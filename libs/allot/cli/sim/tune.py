"""The command `allot sim tune`."""

import os
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from allot.cli.common.options import Json, need_the_server_extra, tell
from allot.cli.common.tables import print_table
from allot.cli.parsing.declarations import CommandGroup, Option
from allot.cli.sim.commands import _Overwrite, _progress, _Scenario
from allot.errors import AllotError
from allot_core.api.units import count
from allot_protocol.base.units import millis, parse_duration

if TYPE_CHECKING:
    from allot_sim.api.tuning import TuningResult, Validation

app = CommandGroup()

_ALSO_SHOWN = ("Worst budget", "Goodput", "Median wait", "Debug wait, p90", "Never started")


@app.command()
def tune(
    scenario: _Scenario,
    out: Annotated[Path | None, Option(metavar="DIR", help="A folder for all trials, and a plot.")] = None,
    trials: Annotated[int, Option(min=2, max=2000, help="Replays, with the scenario's own settings.")] = 48,
    vary: Annotated[
        list[str] | None,
        Option(help="Search only this, as in policy.truce=5m..1h or policy.truce=5m,1h. Repeatable."),
    ] = None,
    overrides: Annotated[
        list[str] | None, Option("--set", help="Fix a setting, as in policy.margin=0.1. Repeatable.")
    ] = None,
    check_from: Annotated[
        str | None,
        Option(metavar="DURATION", help="Hide all from then on, as in 20d. Default: the last third of the jobs."),
    ] = None,
    seed: Annotated[int, Option(min=0, max=2**32 - 1, help="The same seed gives the same result.")] = 1,
    workers: Annotated[int | None, Option(min=1, max=1024, help="Default: one for each core.")] = None,
    overwrite: _Overwrite = False,
    as_json: Json = False,
) -> None:
    """Search for better policy settings, and check them on a later period.

    It weighs fairness, mean delay and preemptions, and ends with a `policy:` block for site.yaml.
    """
    need_the_server_extra("matplotlib", "optuna")
    from allot_sim.api import tuning
    from allot_sim.api.scenarios import new_folder

    plan = tuning.plan_tuning(scenario, overrides or [], vary or [], _time(check_from), trials, seed)
    with new_folder(out, overwrite=overwrite) if out else nullcontext() as draft:
        tell(f"Searching {', '.join(plan.space)} in {count(plan.trials, 'trial')}.")
        for caution in tuning.cautions(plan):
            tell(caution)
        with _progress([tuning.SEARCH, tuning.CHECK]) as report:
            tuned = tuning.tune(plan, workers or len(os.sched_getaffinity(0)), report)
        if draft:
            tuning.write_files(draft, tuned)
    if as_json:
        print(tuning.as_json(tuned), end="")
    else:
        _show(tuned, out)


def _time(written: str | None) -> int | None:

    try:
        return None if written is None else millis(parse_duration(written))
    except ValueError as error:
        raise AllotError(f"--check-from: {error}.") from None


def _show(tuned: "TuningResult", out: Path | None) -> None:
    from allot_sim.api import tuning
    from allot_sim.api.tuning import GOALS, RULE

    plan, own = tuned.plan, tuned.trials[0]
    searched = tuning.describe_period(tuning.search_period(plan.scenario, plan.split))
    print(f"The best trade-offs of {count(len(tuned.trials), 'trial')}, on {searched}:")
    rows = (
        [
            tuning.label(trial, tuned),
            *(goal.format(figure) for goal, figure in zip(GOALS, trial.figures, strict=True)),
            " ".join(f"{name}={value}" for name, value in trial.changes.items()),
        ]
        for trial in (own, *(trial for trial in tuned.front if trial != own))
    )
    print_table(["TRIAL", *(f"{goal.name.upper()}>" for goal in GOALS), "CHANGES"], rows)
    print(f"\n{RULE}")
    if tuned.check:
        held_out = tuning.describe_period(tuning.validation_period(plan.scenario, plan.split))
        print(f"\nOn {held_out}, which the search did not see:")
        print_table(["", "OWN>", "WINNER>"], _compared(tuned.check))
    if out:
        print(f"\nThe plot is {out / 'trade-off.svg'}")
    print(f"\n{tuning.policy_block(tuned)}", end="")


def _compared(check: "Validation") -> list[list[str]]:
    """Return rows for the goals, and for the figures at whose cost they could have been met."""
    from allot_sim.api.simulation import HEADLINES
    from allot_sim.api.tuning import GOALS

    return [
        *([goal.name.capitalize(), *(goal.format(goal.read(summary)) for summary in check)] for goal in GOALS),
        *([each.name, *map(each.shown, check)] for each in HEADLINES if each.name in _ALSO_SHOWN),
    ]

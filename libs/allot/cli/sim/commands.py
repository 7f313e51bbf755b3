"""The commands of `allot sim` that replay, generate and import scenarios."""

import itertools
import json
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from allot.cli.common.options import Json, connect, need_the_server_extra, tell, time_zone
from allot.cli.common.tables import print_table, printable
from allot.cli.parsing.declarations import Argument, CommandGroup, Option
from allot.errors import AllotError
from allot_core.api.units import count
from allot_protocol.base.units import parse_duration

if TYPE_CHECKING:
    from allot_sim.api.scenarios import Scenario

app = CommandGroup()
importers = CommandGroup("Turn Slurm's history into a scenario, or its accounts into a site.")
app.commands["import"] = importers

_MOST_SKIPS_NAMED, _MOST_BUDGETS_SHOWN = 50, 5


class PolicyName(StrEnum):
    """The scheduling policies that the simulator can replay."""

    BUDGET = "budget"
    QUOTA = "quota"
    PRIORITY = "priority"
    FIFO = "fifo"


_Scenario = Annotated[Path, Argument(help="A folder with site.yaml and jobs.csv.")]
_Out = Annotated[Path, Option(metavar="DIR", help="The folder to write.")]
_Overwrite = Annotated[bool, Option("--overwrite", help="Replace what an earlier run wrote there.")]
_Set = Annotated[list[str] | None, Option("--set", help="A setting, as in policy.window=3d. Repeatable.")]


@app.command()
def run(
    scenario: _Scenario,
    out: _Out,
    policy: Annotated[PolicyName, Option(help="Allot's own is budget.")] = PolicyName.BUDGET,
    overrides: _Set = None,
    overwrite: _Overwrite = False,
    as_json: Json = False,
) -> None:
    """Replay a scenario, and write its attempts, figures and report."""
    need_the_server_extra("matplotlib")
    from allot_sim.api import reports
    from allot_sim.api.scenarios import new_folder, read_scenario

    trial = reports.Trial(policy.value, read_scenario(scenario, overrides or []), policy.value)
    _note_late_jobs(trial.scenario)
    with new_folder(out, overwrite=overwrite) as draft, _progress([trial.name]) as report:
        summary = reports.run_trial(trial, draft, lambda done: report(trial.name, done))
    _show({trial.name: summary}, out, summary if as_json else None)


@app.command()
def compare(
    scenario: _Scenario,
    out: _Out,
    policy: Annotated[list[PolicyName] | None, Option(help="Repeatable. Default: all, or budget with --vary.")] = None,
    vary: Annotated[
        list[str] | None, Option(help="Also try each value of a setting, as in policy.window=1d,3d. Repeatable.")
    ] = None,
    overrides: _Set = None,
    overwrite: _Overwrite = False,
    as_json: Json = False,
) -> None:
    """Replay a scenario under several policies or settings, side by side."""
    need_the_server_extra("matplotlib")
    from allot_sim.api import reports
    from allot_sim.api.scenarios import new_folder, read_scenario

    if policy and PolicyName.BUDGET not in policy and any(each.startswith("policy.") for each in vary or []):
        raise AllotError("--vary policy... changes only the budget policy. Add --policy budget.")
    changes = [
        f"{name}={value}"
        for name, _, values in (each.partition("=") for each in vary or [])
        for value in values.split(",")
    ]
    scenarios = {
        change: read_scenario(scenario, [*(overrides or []), *filter(None, [change])]) for change in ["", *changes]
    }
    _note_late_jobs(scenarios[""])
    trials = [
        reports.Trial(f"{name.value} {change}".strip(), variant, name.value)
        for name in dict.fromkeys(policy or ([PolicyName.BUDGET] if vary else PolicyName))
        for change, variant in scenarios.items()
        if name is PolicyName.BUDGET or not change.startswith("policy.")
    ]
    with new_folder(out, overwrite=overwrite) as draft, _progress([trial.name for trial in trials]) as report:
        summaries = reports.compare_trials(trials, draft, report)
    _show(summaries, out, summaries if as_json else None)


@app.command()
def generate(
    out: _Out,
    seed: int = 1,
    nodes: Annotated[int, Option(min=1, max=4096, help="Of 8 GPUs each.")] = 16,
    days: Annotated[int, Option(min=1, max=366)] = 14,
    faults: Annotated[int, Option(min=0, max=100_000, help="Of nodes, at random times.")] = 0,
    overwrite: _Overwrite = False,
) -> None:
    """Make a scenario of an invented institute."""
    from allot_sim.api import scenarios

    _save(scenarios.generate(seed, nodes, days, faults), out, overwrite, [])


@app.command()
def regions(
    out: _Out,
    scenario: Annotated[Path | None, Argument(help="Your own. By default, an invented institute.")] = None,
    seed: int = 1,
    nodes: Annotated[int, Option(min=4, max=1024, help="Of 8 GPUs each: the mean of the invented regions.")] = 8,
    days: Annotated[int, Option(min=1, max=366)] = 24,
    free: Annotated[float, Option(min=0, max=0.5, help="The part of the invented work that is free jobs.")] = 0.2,
    overrides: _Set = None,
    overwrite: _Overwrite = False,
    as_json: Json = False,
) -> None:
    """Compare isolated regions, one queue, and one queue with calendars and flexible work."""
    need_the_server_extra("matplotlib")
    from allot_sim.api import reports
    from allot_sim.api.scenarios import (
        THREE_REGION_ASSUMPTIONS,
        generate_three_regions,
        new_folder,
        read_scenario,
        write_scenario,
    )

    with new_folder(out, overwrite=overwrite) as draft:
        if (folder := scenario) is None:
            (folder := draft / "scenario").mkdir()
            write_scenario(folder, generate_three_regions(seed, nodes, days, free))
            tell("\n  ".join(["Assumed:", *THREE_REGION_ASSUMPTIONS]))
        trials = reports.region_trials(whole := read_scenario(folder, overrides or []))
        if len({cluster.region for cluster in whole.site.clusters}) < 2:
            raise AllotError(f"{folder / 'site.yaml'} has only one region. Give its clusters each a `region`.")
        with _progress([trial.name for trial in trials]) as report:
            summaries = reports.compare_trials(trials, draft, report)
    _show(summaries, out, summaries if as_json else None)


@app.command()
def export(
    out: _Out,
    since: Annotated[str, Option(help="How far back to take jobs.")] = "30d",
    overwrite: _Overwrite = False,
) -> None:
    """Make a scenario of a live site's history."""

    from allot_sim.api.scenarios import from_live_site

    now = datetime.now(UTC)
    try:
        first = now - parse_duration(since)
    except ValueError as error:
        raise AllotError(f"--since: {error}.") from None
    with connect() as client:
        scenario, notes = from_live_site(
            client.site.settings(),
            client.budgets.export(),
            client.nodes.list().items,
            itertools.takewhile(lambda job: job.submitted_at >= first, client.jobs()),
            now,
        )
    _save(scenario, out, overwrite, notes)


@importers.command()
def sacct(
    file: Annotated[Path, Argument(help="The output of sacct --parsable2.")],
    nodes: Annotated[int, Option(min=1, max=100_000, help="How many GPU nodes the cluster has.")],
    out: _Out,
    gpus_per_node: Annotated[int, Option(min=1, max=1024)] = 8,
    accounts: Annotated[Path | None, Option(help="A `sacctmgr dump`, for the tree and its shares.")] = None,
    time_format: Annotated[str | None, Option(help="For unusual times, as in SLURM_TIME_FORMAT.")] = None,
    zone: Annotated[str | None, Option(help="That sacct ran in, as in Europe/Berlin. Default: your own.")] = None,
    overwrite: _Overwrite = False,
) -> None:
    """Make a scenario of Slurm's accounting."""
    from allot_sim.api.scenarios import import_sacct

    scenario, skipped, notes = import_sacct(file, accounts, nodes, gpus_per_node, time_format, time_zone(zone))
    for row in skipped[:_MOST_SKIPS_NAMED]:
        tell(printable(f"Skipped {file}, line {row.line}: {row.why}."))
    if rest := skipped[_MOST_SKIPS_NAMED:]:
        tell(f"Also skipped lines {', '.join(str(row.line) for row in rest)}.")
    _save(scenario, out, overwrite, [printable(note) for note in notes])


@importers.command()
def sacctmgr(
    file: Annotated[Path, Argument(help="What `sacctmgr dump CLUSTER file=FILE` wrote.")],
    out: _Out,
    sinfo: Annotated[Path | None, Option(help="The output of sinfo -a -N -o '%N|%P|%G|%f|%l|%L'.")] = None,
    overwrite: _Overwrite = False,
) -> None:
    """Draft a live site's site.yaml from Slurm's accounts and nodes, with their old names under `slurm:`."""
    from allot_protocol.files.yaml_files import write_yaml
    from allot_sim.api.scenarios import draft_site, new_folder

    written, notes = draft_site(file, sinfo)
    with new_folder(out, overwrite=overwrite) as draft:
        (draft / "site.yaml").write_text(write_yaml(written), encoding="utf-8")
    print(f"Wrote {out / 'site.yaml'}.", "Assumed:", sep="\n")
    print(*(f"  {printable(note)}" for note in notes), sep="\n")


def _note_late_jobs(scenario: "Scenario") -> None:

    if late := sum(job.request.submit >= scenario.period[1] for job in scenario.jobs):
        tell(f"Left out: {count(late, 'job')} submitted after the simulation's duration.")


def _save(scenario: "Scenario", out: Path, overwrite: bool, notes: list[str]) -> None:
    from allot_sim.api.scenarios import new_folder, write_scenario

    with new_folder(out, overwrite=overwrite) as draft:
        write_scenario(draft, scenario)
    print(f"Wrote {count(len(scenario.jobs), 'job')} in {count(len(scenario.shares), 'budget')} to {out}.")
    if notes:
        print("Assumed:", *notes, sep="\n  ")


def _show(summaries: dict[str, dict[str, Any]], out: Path, as_json: object) -> None:

    from allot_sim.api.simulation import headlines_of

    if as_json:
        print(json.dumps(as_json, indent=2))
        return
    rows = ([headline.name, *map(headline.shown, summaries.values())] for headline in headlines_of(summaries.values()))
    leaves = sorted({leaf for summary in summaries.values() for leaf in summary["budgets"]})
    used = (
        [
            f"GPU-hours of {leaf}",
            *(f"{summary['budgets'][leaf]['used_gpu_hours']:,.0f}" for summary in summaries.values()),
        ]
        for leaf in (leaves if len(leaves) <= _MOST_BUDGETS_SHOWN else [])
    )
    print_table(["", *(f"{name}>" for name in summaries)], [*rows, *used])
    print(f"The report is {out / 'report.html'}")


@contextmanager
def _progress(names: Sequence[str]) -> Iterator[Callable[[str, float], None]]:
    """Give a callback that shows a bar for each replay on a terminal, and elsewhere a line every few seconds."""

    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    told_at = time.monotonic()

    def report(name: str, done: float) -> None:
        nonlocal told_at
        bars.update(tasks[name], completed=done)
        if bars.disable and time.monotonic() > told_at + 5:
            told_at = time.monotonic()
            tell(f"{name}: {done:.0%}")

    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bars:
        tasks = {name: bars.add_task(escape(name), total=1) for name in names}
        yield report

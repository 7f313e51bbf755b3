"""The command `allot usage`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from allot.cli.common.options import Json, connect, print_json, tell, write
from allot.cli.common.tables import gpu_time, print_table
from allot.cli.parsing.declarations import CommandGroup, Option
from allot.errors import AllotError

if TYPE_CHECKING:
    from allot.client import Client
    from allot.resources.usage import UsageOptions
    from allot_protocol.models.usage import UsageRow

app = CommandGroup()

_FIGURES = ("used", "entitled", "owed", "delivered", "free", "idle")


@app.command()
def usage(
    by: Annotated[str, Option(help="Any of budget, person, cluster, day and month, with commas.")] = "budget",
    since: Annotated[
        str | None, Option(help="The first day (YYYY-MM-DD, UTC). Default: a week, or 12 months by month.")
    ] = None,
    until: Annotated[str | None, Option(help="The last day. Default: today.")] = None,
    budget: Annotated[str | None, Option(help="Only this budget and those below it, archived or not.")] = None,
    person: Annotated[str | None, Option(help="Only this person.")] = None,
    cluster: Annotated[str | None, Option(help="Only this cluster.")] = None,
    totals: Annotated[bool, Option("--totals", help="Also add up each parent budget, and all rows.")] = False,
    report: Annotated[Path | None, Option(help="Have the worker build this .csv or .json file.")] = None,
    as_json: Json = False,
) -> None:
    """Show used, entitled, owed and delivered GPU time, with its cost, energy and CO2."""

    dimensions = [dimension.strip().lower() for dimension in by.split(",")]
    query: UsageOptions = {
        "by": dimensions,
        "since": since,
        "until": until,
        "budget": budget,
        "person": person,
        "cluster": cluster,
        "totals": totals,
    }
    with connect() as client:
        if report:
            return _save_report(client, query, report)
        answer = client.usage.query(**query)
    if as_json:
        return print_json(answer)
    parents = {row.budget.rpartition("/")[0] for row in answer.items if row.budget}
    for row in (row for row in answer.items if row.budget in parents):
        row.budget = f"{row.budget} (while a leaf)"
    for row in answer.parents:
        row.budget = f"{row.budget} (in all)"
    footprint = answer.footprint
    rows = (
        [
            *("(all)" if row is answer.total else _label(row, name) for name in answer.by),
            *(gpu_time(getattr(row, f"{name}_gpu_seconds")) for name in _FIGURES),
            *(_amount(getattr(row, name), is_estimate=name in row.estimated) for name in footprint),
        ]
        for row in (*answer.items, *answer.parents, answer.total)
        if row
    )
    print_table([*map(str.upper, answer.by), *(f"{name.upper()}>" for name in (*_FIGURES, *footprint.values()))], rows)
    reasons = (f"~ {footprint.get(name, name)} is an estimate. {why}" for name, why in answer.estimates.items())
    return print(f"From {answer.since} to {answer.until}, UTC.", *reasons, sep="\n")


def _label(row: "UsageRow", dimension: str) -> str:
    return str(getattr(row, dimension) or ("(booked, unused)" if dimension == "person" else "-"))


def _amount(figure: float | None, *, is_estimate: bool) -> str | None:
    return None if figure is None else f"{'~' * is_estimate}{figure:,.2f}"


def _save_report(client: "Client", query: "UsageOptions", path: Path) -> None:

    if path.suffix.lower() not in (".csv", ".json"):
        raise AllotError(f"--report {path}: a report is CSV or JSON. End the name in .csv or .json.")
    write(path, client.usage.report("csv" if path.suffix.lower() == ".csv" else "json", **query))
    tell(f"Wrote {path}.")

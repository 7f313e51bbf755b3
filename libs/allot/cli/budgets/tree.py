"""The commands of `allot budgets` that show and edit the tree."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from allot.cli.budgets import edits, time_requests
from allot.cli.budgets import rules as budget_rules
from allot.cli.budgets.edits import Moves, Note, Preview, Since, Until, dates, moves, report
from allot.cli.common.options import DryRun, Json, Yes, confirm, connect, print_json, read, tell
from allot.cli.parsing.declarations import Argument, CommandGroup, Option
from allot.errors import AllotError, RefusedError

if TYPE_CHECKING:
    from allot.client import Client
    from allot.resources.budgets import EditOptions

app = CommandGroup("Show and edit the budget tree.")

_Path = Annotated[str, Argument(metavar="PATH")]
_Version = Annotated[int | None, Option("--version", help="Refuse unless the tree is at this version.")]
_Cap = Annotated[int | None, Option(help="The most GPUs that it may hold at once.")]


@app.default
def show_tree(
    cluster: Annotated[str | None, Option(help="Only this cluster.")] = None,
    as_json: Json = False,
) -> None:
    from allot.cli.budgets.tree_table import print_budgets

    with connect() as client:
        budgets = client.budgets.standings(cluster=cluster, all_clusters=cluster is None)
    if as_json:
        print_json(budgets)
    elif budgets.other_clusters:
        for each in (budgets, *budgets.other_clusters):
            print(f"Cluster {each.cluster}")
            print_budgets(each)
            print()
        print(f"Version {budgets.version}. In each cluster, the lowest standing goes first.")
    else:
        print_budgets(budgets)
        print(f"Cluster {budgets.cluster}, version {budgets.version}. The lowest standing goes first.")


@app.command()
def create(
    path: _Path,
    share: Annotated[float, Option(help="Its weight among its siblings.")] = 1,
    cap: _Cap = None,
    regions: budget_rules.Regions = None,
    member: Annotated[list[str] | None, Option(help="Someone who may charge it. Repeatable.")] = None,
    move_jobs: Moves = None,
    note: Note = "",
    version: _Version = None,
    as_json: Json = False,
) -> None:
    """Add a budget."""
    members = [{"op": "add_member", "user": user} for user in member or []]
    changes = [{"op": "create", "share": share, "cap": cap}, *budget_rules.region_changes(regions), *members]
    _edit(path, changes, note, version, as_json, move_jobs)


@app.command("set")
def set_terms(
    path: _Path,
    share: Annotated[float | None, Option(help="Its weight among its siblings.")] = None,
    cluster: Annotated[str | None, Option(help="Set --share for this cluster only.")] = None,
    cap: _Cap = None,
    no_cap: Annotated[bool, Option("--no-cap", help="Remove its cap.")] = False,
    regions: budget_rules.Regions = None,
    any_region: budget_rules.AnyRegion = False,
    zone: budget_rules.Zone = None,
    hours: budget_rules.Hours = None,
    weekend: budget_rules.Weekend = None,
    holidays: budget_rules.Holidays = None,
    boost: budget_rules.Boost = None,
    no_calendar: budget_rules.NoCalendar = False,
    order: budget_rules.Order = None,
    since: Since = None,
    until: Until = None,
    preview: Preview = False,
    note: Note = "",
    version: _Version = None,
    as_json: Json = False,
) -> None:
    """Change a budget's share, cap, regions, calendar or order."""
    week = {"zone": zone, "hours": hours, "weekend": weekend, "holidays": holidays, "boost": boost}
    rules = budget_rules.region_changes(regions, any_region) + budget_rules.order_changes(order)
    rules += budget_rules.calendar_changes(path, no_calendar, **week)
    if cluster and (share is None or cap is not None or rules):
        raise AllotError("--cluster goes with --share alone: the other terms hold over all clusters.")
    if no_cap and cap is not None:
        raise AllotError("--cap and --no-cap contradict each other. Give one.")
    changes: list[dict[str, Any]] = [] if share is None else [{"op": "set_share", "share": share, "cluster": cluster}]
    changes += [{"op": "set_cap", "cap": cap}] if no_cap or cap is not None else []
    if not changes + rules:
        raise AllotError("Nothing to change. Give --share, --cap, --no-cap or another flag that --help lists.")
    _edit(path, changes + rules, note, version, as_json, period=dates(since, until), preview=preview)


@app.command()
def rename(path: _Path, name: str, note: Note = "", version: _Version = None, as_json: Json = False) -> None:
    """Rename a budget. Its jobs and history stay with it."""
    _edit(path, [{"op": "rename", "name": name}], note, version, as_json)


@app.command()
def move(
    path: _Path,
    parent: Annotated[str, Argument(help="The new parent, or / for the top.")],
    move_jobs: Moves = None,
    note: Note = "",
    version: _Version = None,
    as_json: Json = False,
) -> None:
    """Give a budget another parent."""
    _edit(path, [{"op": "move", "parent": parent}], note, version, as_json, move_jobs)


@app.command()
def archive(
    path: _Path, move_jobs: Moves = None, note: Note = "", version: _Version = None, as_json: Json = False
) -> None:
    """Retire a budget and all below it. Its history is kept."""
    _edit(path, [{"op": "archive"}], note, version, as_json, move_jobs)


@app.command()
def add_member(
    path: _Path,
    users: list[str],
    manager: Annotated[bool, Option("--manager", help="They may also edit what lies below it.")] = False,
    note: Note = "",
    version: _Version = None,
    as_json: Json = False,
) -> None:
    """Let people charge a budget and all below it."""
    role = "manager" if manager else "member"
    _edit(path, [{"op": "add_member", "user": user, "role": role} for user in users], note, version, as_json)


@app.command()
def remove_member(
    path: _Path, users: list[str], note: Note = "", version: _Version = None, as_json: Json = False
) -> None:
    """Take members or managers off a budget."""
    _edit(path, [{"op": "remove_member", "user": user} for user in users], note, version, as_json)


@app.command()
def export(as_json: Json = False) -> None:
    """Print the tree as YAML, to keep in git."""
    from allot_protocol.files.yaml_files import write_yaml

    with connect() as client:
        tree = client.budgets.export()
    print_json(tree) if as_json else print(write_yaml(tree.as_written()), end="")


@app.command()
def apply(
    file: Annotated[Path, Argument(help="An export, or a site.yaml.")],
    move_jobs: Moves = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Undo others' edits since the file's version.")] = False,
    since: Since = None,
    until: Until = None,
    preview: Preview = False,
    note: Note = "",
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Make the tree equal to a file, showing the difference first.

    Budgets that the file leaves out are archived.
    """
    from allot_protocol.settings.site import BudgetsFile

    tree = read(file, BudgetsFile)
    with connect() as client:
        version, budgets = client.budgets.version(), tree.model_dump(mode="json")["budgets"]
        terms: EditOptions = {"version": version, "note": note, "move_jobs": tree.move_jobs | moves(move_jobs)}
        terms |= dates(since, until)
        result = client.budgets.apply(budgets, **terms | {"dry_run": True, "preview": preview})
        for difference in result.differences:
            tell(difference) if as_json else print(difference, flush=True)
        if result.differences and tree.version is not None and not overwrite:
            _refuse_to_undo_others(client, file, tree.version, version)
        if result.differences and not (dry_run or preview):
            if not yes:
                confirm("Apply these changes?")
            result = client.budgets.apply(budgets, **terms)
        report(client, result, as_json, with_differences=False)


def _edit(
    path: str,
    changes: list[dict[str, Any]],
    note: str,
    version: int | None,
    as_json: bool,
    move_jobs: list[str] | None = None,
    *,
    period: "EditOptions | None" = None,
    preview: bool = False,
) -> None:

    with connect() as client:
        terms: EditOptions = {"version": version, "note": note, "move_jobs": moves(move_jobs), "preview": preview}
        try:
            result = client.budgets.edit([{**change, "path": path} for change in changes], **terms | (period or {}))
        except RefusedError as refusal:
            # Someone who typed flags has never seen the list of changes.
            message = re.sub(r"changes\[\d+\]\.\w+\.(calendar\.)?", "", str(refusal))
            raise RefusedError(message, refusal.status, refusal.field, refusal.retry_after) from None
        report(client, result, as_json)


def _refuse_to_undo_others(client: "Client", file: Path, exported: int, current: int) -> None:
    """Refuse a file that was exported before someone else's edit. One's own do not count, so it can be reapplied."""

    if exported >= current:
        return
    me = client.me().name
    since = client.budgets.history(current - exported)
    if others := sorted({edit.author for edit in since} - {me}):
        raise AllotError(
            f"{file} was exported at version {exported}, and {', '.join(others)} edited the tree since. "
            "Export it again and repeat your change, or add --overwrite to apply the differences above."
        )


app.include(edits.app)
app.include(time_requests.app)

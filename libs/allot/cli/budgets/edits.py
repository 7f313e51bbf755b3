"""The commands `allot budgets history`, `revert`, `dated`, `cancel` and `prolong`, and the options of any edit."""

from typing import TYPE_CHECKING, Annotated

from allot.cli.common.options import TIME, Json, connect, moment, print_json
from allot.cli.common.tables import local_time
from allot.cli.parsing.declarations import Argument, CommandGroup, Option
from allot.errors import AllotError

if TYPE_CHECKING:
    from allot.client import Client
    from allot.resources.budgets import EditOptions
    from allot_protocol.models.budget_edits import DatedEdit, EditResult

app = CommandGroup()

LAST_NUMBER, _LAST_VERSION = 10**18 - 1, 10**9 - 1
_DatedEdit = Annotated[int, Argument(metavar="DATED_EDIT", min=1, max=LAST_NUMBER)]
Note = Annotated[str, Option("--note", "-m", help="Why, for the history.")]
Moves = Annotated[
    list[str] | None,
    Option("--move-jobs", metavar="OLD=NEW", help="Charge a leaf's jobs to another leaf."),
]
Since = Annotated[str | None, Option(metavar="TIME", help=f"When it begins, {TIME}.")]
Until = Annotated[str | None, Option(metavar="TIME", help=f"When it is undone, {TIME}.")]
Preview = Annotated[bool, Option("--preview", help="Simulate its consequences, and change nothing.")]


@app.command()
def history(limit: Annotated[int, Option(min=1)] = 20, as_json: Json = False) -> None:
    """Show who changed what in the tree, and why."""

    with connect() as client:
        page = client.budgets.history(limit)
    if as_json:
        print_json(page)
        return
    for edit in page.items:
        note = f": {edit.note}" if edit.note else ""
        print(
            f"Version {edit.version}, {local_time(edit.at)}, by {edit.author}{note}",
            *edit.differences,
            sep="\n  ",
        )


@app.command()
def revert(
    version: Annotated[int, Argument(min=1, max=_LAST_VERSION)],
    move_jobs: Moves = None,
    note: Note = "",
    preview: Preview = False,
    as_json: Json = False,
) -> None:
    """Undo one edit, and keep the later ones."""

    with connect() as client:
        result = client.budgets.revert(version, note=note, move_jobs=moves(move_jobs), preview=preview)
        report(client, result, as_json)


@app.command()
def dated(limit: Annotated[int, Option(min=1)] = 20, as_json: Json = False) -> None:
    """List the edits that were given --since or --until."""

    with connect() as client:
        page = client.budgets.dated_edits(limit)
    if as_json:
        print_json(page)
        return
    for edit in page.items:
        lines = [*edit.differences, *filter(None, [edit.message])]
        print(f"{_period(edit)}, by {edit.author}{f': {edit.note}' if edit.note else ''}", *lines, sep="\n  ")
    if not page.items:
        print("There are no dated edits.")


@app.command()
def cancel(number: _DatedEdit, as_json: Json = False) -> None:
    """Call off a dated edit. One that has begun is undone now."""

    with connect() as client:
        edit = client.budgets.cancel_dated_edit(number)
    print_json(edit) if as_json else print(f"Dated edit {edit.id} is {edit.state}. {edit.message or ''}".strip())


@app.command()
def prolong(
    number: _DatedEdit,
    until: Annotated[str, Argument(metavar="TIME", help=f"Its new end, {TIME}; or never.")],
    as_json: Json = False,
) -> None:
    """Move the end of a dated edit."""

    end = None if until.lower() == "never" else moment(until)
    with connect() as client:
        edit = client.budgets.prolong_dated_edit(number, end)
    print_json(edit) if as_json else print(f"{_period(edit)}." if edit.until else "It will not be undone.")


def dates(since: str | None, until: str | None) -> "EditOptions":
    """Read --since and --until."""
    return {"since": moment(since) if since else None, "until": moment(until) if until else None}


def moves(written: list[str] | None) -> dict[str, str]:
    """Read --move-jobs."""
    if wrong := [pair for pair in written or [] if "=" not in pair]:
        raise AllotError(f"--move-jobs {wrong[0]}: write it as OLD=NEW, with the paths of two leaves.")
    return dict(pair.split("=", 1) for pair in written or [])


def report(client: "Client", result: "EditResult", as_json: bool, *, with_differences: bool = True) -> None:
    """Print what an edit did, or wait for its preview and print that."""
    if with_differences and not as_json:
        print(*result.differences, sep="\n", end="\n" if result.differences else "", flush=True)
    if result.preview:
        from allot.cli.budgets.previews import show_preview

        show_preview(client, result.preview, as_json)
    elif as_json:
        print_json(result)
    elif result.applied or result.dated:
        made = [f"The tree is now at version {result.version}."] if result.applied else []
        print(*made, *([f"{_period(result.dated)}."] if result.dated else []), sep="\n")
    else:
        print("Nothing was changed: this was a dry run." if result.differences else "The tree is already like that.")


def _period(edit: "DatedEdit") -> str:

    end = f" until {local_time(edit.until)}" if edit.until else ""
    return f"Dated edit {edit.id} is {edit.state}, from {local_time(edit.since)}{end}"

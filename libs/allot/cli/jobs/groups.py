"""allot sweep, groups"""

import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from allot.cli.common.options import DryRun, Json, connect, new_group, own_name, print_json, tell
from allot.cli.jobs.flags import JobFlags, ready_to_send, taking_job_flags
from allot.errors import AllotError

if TYPE_CHECKING:
    from allot.transport.connection import Connection
    from allot_protocol.views.groups import Group

app = new_group()

_SHOWN_MEMBERS = 5


@app.command(context_settings={"allow_interspersed_args": False})
@taking_job_flags
def sweep(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="{name} stands for a parameter.")],
    flags: JobFlags,
    grid: Annotated[
        list[str] | None, typer.Option(metavar="NAME=A,B", help="Or 1..5, or 1..7:2. Repeat it for every combination.")
    ] = None,
    csv: Annotated[Path | None, typer.Option(help="A column for each parameter, and a row for each job.")] = None,
    limit: Annotated[int | None, typer.Option(help="How many may run at once.")] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Show one status line until all have ended.")] = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Submit many jobs as one group, and print its id.

    `wait`, `why`, `cancel`, `retry`, `fetch` and --after take that id, and `jobs --group` lists its members.
    """
    from allot.cli.jobs.sweep_tables import point_out_unused, read_grid, read_table
    from allot_protocol.views.groups import Group

    if not (grid or csv):
        raise AllotError("Give the parameters with --grid, as in --grid lr=0.1,0.01, or with --csv.")
    columns, rows = read_table(csv, command) if csv else ([], [])
    body: dict[str, Any] = {"grid": read_grid(grid or []), "columns": columns, "rows": rows, "limit": limit}
    point_out_unused([*columns, *body["grid"]], spec := flags.spec(command))
    with connect() as api:
        body["job"] = ready_to_send(api, spec, is_dry=dry_run)
        if dry_run:
            return _rehearse(api, body, as_json)
        group = api.call(Group, "POST", "/groups", body)
        if not follow:
            return print_json(group) if as_json else print(group.id)
        group = follow_group(api, group, float("inf"))
    print_json(group) if as_json else print(status_line(group))
    raise typer.Exit(int(group.state != "succeeded"))


@app.command("groups")
def list_groups(
    everyone: Annotated[bool, typer.Option("--all", "-a", help="Everyone's groups.")] = False,
    limit: Annotated[int, typer.Option(min=1, help="How many of the newest to list.")] = 20,
    as_json: Json = False,
) -> None:
    """List your sweeps, newest first."""
    from allot.cli.common.tables import show, table
    from allot_protocol.base.paging import Page
    from allot_protocol.views.groups import Group

    with connect() as api:
        page = api.pages(Page[Group], "/groups", limit, owner=None if everyone else own_name(api))
    if as_json:
        return print_json(page)
    if not page.items:
        return tell("No groups. Start one with `allot sweep`, or see everyone's with --all.")
    rows = ([each.id, each.name, each.owner, each.state, f"{each.size:,}", each.summary] for each in page.items)
    return show(table(["ID>", "NAME", "OWNER", "STATE", "JOBS>", "OF THEM"], rows))


def is_group(written: str) -> bool:
    from allot_core.model.jobs import GROUP_MARK

    return written.startswith(GROUP_MARK)


def read_group(api: "Connection", group_id: str) -> "Group":
    from allot.transport.link import segment
    from allot_protocol.views.groups import Group

    return api.call(Group, "GET", f"/groups/{segment(group_id)}")


def status_line(group: "Group") -> str:
    from allot.cli.common.tables import printable

    return printable(f"Group {group.id}{f' ({group.name})' if group.name else ''} of {group.size:,}: {group.summary}.")


def follow_group(api: "Connection", group: "Group", deadline: float) -> "Group":
    """Until it ends or the deadline passes. A terminal shows its status meanwhile."""
    from allot.async_client import Patience

    patience, pause, is_shown = Patience(), 0.05, sys.stderr.isatty()
    try:
        while not group.ended and (left := deadline - time.monotonic()) > 0:
            print(f"\r{status_line(group)}\x1b[K" * is_shown, end="", file=sys.stderr, flush=True)
            time.sleep(min(left, pause := min(pause * 1.2, 2)))
            with patience:
                group = read_group(api, group.id)
    except KeyboardInterrupt:
        tell(f"\nGroup {group.id} goes on. `allot cancel {group.id}` ends it.")
        raise typer.Exit(130) from None
    print("\r\x1b[K" * is_shown, end="", file=sys.stderr, flush=True)
    return group


def _rehearse(api: "Connection", body: dict[str, Any], as_json: bool) -> None:
    import itertools
    import shlex

    from pydantic import ValidationError

    from allot.cli.common.tables import printable
    from allot.cli.jobs import following
    from allot_protocol.base.problems import faults
    from allot_protocol.jobs.groups import Sweep
    from allot_protocol.runtime.templates import filled_in
    from allot_protocol.views import jobs as views

    try:
        asked = Sweep.model_validate(body)
    except ValidationError as error:
        fault = faults(error.errors())[0]
        raise AllotError(f"{fault.sentence} {fault.remedy}") from None
    rehearsal = api.call(views.DryRun, "POST", "/jobs", {"class": "sweep"} | body["job"], dry_run=True)
    if as_json:
        return print_json(rehearsal)
    print(f"It would make {asked.size:,} jobs, beginning with:")
    for member in itertools.islice(asked.members(), _SHOWN_MEMBERS):
        print(f"  {printable(shlex.join(filled_in(word, member) for word in asked.job.command))}")
    return print(f"One of them by itself: {following.describe_rehearsal(rehearsal)}")

"""The commands `allot sweep` and `allot groups`."""

import itertools
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from allot.cli.common.options import DryRun, Json, connect, print_json, tell
from allot.cli.common.tables import print_table, printable
from allot.cli.jobs import following
from allot.cli.jobs.flags import JobFlags, ready_to_send, taking_job_flags
from allot.cli.parsing.declarations import Argument, CommandGroup, Option
from allot.errors import AllotError

if TYPE_CHECKING:
    from allot.client import Client

app = CommandGroup()

_SHOWN_MEMBERS = 5


@app.command(options_first=True)
@taking_job_flags
def sweep(
    command: Annotated[list[str], Argument(metavar="-- COMMAND...", help="{name} stands for a parameter.")],
    flags: JobFlags,
    grid: Annotated[
        list[str] | None, Option(metavar="NAME=A,B", help="Or 1..5, or 1..7:2. Repeat it for every combination.")
    ] = None,
    csv: Annotated[Path | None, Option(help="A column for each parameter, and a row for each job.")] = None,
    limit: Annotated[int | None, Option(help="How many may run at once.")] = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Show one status line until all have ended.")] = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Submit many jobs as one group, and print its id.

    `wait`, `why`, `cancel`, `retry`, `fetch` and --after take that id, and `jobs --group` lists its members.
    """
    from allot.cli.jobs.sweep_tables import point_out_unused, read_grid, read_table

    if not (grid or csv):
        raise AllotError("Give the parameters with --grid, as in --grid lr=0.1,0.01, or with --csv.")
    columns, rows = read_table(csv, command) if csv else ([], [])
    body: dict[str, Any] = {"grid": read_grid(grid or []), "columns": columns, "rows": rows, "limit": limit}
    point_out_unused([*columns, *body["grid"]], spec := flags.spec(command))
    with connect() as client:
        body["job"] = ready_to_send(client, spec, is_dry=dry_run)
        if dry_run:
            return _print_dry_run(client, body, as_json)
        group = client.submit_sweep(body)
        if not follow:
            return print_json(group) if as_json else print(group.id)
        group = following.follow_group(client, group.id)
    print_json(group) if as_json else print(following.status_line(group))
    raise SystemExit(int(group.state != "succeeded"))


@app.command("groups")
def list_groups(
    everyone: Annotated[bool, Option("--all", "-a", help="Everyone's groups.")] = False,
    limit: Annotated[int, Option(min=1, help="How many of the newest to list.")] = 20,
    as_json: Json = False,
) -> None:
    """List your sweeps, newest first."""

    with connect() as client:
        page = client.newest_groups(limit, owner=None if everyone else client.me().name)
    if as_json:
        return print_json(page)
    if not page.items:
        return tell("No groups. Start one with `allot sweep`, or see everyone's with --all.")
    rows = ([each.id, each.name, each.owner, each.state, f"{each.size:,}", each.summary] for each in page.items)
    return print_table(["ID>", "NAME", "OWNER", "STATE", "JOBS>", "OF THEM"], rows)


def _print_dry_run(client: "Client", body: dict[str, Any], as_json: bool) -> None:

    from pydantic import ValidationError

    from allot_protocol.base.problems import faults
    from allot_protocol.jobs.groups import Sweep
    from allot_protocol.runtime.templates import filled_in

    try:
        asked = Sweep.model_validate(body)
    except ValidationError as error:
        fault = faults(error.errors())[0]
        raise AllotError(f"{fault.sentence} {fault.remedy}") from None
    outlook = client.dry_run_spec({"class": "sweep"} | body["job"])
    if as_json:
        return print_json(outlook)
    print(f"It would make {asked.size:,} jobs, beginning with:")
    for member in itertools.islice(asked.members(), _SHOWN_MEMBERS):
        print(f"  {printable(shlex.join(filled_in(word, member) for word in asked.job.command))}")
    return print(f"One of them by itself: {following.describe_dry_run(outlook)}")

"""The commands of `allot maintenance`."""

import sys
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

from allot.cli.common.options import DryRun, Json, Yes, confirm, connect, moment, print_json, tell, time_zone
from allot.cli.common.tables import local_time, print_table, printable
from allot.cli.parsing.declarations import Argument, CommandGroup, Option
from allot.errors import AllotError
from allot_core.api.units import listed
from allot_protocol.base.units import format_duration

if TYPE_CHECKING:
    from allot.client import Client
    from allot_protocol.models.maintenance import Window

app = CommandGroup("Show, plan and cancel maintenance windows.")

_WindowId = Annotated[str, Argument(metavar="ID")]


@app.default
def list_windows(as_json: Json = False) -> None:

    with connect() as client:
        page = client.maintenance.list()
    if as_json:
        return print_json(page)
    return _show(page.items) if page.items else tell("None is planned. An admin uses `allot maintenance add`.")


@app.command()
def add(
    length: Annotated[str, Option("--for", metavar="DURATION", help="How long it stays open, as in 2h.")],
    nodes: Annotated[list[str] | None, Argument(help="Names, or ranges like 'gpu[01-16]'.")] = None,
    cluster: Annotated[str | None, Option(help="All its nodes, instead.")] = None,
    at: Annotated[str | None, Option(help="As in '2027-01-12 09:00', or 12h from now.")] = None,
    repeat: Annotated[
        str | None, Option(help="As in a crontab: '0 9 * * TUE#2' is 9:00 on each second Tuesday.")
    ] = None,
    zone: Annotated[str | None, Option(help="As in Europe/Berlin. For --at, your own by default.")] = None,
    reason: Annotated[str, Option(help="Shown to everyone.")] = "",
    as_json: Json = False,
) -> None:
    """Plan a window. The nodes work until it opens, and are empty when it does."""

    opens = moment(at, time_zone(zone)) if at else None
    with connect() as client:
        window = client.maintenance.add(
            length, nodes=nodes or [], cluster=cluster, at=opens, repeat=repeat, zone=zone, reason=reason
        )
    print_json(window) if as_json else _show([window])


@app.command("occurrences")
def list_occurrences(
    window_id: _WindowId,
    limit: Annotated[int, Option(help="How many to show.")] = 10,
    as_json: Json = False,
) -> None:
    """Show when a window opens next, and which of those times are cancelled."""

    with connect() as client:
        page = client.maintenance.occurrences(window_id, limit)
    if as_json:
        return print_json(page)
    if not page.items:
        return tell(f"Window {window_id} will not open again.")
    rows = ([local_time(o.opens_at), local_time(o.closes_at), "cancelled" * o.is_cancelled] for o in page.items)
    return print_table(["OPENS", "CLOSES", "NOTE"], rows)


@app.command()
def cancel(
    window_id: _WindowId,
    at: Annotated[str | None, Option(help="Only the occurrence that opens then, as in '2027-01-12 09:00'.")] = None,
    zone: Annotated[str | None, Option(help="That --at is meant in. Your own by default.")] = None,
    only_next: Annotated[bool, Option("--next", help="Only the one that is open, or else the next.")] = False,
    yes: Yes = False,
    dry_run: DryRun = False,
) -> None:
    """Cancel a window with all its repeats, or one of its occurrences. One that is open closes early."""

    if (at is not None and only_next) or (zone and at is None):
        raise AllotError("Name one occurrence either with --at, and perhaps --zone, or with --next.")
    opens = None if at is None else moment(at, time_zone(zone))
    with connect() as client:
        opens = _next_opening(client, window_id) if only_next else opens
        effect = client.maintenance.dry_run_cancel(window_id, opens_at=opens)
        if dry_run:
            return print(printable(effect.summary))
        tell(printable(effect.summary))
        if effect.ends_repeats and not yes and sys.stdin.isatty():
            confirm("--next or --at would cancel only one of them. Cancel them all?")
        client.maintenance.cancel(window_id, opens_at=opens)
    return print(f"{'That occurrence of window' if opens else 'Window'} {window_id} is cancelled.")


def _next_opening(client: "Client", window_id: str) -> datetime:
    for each in client.maintenance.occurrences(window_id, 1000):
        if not each.is_cancelled:
            return each.opens_at
    raise AllotError(f"Window {window_id} will not open again. `allot maintenance` lists those that will.")


def _show(windows: list["Window"]) -> None:
    from allot_protocol.base.node_ranges import fold

    rows = (
        [
            each.id,
            fold(each.nodes) or f"all of {each.cluster}",
            local_time(each.opens_at),
            format_duration(each.length),
            each.repeat and f"{each.repeat} in {each.zone}",
            each.reason,
        ]
        for each in windows
    )
    print_table(["ID", "NODES", "OPENS", "FOR", "REPEATS", "REASON"], rows)
    for each in (each for each in windows if each.cancelled_openings):
        tell(f"Window {each.id} does not open at {listed([str(local_time(at)) for at in each.cancelled_openings])}.")
    for each in (each for each in windows if each.late_jobs):
        remedy = "`allot nodes drain --force` would stop them."
        tell(f"Protected beyond the opening of window {each.id}: job {listed(each.late_jobs)}. {remedy}")

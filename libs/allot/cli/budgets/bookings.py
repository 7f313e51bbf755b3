"""The commands of `allot bookings` and `allot service`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from allot.cli.common.options import TIME, Json, connect, moment, print_json, tell
from allot.cli.common.tables import local_time, print_table, span
from allot.cli.jobs.flags import JobFlags, ready_to_send, taking_job_flags
from allot.cli.parsing.declarations import Argument, CommandGroup, Option
from allot.errors import AllotError
from allot_protocol.base.units import parse_duration

if TYPE_CHECKING:
    from allot.transport.listing import Listing
    from allot_protocol.jobs.bookings import Booking, Service

app = CommandGroup("Show, add and cancel bookings of GPUs.")
service = CommandGroup("Show, start and stop services, which stay up on booked GPUs.")

_Id = Annotated[str, Argument(metavar="ID")]
_Ended = Annotated[bool, Option("--ended", help="Those that have ended too.")]
_Limit = Annotated[int, Option(min=1, help="How many of the newest to list.")]


@app.default
def list_bookings(ended: _Ended = False, limit: _Limit = 100, as_json: Json = False) -> None:
    with connect() as client:
        page = client.bookings.list(limit, ended=ended)
    print_json(page) if as_json else _list(
        page, _show_bookings, "Nothing is booked. A manager uses `allot bookings add`."
    )


@app.command()
def add(
    budget: Annotated[str, Argument(metavar="LEAF", help="The budget that has the GPUs, and pays.")],
    gpus: Annotated[int, Option("--gpus", "-g", help="In all.")],
    cluster: Annotated[str | None, Option(help="By default the first in the budget's regions.")] = None,
    since: Annotated[str | None, Option(metavar="TIME", help=f"When it begins, {TIME}. Default: now.")] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="When it ends.")] = None,
    length: Annotated[str | None, Option("--for", metavar="DURATION", help="How long it lasts, instead.")] = None,
    reason: Annotated[str, Option(help="Shown to everyone.")] = "",
    as_json: Json = False,
) -> None:
    """Book GPUs for a period. The leaf's jobs go there first, and it pays for all of them, used or not."""

    if bool(until) == bool(length):
        raise AllotError("Say when it ends, with one of --until and --for.")
    begins = moment(since or "0")
    try:
        ends = moment(until) if until else begins + parse_duration(length)
    except (ValueError, OverflowError) as error:
        raise AllotError(f"--for: {error}.") from None
    with connect() as client:
        booking = client.bookings.add(
            budget, gpus, since=begins if since else None, until=ends, cluster=cluster, reason=reason
        )
    print_json(booking) if as_json else _show_bookings([booking])


@app.command()
def cancel(booking_id: _Id, as_json: Json = False) -> None:
    """Cancel a booking, and give its GPUs back. Jobs that run on them go on as any others."""

    with connect() as client:
        booking = client.bookings.cancel(booking_id)
    print_json(booking) if as_json else print(f"Booking {booking.id} is {booking.state}.")


@service.default
def list_services(ended: _Ended = False, limit: _Limit = 100, as_json: Json = False) -> None:
    with connect() as client:
        page = client.services.list(limit, ended=ended)
    print_json(page) if as_json else _list(
        page, _show_services, "No service runs. A manager uses `allot service start`."
    )


@service.command(options_first=True)
@taking_job_flags
def start(
    command: Annotated[list[str], Argument(metavar="-- COMMAND...", help="What each replica runs.")],
    flags: JobFlags,
    warm_up: Annotated[str | None, Option(help="How long a replica needs to be ready. Default: 30s.")] = None,
    as_json: Json = False,
) -> None:
    """Keep --replicas copies of a command up until they are stopped, and print the service's id.

    Each starts and stops by itself. The flags for timing, dependencies, gangs and MIG do not apply.
    """

    # What the project sets for its training runs is not meant for a service.
    own = {name: getattr(flags, name) for name in ("timeout", "min_runtime", "resumable")}
    with connect() as client:
        job = ready_to_send(client, flags.spec(command, replicas=1, **own), is_dry=False)
        started = client.services.start(job, replicas=flags.replicas, warm_up=warm_up)
    print_json(started) if as_json else print(started.id)
    _tell_notes("Service", [started])


@service.command()
def show(service_id: _Id, as_json: Json = False) -> None:
    """List the replicas of a service that run, with their addresses."""

    with connect() as client:
        found = client.services.get(service_id)
    if as_json:
        return print_json(found)
    _show_services([found])
    rows = (
        [each.job, each.node, each.address, span(each.running_at), "yes" if each.ready else "no"]
        for each in found.running
    )
    if found.running:
        print()
        print_table(["JOB>", "NODE", "ADDRESS", "UP FOR>", "READY"], rows)
    return tell(f"`allot jobs --group {found.group}` lists all its jobs, with those that stand by or have failed.")


@service.command()
def stop(
    service_id: _Id,
    force: Annotated[bool, Option("--force", help="For an admin: stop someone else's.")] = False,
    as_json: Json = False,
) -> None:
    """Stop a service's replicas, and give its GPUs back."""

    with connect() as client:
        stopped = client.services.stop(service_id, force=force)
    print_json(stopped) if as_json else print(f"Service {stopped.id} is stopped. Its replicas get their grace.")


def _list(page: "Listing[Any]", show: Callable[[list[Any]], None], if_empty: str) -> None:
    show(page.items) if page.items else tell(if_empty)
    if page.next:
        tell("There are more: raise --limit.")


def _show_bookings(bookings: list["Booking"]) -> None:

    rows = (
        [
            *(each.id, each.budget, each.cluster, each.state, f"{each.held_gpus} of {each.gpus}"),
            *(local_time(each.since), local_time(each.until), each.reason),
        ]
        for each in bookings
    )
    print_table(["ID>", "BUDGET", "CLUSTER", "STATE", "HOLDS GPUS>", "FROM", "UNTIL", "REASON"], rows)
    _tell_notes("Booking", bookings)


def _show_services(services: list["Service"]) -> None:

    rows = (
        [
            *(each.id, each.name, each.author, each.budget, each.cluster, each.state),
            *(f"{each.held_gpus} of {each.gpus}", f"{sum(one.ready for one in each.running)} of {each.replicas}"),
        ]
        for each in services
    )
    print_table(["ID>", "NAME", "OWNER", "BUDGET", "CLUSTER", "STATE", "HOLDS GPUS>", "READY>"], rows)
    _tell_notes("Service", services)


def _tell_notes(kind: str, items: "list[Booking] | list[Service]") -> None:
    for each in items:
        if note := each.warning or (each.message if each.state in ("pending", "short") else None):
            tell(f"{kind} {each.id}: {note}")

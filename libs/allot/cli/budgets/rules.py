"""The flags of `allot budgets create` and `set` for regions, calendar and order."""

from typing import Annotated, Any

from allot.cli.common.options import connect
from allot.cli.parsing.declarations import Option
from allot.errors import AllotError

Regions = Annotated[
    list[str] | None,
    Option("--region", metavar="REGION", help="One that all its work must stay in. Repeatable."),
]
AnyRegion = Annotated[bool, Option("--any-region", help="Remove its regions.")]
Zone = Annotated[str | None, Option("--zone", help="Let its share follow office hours there, as in Asia/Tokyo.")]
Hours = Annotated[str | None, Option(metavar="FROM-TO", help="Its office hours. At first 09:00-18:00.")]
Weekend = Annotated[str | None, Option(metavar="DAYS", help="As in fri,sat; or none. At first sat,sun.")]
Holidays = Annotated[str | None, Option(metavar="DATES", help="All of them: 2027-01-01,2027-05-01; or none.")]
Boost = Annotated[float | None, Option(help="What an office hour weighs against any other. At first 3.")]
NoCalendar = Annotated[bool, Option("--no-calendar", help="Remove its calendar.")]
Order = Annotated[
    str | None,
    Option("--order", help="Of the jobs inside its leaves: fair, shortest_first, or inherited."),
]


def region_changes(regions: list[str] | None, any_region: bool = False) -> list[dict[str, Any]]:
    if regions and any_region:
        raise AllotError("--region and --any-region contradict each other. Give one.")
    return [{"op": "set_regions", "regions": regions or []}] if regions or any_region else []


def order_changes(order: str | None) -> list[dict[str, Any]]:
    if order not in (None, "fair", "shortest_first", "inherited"):
        raise AllotError(f"--order {order}: give fair, shortest_first or inherited.")
    return [{"op": "set_order", "order": None if order == "inherited" else order}] if order else []


def calendar_changes(path: str, no_calendar: bool, **flags: Any) -> list[dict[str, Any]]:
    """Return the change to a budget's calendar. What the flags leave out stays as it is."""
    from allot_protocol.base.fields import composed

    if not (given := {name: value for name, value in flags.items() if value is not None}):
        return [{"op": "set_calendar", "calendar": None}] if no_calendar else []
    if no_calendar:
        raise AllotError(f"--{next(iter(given))} and --no-calendar contradict each other. Give one.")
    for name in given.keys() & {"weekend", "holidays"}:
        given[name] = [] if given[name].lower() == "none" else given[name].replace(",", " ").split()
    with connect() as client:
        budgets = client.budgets.standings().items
    calendar = next((each.calendar or {} for each in budgets if each.path == composed(path).strip("/")), {}) | given
    if "zone" not in calendar:
        raise AllotError(f"{path} has no calendar yet. Give --zone too, as in Europe/Berlin.")
    return [{"op": "set_calendar", "calendar": calendar}]

"""Collects the concerns that can be read from the database, which is all but the doctor's findings."""

from collections.abc import Callable, Iterable

from allot_api.console.attention import of_budgets, of_nodes, of_site
from allot_api.console.attention.concerns import Concern, Urgency
from allot_api.context import Context
from allot_api.operations.doctor.records import set_aside_rows
from allot_api.routes.site.maintenance import list_windows
from allot_api.routes.site.nodes import list_nodes
from allot_api.routes.site.rollouts import list_rollouts
from allot_protocol.base.paging import Paging
from allot_store.budget_edits import Budgets
from allot_store.snapshot import RecordKind, describe_error
from allot_store.tables import UserRow

_ROLLOUTS_READ = 10


def recorded_concerns(services: Context, user: UserRow, budgets: Budgets, now: int) -> list[Concern]:
    """Returns the concerns, in a number of queries that does not grow with the site."""

    def of_rollouts() -> Iterable[Concern]:
        return of_nodes.of_rollouts(list_rollouts(services, user, Paging(limit=_ROLLOUTS_READ)).items, now)

    with services.database.reading() as session:
        aside = set_aside_rows(session)
        concerns = [
            *of_site.of_set_aside(aside),
            *of_budgets.of_requests(session, budgets),
            *of_budgets.of_bookings(session),
            *of_budgets.of_dated_edits(session, now),
            *of_budgets.of_jobs(session),
            *of_site.of_alerts(session, now),
        ]
    names = {row.name for row in aside if row.kind == RecordKind.NODE}
    return [
        *_guarded("nodes", lambda: of_nodes.of_nodes(list_nodes(services, user).items, names)),
        *concerns,
        *_guarded("maintenance windows", lambda: of_nodes.of_windows(list_windows(services, user).items)),
        *_guarded("rollouts", of_rollouts),
    ]


def _guarded(what: str, find: Callable[[], Iterable[Concern]]) -> list[Concern]:
    """Turns a failure to read into a concern, so that a damaged record cannot take down the page that names it."""
    try:
        return list(find())
    except (ValueError, TypeError, LookupError) as error:
        detail = f"A record cannot be read: {describe_error(error)}. Deal with those that are set aside first."
        return [Concern(Urgency.FAILING, f"The {what} cannot be checked", detail)]

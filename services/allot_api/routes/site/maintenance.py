"""Defines the routes that add, list and cancel maintenance windows."""

import itertools
from datetime import datetime
from typing import Annotated, Any

from cronsim import CronSimError
from fastapi import APIRouter, Query, Response
from sqlmodel import Session

from allot_api.context import Admin, Context, Person, Services
from allot_api.views.maintenance_windows import (
    cancelled_ahead,
    effect_of_cancelling,
    honoured_windows,
    is_honoured,
    occurrences,
    window_views,
)
from allot_api.views.nodes import find_nodes
from allot_core.api.units import MINUTE, duration, moment
from allot_protocol.base import units
from allot_protocol.base.fields import Moment, NodeName, as_id
from allot_protocol.base.node_ranges import fold
from allot_protocol.base.paging import Page
from allot_protocol.base.problems import ProblemError
from allot_protocol.models.maintenance import NewWindow, Occurrence, Window, WindowCancellation
from allot_store import journal
from allot_store.repositories import known_cluster, load_settings
from allot_store.snapshot import as_window, live_windows
from allot_store.tables import WindowRow

router = APIRouter(prefix="/maintenance", tags=["nodes"])

_MOST_WINDOWS = _MOST_CANCELLED = 1000
_NO_CONTENT: dict[int | str, dict[str, Any]] = {204: {"description": "It is cancelled."}}

_DryRun = Annotated[bool, Query(description="Answer with the effect, and change nothing.")]


@router.get("")
def list_windows(
    services: Services,
    _: Person,
    node: Annotated[NodeName | None, Query(description="List only the windows that cover this node.")] = None,
) -> Page[Window]:
    """List the maintenance windows that are open or ahead, the soonest first."""
    with services.database.reading() as session:
        windows = window_views(session, honoured_windows(session, now := units.now(), node), now)
    return Page(items=sorted(windows, key=lambda window: window.opens_at))


@router.post("", status_code=201)
def add_window(services: Services, admin: Admin, new: NewWindow) -> Window:
    """Add a maintenance window. Jobs keep starting on its nodes as long as their protection and grace end in time."""
    with services.writing_with_outbox() as session:
        row = _checked_row(session, admin.name, new, now := units.now())
        session.add(row)
        session.flush()
        journal.post(session, journal.Topic.WINDOWS)
        asked = new.model_dump(mode="json", exclude_defaults=True) | {"nodes": fold(new.nodes)}
        journal.audit(session, admin.name, "maintenance.add", f"maintenance/{row.id}", **asked)
        return window_views(session, [row], now)[0]


def preview_window(services: Context, admin: Admin, new: NewWindow) -> tuple[list[Occurrence], list[str]]:
    """Returns a new window's first occurrences, and the jobs that are protected beyond its opening.

    It stores nothing.
    """
    with services.database.reading() as session:
        row = _checked_row(session, admin.name, new, now := units.now())
        return occurrences(row, now, 3), window_views(session, [row], now)[0].late_jobs


def _checked_row(session: Session, author: str, new: NewWindow, now: int) -> WindowRow:
    find_nodes(session, new.nodes, "nodes")
    cluster = new.cluster and known_cluster(load_settings(session), new.cluster, "cluster")
    if len(live_windows(session, now)) >= _MOST_WINDOWS:
        raise ProblemError(409, f"There are already {_MOST_WINDOWS:,} windows.", "Cancel some, or use ranges.")
    row = WindowRow(
        **new.model_dump(include={"nodes", "repeat", "zone", "reason"}),
        author=author,
        cluster=cluster,
        since=units.from_datetime(new.at) if new.at else now,
        length=units.millis(new.length),
    )
    _check_times(row, now)
    return row


@router.delete("/{window_id}", response_model=WindowCancellation, responses=_NO_CONTENT)
def cancel_window(
    services: Services, admin: Admin, window_id: str, dry_run: _DryRun = False
) -> WindowCancellation | Response:
    """Cancel a maintenance window with all its repeats. One that is open closes."""
    if dry_run:
        return preview_cancelling(services, window_id, None)
    with services.writing_with_outbox() as session:
        if (row := _find(session, window_id, to_change=True)).cancelled_by is None:
            row.cancelled_by = admin.name
            journal.post(session, journal.Topic.WINDOWS)
            journal.audit(session, admin.name, "maintenance.cancel", f"maintenance/{row.id}")
    return Response(status_code=204)


@router.get("/{window_id}/occurrences")
def list_occurrences(
    services: Services,
    _: Person,
    window_id: str,
    limit: Annotated[int, Query(ge=1, le=1000, description="The most occurrences to list.")] = 10,
) -> Page[Occurrence]:
    """List a window's open and next occurrences, including those that were cancelled by themselves."""
    with services.database.reading() as session:
        row = _find(session, window_id)
        return Page(items=occurrences(row, units.now(), limit) if is_honoured(session, row) else [])


@router.delete("/{window_id}/occurrences/{opens_at}", response_model=WindowCancellation, responses=_NO_CONTENT)
def cancel_occurrence(
    services: Services, admin: Admin, window_id: str, opens_at: Moment, dry_run: _DryRun = False
) -> WindowCancellation | Response:
    """Cancel one occurrence of a window, and keep the others. One that is open closes."""
    if dry_run:
        return preview_cancelling(services, window_id, opens_at)
    with services.writing_with_outbox() as session:
        row, now = _find(session, window_id, to_change=True), units.now()
        opens, cancelled = _opening(session, row, opens_at, now), cancelled_ahead(row, now)
        if opens not in cancelled:
            if len(cancelled) >= _MOST_CANCELLED:
                cause = f"{_MOST_CANCELLED:,} occurrences of window {row.id} are cancelled already."
                raise ProblemError(409, cause, "Cancel the whole window, and add it with another schedule.")
            row.cancelled_openings = sorted([*cancelled, opens])
            row.cancelled_by = None if row.repeat else admin.name
            journal.post(session, journal.Topic.WINDOWS)
            journal.audit(session, admin.name, "maintenance.cancel", f"maintenance/{row.id}", opens_at=moment(opens))
    return Response(status_code=204)


def preview_cancelling(services: Context, window_id: str, opens_at: datetime | None) -> WindowCancellation:
    with services.database.reading() as session:
        row, now = _find(session, window_id), units.now()
        return effect_of_cancelling(session, row, now, _opening(session, row, opens_at, now) if opens_at else None)


def _find(session: Session, window_id: str, *, to_change: bool = False) -> WindowRow:
    if (row := session.get(WindowRow, as_id(window_id), with_for_update=to_change)) is None:
        raise ProblemError(404, f"There is no window {window_id[:40]!r}.", "`allot maintenance` lists them.")
    return row


def _opening(session: Session, row: WindowRow, opens_at: datetime, now: int) -> int:
    """Returns the time in milliseconds, or refuses one at which no occurrence opens that is still to close."""
    if (opens := units.from_datetime(opens_at)) in cancelled_ahead(row, now):
        return opens
    if not is_honoured(session, row):
        cause = f"Window {row.id} is cancelled or set aside, so none of its occurrences will open."
        raise ProblemError(409, cause, "`allot maintenance` lists those that will.")
    if (nearest := as_window(row).opening_after(max(opens - 1, now - row.length))) != opens:
        cause = f"Window {row.id} has no occurrence that opens at {moment(opens)} and has not closed."
        remedy = f"The next opens at {moment(nearest)}." if nearest else "It does not open after that either."
        raise ProblemError(422, cause, remedy, "opens_at")
    return opens


def _check_times(row: WindowRow, now: int) -> None:
    if row.repeat is None:
        if row.since < now - MINUTE or row.since + row.length <= now:
            raise ProblemError(422, "That time has passed.", "Give one that lies ahead.", "at")
        return
    example = "Write minute, hour, day, month and weekday, like '0 9 * * TUE'."
    opening_after, times = as_window(row).opening_after, [now]
    try:
        if len(row.repeat.split()) != 5:
            raise CronSimError("it does not have five fields")
        while len(times) < 12 and (opens := opening_after(times[-1])) is not None:
            times.append(opens)
    except CronSimError as error:
        raise ProblemError(422, f"{row.repeat!r} is no schedule: {str(error).lower()}.", example, "repeat") from None
    if len(times) < 3:
        raise ProblemError(422, f"{row.repeat!r} does not repeat.", example, "repeat")
    if (gap := min(later - earlier for earlier, later in itertools.pairwise(times[1:]))) <= row.length:
        cause = f"It would open again after {duration(gap)}, before it has closed."
        raise ProblemError(422, cause, "Shorten it, or check that the minute and the hour are numbers.", "repeat")

"""Builds the answers that show maintenance windows, their occurrences, and the effect of cancelling those."""

import itertools
from collections.abc import Sequence

from sqlmodel import Session, col, select

from allot_core.api.units import listed, moment
from allot_protocol.base import units
from allot_protocol.base.node_ranges import fold
from allot_protocol.models.maintenance import Occurrence, Window, WindowCancellation
from allot_store.snapshot import (
    RecordKey,
    RecordKind,
    SetAside,
    as_window,
    live_windows,
    openings_after,
    set_aside_records,
)
from allot_store.tables import AttemptRow, NodeRow, WindowRow

_OPENINGS_NAMED = 3


def honoured_windows(session: Session, now: int, node: str | None = None) -> list[WindowRow]:
    """Returns the windows that are open or ahead, without any that the scheduler has set aside."""
    with SetAside(session, _set_aside(session)).hidden_in(session):
        rows = live_windows(session, now)
    cluster = known.cluster if node and (known := session.get(NodeRow, node)) else ""
    return [row for row in rows if node is None or node in row.nodes or row.cluster == cluster]


def is_honoured(session: Session, row: WindowRow) -> bool:
    return row.cancelled_by is None and RecordKey(RecordKind.WINDOW, str(row.id)) not in _set_aside(session)


def _set_aside(session: Session) -> set[RecordKey]:
    return {subject for subject in set_aside_records(session) if subject.kind is RecordKind.WINDOW}


def current_opening(row: WindowRow, now: int) -> int | None:
    """Returns the opening time of the occurrence that is open, or else of the next."""
    return as_window(row).opening_after(now - row.length)


def window_views(session: Session, rows: Sequence[WindowRow], now: int) -> list[Window]:
    times = [(row, opens) for row in rows if (opens := current_opening(row, now)) is not None]
    running = select(AttemptRow).where(col(AttemptRow.ended_at).is_(None))
    earliest = max(now, min((opens for _, opens in times), default=2**62))
    protected = session.exec(running.where(AttemptRow.protected_until > earliest)).all()

    def late_jobs(row: WindowRow, opens: int) -> list[str]:
        late, nodes = (attempt for attempt in protected if attempt.protected_until > opens), set(row.nodes)
        return [str(a.job_id) for a in late if a.cluster == row.cluster or any(r["node"] in nodes for r in a.replicas)]

    return [
        Window(
            **row.model_dump(include={"author", "nodes", "cluster", "repeat", "zone", "reason"}),
            id=str(row.id),
            length=f"{row.length}ms",
            opens_at=units.to_datetime(opens),
            closes_at=units.to_datetime(opens + row.length),
            late_jobs=late_jobs(row, opens),
            cancelled_openings=[units.to_datetime(each) for each in cancelled_ahead(row, now)],
        )
        for row, opens in times
    ]


def cancelled_ahead(row: WindowRow, now: int) -> list[int]:
    """Returns the openings that were cancelled by themselves, of occurrences that would not have closed yet."""
    return [opens for opens in row.cancelled_openings or () if opens + row.length > now]


def occurrences(row: WindowRow, now: int, limit: int) -> list[Occurrence]:
    return [
        Occurrence(
            opens_at=units.to_datetime(opens),
            closes_at=units.to_datetime(opens + row.length),
            is_cancelled=opens in (row.cancelled_openings or ()),
        )
        for opens in itertools.islice(openings_after(row, now - row.length), limit)
    ]


def effect_of_cancelling(session: Session, row: WindowRow, now: int, only: int | None) -> WindowCancellation:
    """Describes the effect of cancelling all of a window's occurrences, or the one that opens at `only`."""
    if not is_honoured(session, row) or (first := current_opening(row, now)) is None:
        return WindowCancellation(summary=f"Window {row.id} keeps no node from work, now or later.")
    if only in cancelled_ahead(row, now):
        return WindowCancellation(summary=f"That occurrence of window {row.id} is cancelled already.")
    opening_after, ahead = as_window(row).opening_after, [first]
    while len(ahead) < _OPENINGS_NAMED and (opens := opening_after(ahead[-1])) is not None:
        ahead.append(opens)
    ends_repeats, where = bool(row.repeat) and only is None, fold(row.nodes)[:200] or f"all of {row.cluster}"
    what = f"window {row.id} on {where}" + (f" ({row.reason})" if row.reason else "")
    if ends_repeats:
        said = [f"This cancels {what} for good, with every repeat of `{row.repeat}` in {row.zone}."]
        said.append(f"The first of them are at {listed([*map(moment, ahead)])}.")
    else:
        said = [f"This cancels {what} at {moment(only or first)}."]
        if kept := [each for each in ahead if each != (only or first)]:
            said.append(f"It still opens at {moment(kept[0])}, and goes on repeating.")
    is_open = (only or first) <= now
    if is_open:
        said.append("It is open and closes at once, so jobs may start on nodes that are still being worked on.")
    return WindowCancellation(summary=" ".join(said), ends_repeats=ends_repeats, closes_early=is_open)

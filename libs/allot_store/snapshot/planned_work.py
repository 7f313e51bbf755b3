"""Converts stored maintenance windows and rollouts into the core's records."""

import functools
from collections.abc import Collection, Iterator, Sequence
from zoneinfo import ZoneInfo

from cronsim import CronSim
from sqlmodel import Session, col, select

from allot_core.api.model import Action, Rollout, RolloutState, Step, Window
from allot_core.api.units import HOUR
from allot_protocol.base import units
from allot_store.snapshot.set_aside import HIDDEN_WINDOWS, RecordKind, SetAside
from allot_store.tables.api import RolloutRow, WindowRow
from allot_store.tables.scheduler import RolloutStatusRow


def live_windows(session: Session, now: int) -> Sequence[WindowRow]:
    is_ahead = col(WindowRow.repeat).is_not(None) | (col(WindowRow.since) + col(WindowRow.length) > now)
    live = select(WindowRow).where(col(WindowRow.cancelled_by).is_(None), is_ahead)
    if hidden := session.info.get(HIDDEN_WINDOWS):
        live = live.where(col(WindowRow.id).not_in(hidden))
    return session.exec(live.order_by(col(WindowRow.id))).all()


def as_window(row: WindowRow) -> Window:
    times = functools.partial(_openings_after, row.since, row.repeat, row.zone)
    cancelled = frozenset(row.cancelled_openings or ())

    def opening_after(time: int) -> int | None:
        return next((opens for opens in times(time) if opens not in cancelled), None)

    return Window(row.cluster, tuple(row.nodes), row.length, row.reason, opening_after)


def openings_after(row: WindowRow, time: int) -> Iterator[int]:
    """Yields the times at which a window opens by its schedule, including the occurrences that were cancelled."""
    return _openings_after(row.since, row.repeat, row.zone, time)


def _openings_after(since: int, repeat: str | None, zone: str | None, time: int) -> Iterator[int]:
    if repeat is None:
        return iter([since] if since > time else [])
    # From well before, since in an hour that a change of the clocks repeats, the next by the wall may be past.
    start = units.to_datetime(max(since, time) - 2 * HOUR).astimezone(ZoneInfo(zone or "UTC"))
    return (opens for opens in map(units.from_datetime, CronSim(repeat, start)) if opens > time and opens >= since)


def as_rollout(row: RolloutRow, nodes: Collection[str]) -> Rollout:
    action = Action.REBOOT if row.reboot else Action.COMMAND
    step = Step(action.value, action, row.timeout, tuple(row.command))
    known = tuple(name for name in row.nodes if name in nodes)
    return Rollout(str(row.id), row.author, known, row.at_once, step, row.takes_drained)


def load_rollouts(
    session: Session, aside: SetAside, nodes: Collection[str], in_hand: Collection[str]
) -> Iterator[Rollout]:
    """Yields the rollouts that are running, and those named in `in_hand`, which a node is still finishing."""
    is_live = (col(RolloutStatusRow.state) == RolloutState.RUNNING) | col(RolloutRow.id).in_([*map(int, in_hand)])
    live = select(RolloutRow, RolloutStatusRow).join(RolloutStatusRow).where(is_live).order_by(col(RolloutRow.id))
    for row, status in session.exec(live.where(aside.spares(RecordKind.ROLLOUT, RolloutRow.id))):
        rollout = as_rollout(row, nodes)
        rollout.done, rollout.state, rollout.message = list(status.done), RolloutState(status.state), status.message
        yield rollout

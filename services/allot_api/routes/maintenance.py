import itertools
from collections.abc import Sequence

from cronsim import CronSimError
from fastapi import APIRouter
from sqlmodel import Session, col, select

from allot_api.context import Admin, Person, Services
from allot_api.node_views import find_nodes
from allot_core.policy import MINUTE
from allot_core.wording import duration
from allot_protocol import units
from allot_protocol.fields import NodeName, as_id
from allot_protocol.node_ranges import fold
from allot_protocol.paging import Page
from allot_protocol.planned_work import NewWindow, Window
from allot_protocol.problems import ProblemError
from allot_store import journal
from allot_store.planned_work import as_window, live_windows
from allot_store.settings import known_cluster, load_settings
from allot_store.tables.api import NodeRow, WindowRow
from allot_store.tables.scheduler import AttemptRow

router = APIRouter(prefix="/maintenance", tags=["nodes"])

_MOST_WINDOWS = 1000


@router.get("")
def list_windows(services: Services, _: Person, node: NodeName | None = None) -> Page[Window]:
    """Those that are open or ahead, the soonest first."""
    with services.database.reading() as session:
        rows, now = live_windows(session, units.now()), units.now()
        if node:
            cluster = known.cluster if (known := session.get(NodeRow, node)) else ""
            rows = [row for row in rows if node in row.nodes or row.cluster == cluster]
        return Page(items=sorted(_views(session, rows, now), key=lambda window: window.opens_at))


@router.post("", status_code=201)
def add_window(services: Services, admin: Admin, new: NewWindow) -> Window:
    """Work keeps starting there as long as its protection and grace end in time."""
    now, length = units.now(), units.millis(new.length)
    with services.writing_news() as session:
        find_nodes(session, new.nodes, "nodes")
        cluster = new.cluster and known_cluster(load_settings(session), new.cluster, "cluster")
        if len(live_windows(session, now)) >= _MOST_WINDOWS:
            raise ProblemError(409, f"There are already {_MOST_WINDOWS:,} windows.", "Cancel some, or use ranges.")
        row = WindowRow(
            **new.model_dump(include={"nodes", "repeat", "zone", "reason"}),
            author=admin.name,
            cluster=cluster,
            since=units.from_datetime(new.at) if new.at else now,
            length=length,
        )
        _check_times(row, now)
        session.add(row)
        session.flush()
        journal.post(session, journal.Topic.WINDOWS)
        asked = new.model_dump(mode="json", exclude_defaults=True) | {"nodes": fold(new.nodes)}
        journal.audit(session, admin.name, "maintenance.add", f"maintenance/{row.id}", **asked)
        return _views(session, [row], now)[0]


@router.delete("/{window_id}", status_code=204)
def cancel_window(services: Services, admin: Admin, window_id: str) -> None:
    """With all its repeats. One that is open closes."""
    with services.writing_news() as session:
        if (row := session.get(WindowRow, as_id(window_id))) is None:
            raise ProblemError(404, f"There is no window {window_id[:40]!r}.", "`allot maintenance` lists them.")
        if row.cancelled_by is None:
            row.cancelled_by = admin.name
            journal.post(session, journal.Topic.WINDOWS)
            journal.audit(session, admin.name, "maintenance.cancel", f"maintenance/{row.id}")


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


def _views(session: Session, rows: Sequence[WindowRow], now: int) -> list[Window]:
    next_times = [(row, as_window(row).opening_after(now - row.length)) for row in rows]
    times = [(row, opens) for row, opens in next_times if opens is not None]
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
        )
        for row, opens in times
    ]

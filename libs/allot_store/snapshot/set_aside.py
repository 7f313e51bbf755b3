"""Describes the records that are set aside, which the scheduler works without because it fails on them.

Such a record stays in the database as it is, and so do the outbox events about it, until the scheduler can take it
back.
"""

import contextlib
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import Any, NamedTuple

from pydantic import BaseModel, TypeAdapter, ValidationError
from sqlalchemy import ColumnElement, String, bindparam, cast, true
from sqlmodel import Session, col, select

from allot_protocol.settings.site import SiteSettings
from allot_store.budget_edits.tree import HIDDEN_EDITS
from allot_store.db.database import AnyRow
from allot_store.repositories.job_ids import id_of_it_alone
from allot_store.repositories.settings import load_settings
from allot_store.tables.api import EarlierSettingsRow, JobRow
from allot_store.tables.scheduler import AttemptRow, SetAsideRow

HIDDEN_WINDOWS = "hidden_windows"
"""The key in `Session.info` for the ids of the windows that `live_windows` is to leave out."""


class RecordKind(StrEnum):
    """The kinds of record that can be set aside."""

    JOB = "job"
    NODE = "node"
    EDIT = "edit"
    """An edit of the budgets, named by the version that it made."""
    SETTINGS = "settings"
    BOOKING = "booking"
    WINDOW = "window"
    ROLLOUT = "rollout"
    HISTORY = "history"
    """The closed charges and entitlements, which only the standings need."""
    EVENT = "event"
    """A row of the outbox about something that has ended or never was. It is dropped."""
    SITE = "site"
    """Stands for no record, and means that the scheduler fails whatever it leaves out."""


class RecordKey(NamedTuple):
    """Identifies one record that can be set aside."""

    kind: RecordKind
    name: str = ""


_MEANWHILE_AND_WAY_OUT = {
    RecordKind.JOB: (
        "It is not started, and an attempt that runs is left alone.",
        "`allot cancel {name}` ends it, and `allot change {name}` has it tried again.",
    ),
    RecordKind.NODE: (
        "It gets no work, and the attempts on it are left alone.",
        "Mend it and run `allot nodes resume {name}`, or run `allot nodes remove {name}` and add it again.",
    ),
    RecordKind.EDIT: (
        "Its budgets keep their earlier shares, caps and calendars.",
        "`allot budgets revert {name}` undoes it, or give those budgets other terms.",
    ),
    RecordKind.SETTINGS: ("It works with the earlier ones.", "Apply others with `allot site apply`."),
    RecordKind.BOOKING: (
        "It holds no GPUs, and is not charged.",
        "End it with `allot bookings cancel {name}` or `allot service stop {name}`, and make it again.",
    ),
    RecordKind.WINDOW: (
        "No node is emptied for it.",
        "Cancel it with `allot maintenance cancel {name}`, and add it again.",
    ),
    RecordKind.ROLLOUT: (
        "It takes no further node.",
        "Cancel it with `allot nodes rollouts --cancel {name}`, and start it again.",
    ),
    RecordKind.HISTORY: (
        "Standings count only what is held now. The ledger is not affected.",
        "Restart the scheduler once the record at fault is older than `policy.window`.",
    ),
    RecordKind.EVENT: ("It was dropped.", "Nothing waits for it. Restart the scheduler to clear this."),
}
_NAMES = {
    RecordKind.EDIT: "version {name} of the budgets",
    RecordKind.SETTINGS: "the site's settings",
    RecordKind.HISTORY: "the record of past use",
    RecordKind.WINDOW: "maintenance window {name}",
}


def explain_set_aside(row: SetAsideRow | AnyRow, session: Session | None = None) -> tuple[str, str]:
    """Returns two texts for admins about a set-aside record: what has happened, and what to do about it.

    The second needs `session` to tell an array's first member from its array.
    """
    if row.kind == RecordKind.SITE:
        detail = f"The scheduler fails whatever it sets aside, so nothing starts: {row.error}. Running jobs go on."
        return detail, "Its log has the traceback. Upgrade Allot, or go back to a backup with `allot restore`."
    kind = RecordKind(row.kind)
    what, (meanwhile, way_out) = _NAMES.get(kind, f"{kind} {{name}}"), _MEANWHILE_AND_WAY_OUT[kind]
    detail = f"The scheduler has set {what.format(name=row.name)} aside, since it fails on that: {row.error}."
    name = _id_for_commands(session, int(row.name)) if session and kind is RecordKind.JOB else row.name
    return f"{detail} {meanwhile}", way_out.format(name=name)


def _id_for_commands(session: Session, job_id: int) -> str:
    stored = session.exec(select(cast(JobRow.spec, String)).where(JobRow.id == job_id)).first()
    try:
        return id_of_it_alone(job_id, json.loads(stored or "{}"))
    except (ValueError, AttributeError):  # Its spec may be why it was set aside.
        return str(job_id)


def describe_error(error: BaseException) -> str:
    """Describes an error in one line that anybody may read.

    A validation error's own text would quote the record, which may be private.
    """
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc'])) or error.title} cannot be read ({first['type']})"
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}".rstrip(":. ")


class FrozenReplica(NamedTuple):
    """A replica of a job that is set aside. It keeps its GPUs, and its node is told to go on running it."""

    job_id: str
    attempt: int
    replica: int
    gpus: list[int]
    is_stopping: bool
    has_ended: bool


class _StoredReplica(BaseModel):
    node: str
    gpus: list[int]
    ending: Any


_REPLICAS = TypeAdapter(list[_StoredReplica])


class SetAside:
    """A set of records to leave out when the state is loaded.

    The jobs that run on a node are left out with that node.
    """

    def __init__(self, session: Session, subjects: Iterable[RecordKey]) -> None:
        self._names: defaultdict[RecordKind, set[str]] = defaultdict(set)
        for kind, name in subjects:
            self._names[kind].add(name)
        self.frozen: dict[str, list[FrozenReplica]] = {}
        """Lists the replicas of the jobs that are left out, by node."""
        if self._names[RecordKind.JOB] or self._names[RecordKind.NODE]:
            self._freeze(session)

    def __bool__(self) -> bool:
        return any(self._names.values())

    def __contains__(self, subject: RecordKey) -> bool:
        return subject.name in self._names[subject.kind]

    def names(self, kind: RecordKind) -> set[str]:
        return self._names[kind]

    def spares(self, kind: RecordKind, key: Any) -> ColumnElement[bool]:
        """Returns a condition on a table's key that skips the rows which are left out, so that they are not even
        decoded.
        """
        return ~self.covers(kind, key) if self._names[kind] else true()

    def covers(self, kind: RecordKind, key: Any) -> ColumnElement[bool]:
        return is_among(key, [name if kind is RecordKind.NODE else int(name) for name in self._names[kind]])

    def settings(self, session: Session) -> SiteSettings:
        if not self._names[RecordKind.SETTINGS]:
            return load_settings(session)
        return SiteSettings.model_validate(session.exec(select(EarlierSettingsRow.settings)).one())

    @contextlib.contextmanager
    def hidden_in(self, session: Session) -> Iterator[None]:
        """Hides these records from the session's budget trees and maintenance windows, which are read only whole."""
        session.info[HIDDEN_EDITS] = {int(name) for name in self._names[RecordKind.EDIT]}
        session.info[HIDDEN_WINDOWS] = {int(name) for name in self._names[RecordKind.WINDOW]}
        try:
            yield
        finally:
            del session.info[HIDDEN_EDITS], session.info[HIDDEN_WINDOWS]

    def _freeze(self, session: Session) -> None:
        columns = AttemptRow.job_id, AttemptRow.number, cast(AttemptRow.replicas, String), cast(AttemptRow.stop, String)
        jobs, nodes = self._names[RecordKind.JOB], self._names[RecordKind.NODE]
        for job_id, number, stored, stop in session.exec(select(*columns).where(col(AttemptRow.ended_at).is_(None))):
            # If not even its place can be read, it is in no node's orders, and so is stopped.
            with contextlib.suppress(ValidationError):
                replicas = _REPLICAS.validate_json(stored)
                if str(job_id) in jobs or any(replica.node in nodes for replica in replicas):
                    jobs.add(str(job_id))
                    for index, each in enumerate(replicas):
                        state = stop not in (None, "null"), each.ending is not None
                        frozen = FrozenReplica(str(job_id), number, index, each.gpus, *state)
                        self.frozen.setdefault(each.node, []).append(frozen)


def is_among(column: Any, keys: list[Any]) -> ColumnElement[bool]:
    """Returns an IN condition that works for more keys than a statement may have parameters."""
    return col(column).in_(bindparam(None, keys, expanding=True, literal_execute=True))


def set_aside_records(session: Session) -> set[RecordKey]:
    return {
        RecordKey(RecordKind(kind), name) for kind, name in session.exec(select(SetAsideRow.kind, SetAsideRow.name))
    }


def load_set_aside(session: Session) -> SetAside:
    """Loads the records that the scheduler works without at present."""
    return SetAside(session, set_aside_records(session))

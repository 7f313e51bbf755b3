"""How a job's checkpoint and outputs pass from one attempt to the next, and to its owner."""

from collections.abc import Sequence
from datetime import timedelta

from sqlmodel import Session, col, select

from allot_api.catalogue import Premises
from allot_api.context import Context
from allot_api.retention import ended_before
from allot_core.policy import MINUTE
from allot_protocol import units
from allot_protocol.jobs import Files
from allot_protocol.replicas import Kind
from allot_protocol.units import format_duration
from allot_store.tables.api import JobRow
from allot_store.tables.scheduler import AttemptRow

_PATIENCE = MINUTE
"""How long to wait for an upload after its attempt has ended, it last grew, or the API has come back."""


def is_shared(premises: Premises, clusters: Sequence[str]) -> bool:
    """Whether all nodes of these clusters see one jobs folder, those that are still to join included."""
    stores = {store for name in clusters for store in premises.stores.get(name, ())}
    return len(stores) == 1 and None not in stores


def siblings(premises: Premises, attempt: AttemptRow, replica: int) -> list[int]:
    """The replicas that left something in the same folder. The first of them uploads it for all."""
    stores = [premises.store_of.get(each["node"], each["node"]) for each in attempt.replicas]
    return [
        index
        for index, store in enumerate(stores)
        if index == replica or (store == stores[replica] and _hands_over(attempt, index))
    ]


def files_of(services: Context, session: Session, job: JobRow, kind: Kind) -> Files:
    parts = services.parts(job.id)
    ended = select(AttemptRow).where(AttemptRow.job_id == job.id, col(AttemptRow.ended_at).is_not(None))
    attempts = session.exec(ended.order_by(col(AttemptRow.number).desc()).limit(10))
    last = next((each for each in attempts if any(_hands_over(each, i) for i in range(len(each.replicas)))), None)
    is_complete, message = True, None
    if last:
        troubles = [parts.trouble_of(last.number, i) for i in range(len(last.replicas)) if _hands_over(last, i)]
        message = next(filter(None, troubles), None)
        if None in troubles:
            is_complete = units.now() > max(last.ended_at or 0, services.started_at, parts.written_at()) + _PATIENCE
            message = "its node has not sent its files" if is_complete else None
        message = message and f"Of attempt {last.number}, {message}."
    if (stored := parts.newest(kind)) is None:
        retention = services.catalogue.premises(session).settings.retention
        kept = retention.outputs if kind is Kind.OUTPUTS else retention.checkpoints
        if last and ended_before(session, [job.id], kept, units.now()):
            message = f"This site keeps a job's {kind} for only {format_duration(kept or timedelta())} after its end."
        return Files(attempt=None, replicas=[], size=0, complete=is_complete, message=message)
    return Files(**stored.model_dump(), complete=is_complete, message=message)


def _hands_over(attempt: AttemptRow, replica: int) -> bool:
    return bool((attempt.replicas[replica]["ending"] or {}).get("hands_over"))

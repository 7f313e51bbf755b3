"""Finds the checkpoint and outputs that pass from one attempt of a job to the next, and to its owner."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

from sqlmodel import Session, col, select

from allot_api.admission.retention import ended_before
from allot_api.context import Context
from allot_api.infra.site_cache import Inventory
from allot_api.storage.stores import is_shared
from allot_api.storage.uploaded_files import Parts, Source
from allot_core.api.model import EndingKind
from allot_core.api.units import MINUTE
from allot_protocol.base import units
from allot_protocol.base.problems import ProblemError
from allot_protocol.base.units import format_duration
from allot_protocol.views.jobs import Files
from allot_protocol.wire.replicas import Inheritance, Kind, LeftFiles, Predecessor
from allot_store.blobs import StoreUnavailableError
from allot_store.repositories import IS_PRESENT, skipped_attempts
from allot_store.tables import AttemptRow, JobRow, NodeRow, NodeStatusRow

_PATIENCE = MINUTE
"""How long to wait for an upload after its attempt has ended, it last grew, or the API has come back."""


def siblings(inventory: Inventory, attempt: AttemptRow, replica: int, *, while_running: bool = False) -> list[int]:
    """Returns the replicas that left something in the same folder as this one. The first of them uploads it for all."""
    stores = [inventory.store_of.get(each["node"], each["node"]) for each in attempt.replicas]
    return [
        index
        for index, store in enumerate(stores)
        if index == replica or (store == stores[replica] and (while_running or _hands_over(attempt, index)))
    ]


def first_of_each_folder(inventory: Inventory, attempt: AttemptRow) -> set[int]:
    """Returns the replicas that copy a gang's folders while it runs, one for each folder."""
    stores = [inventory.store_of.get(each["node"], each["node"]) for each in attempt.replicas]
    return set({store: index for index, store in reversed(list(enumerate(stores)))}.values())


def may_have_left_files(replicas: Sequence[Any]) -> bool:
    """Returns whether an attempt with these replicas may have stored files.

    One that was lost, or still runs, may have made a copy.
    """
    endings = (each["ending"] for each in replicas)
    return any(not ending or ending.get("hands_over") or ending["kind"] == EndingKind.LOST for ending in endings)


def parts_of(services: Context, session: Session, job_id: int, asker: int | None = None) -> Parts:
    """Returns a job's uploaded files. `asker` is an attempt that is counted even if it said that it had no files."""
    stores, sources = services.stores(session), {}
    attempts = select(AttemptRow.number, AttemptRow.cluster, AttemptRow.replicas).where(AttemptRow.job_id == job_id)
    for number, cluster, replicas in session.exec(attempts):
        if number == asker or may_have_left_files(replicas):
            sources[number] = Source(len(replicas), stores.of(cluster))
    return Parts(stores.site, job_id, sources, skipped_attempts(session, job_id))


def inheritance(services: Context, session: Session, job: JobRow) -> Inheritance:
    """Returns the files that a job's next attempt starts with: its own, or those of the jobs that it resumes from."""
    own = _left_by(services, session, job, as_predecessor=False)
    predecessors = []
    for earlier in predecessors_of(session, job) if len(own.folders) < len(Kind) else ():
        left = _left_by(services, session, earlier, as_predecessor=True)
        snapshot = earlier.spec.get("snapshot") or {}
        about = {"snapshot": snapshot.get("digest"), "snapshot_changed_at": snapshot.get("changed_at", 0)}
        predecessors.append(Predecessor(**dict(left), job_id=str(earlier.id), **about))
        if len(left.folders) == len(Kind):
            break
    has_progress = not (job.spec.get("session") or job.spec.get("service"))
    ran = select(AttemptRow.running_at, AttemptRow.ended_at).where(AttemptRow.job_id == job.id)
    ran_ms = sum(max(0, end - start) for start, end in session.exec(ran) if start and end) if has_progress else 0
    return Inheritance(**dict(own), predecessors=predecessors, ran_ms=ran_ms)


def predecessors_of(session: Session, job: JobRow) -> Iterator[JobRow]:
    """Yields the job that this one resumes from, the one that this resumed from, and so on."""
    while earlier := job.spec.get("resume_from"):
        yield (job := session.get_one(JobRow, int(earlier)))


def _left_by(services: Context, session: Session, job: JobRow, *, as_predecessor: bool) -> LeftFiles:
    """Returns what a job has left.

    A store that is down is waited for, unless its region is lost: then the job fails over without it.
    """
    parts, left_behind = parts_of(services, session, job.id), None
    shared = is_shared(services.site_cache.inventory(session), job.spec["clusters"])
    while True:
        try:
            # On shared storage a job finds its own files in place, but another job's outputs only in the store.
            files = None if shared and not as_predecessor else files_of(services, session, job, Kind.CHECKPOINT, parts)
            if files and not files.complete:
                raise ProblemError(425, "The attempt before is still uploading.", "Ask again.")
            folders = {kind: stored for kind in Kind if (stored := parts.newest(kind))}
            trouble = left_behind or (files and files.message)
            return LeftFiles(folders=folders, is_shared=shared, trouble=trouble, skipped=parts.skipped)
        except StoreUnavailableError as error:
            if not (error.region and _is_lost(services, session, error.region)):
                raise
            parts, left_behind = parts.without(error.region), f"The region {error.region} is lost, with its store."


def _is_lost(services: Context, session: Session, region: str) -> bool:
    clusters = [each.name for each in services.site_cache.inventory(session).settings.clusters if each.region == region]
    nodes = select(NodeRow.name).join(NodeStatusRow).where(IS_PRESENT, col(NodeRow.cluster).in_(clusters))
    return session.exec(nodes.where(col(NodeStatusRow.reachable))).first() is None


def files_of(services: Context, session: Session, job: JobRow, kind: Kind, parts: Parts | None = None) -> Files:
    """Returns the newest whole copy of a job's outputs or checkpoint, and whether more is on its way."""
    parts = parts or parts_of(services, session, job.id)
    ended = select(AttemptRow).where(AttemptRow.job_id == job.id, col(AttemptRow.ended_at).is_not(None))
    attempts = session.exec(ended.order_by(col(AttemptRow.number).desc()).limit(10))
    last = next((each for each in attempts if any(_hands_over(each, i) for i in range(len(each.replicas)))), None)
    is_complete, message = True, None
    if last:
        troubles = [parts.trouble_of(last.number, i) for i in range(len(last.replicas)) if _hands_over(last, i)]
        message = next(filter(None, troubles), None)
        if None in troubles:
            heard_at = max(last.ended_at or 0, services.started_at, parts.written_at(last.number))
            is_complete = units.now() > heard_at + _PATIENCE
            message = "its node has not sent its files" if is_complete else None
        message = message and f"Of attempt {last.number}, {message}."
    is_arriving = bool(last and not is_complete and kind is Kind.OUTPUTS and parts.has_announced_outputs(last.number))
    if (stored := parts.newest(kind)) is None:
        retention = services.site_cache.inventory(session).settings.retention
        kept = retention.outputs if kind is Kind.OUTPUTS else retention.checkpoints
        if last and ended_before(session, [job.id], kept, units.now()):
            message = f"This site keeps a job's {kind} for only {format_duration(kept or timedelta())} after its end."
        return Files(attempt=None, replicas=[], size=0, complete=is_complete, is_arriving=is_arriving, message=message)
    return Files.model_validate(
        stored.model_dump() | {"complete": is_complete, "is_arriving": is_arriving, "message": message}
    )


def _hands_over(attempt: AttemptRow, replica: int) -> bool:
    return bool((attempt.replicas[replica]["ending"] or {}).get("hands_over"))

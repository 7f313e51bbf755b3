"""Removes logs, snapshots, checkpoints and outputs whose time is up. Any number of APIs may do so at once."""

import contextlib
import logging
import os
import re
import threading
import time
from collections import Counter
from collections.abc import Collection, Iterator
from datetime import timedelta
from typing import Any

from sqlmodel import Session, col, select

from allot_api.admission import environments
from allot_api.admission.slurm import scripts
from allot_api.storage.stores import Stores
from allot_api.storage.uploads import snapshot_key
from allot_core.api.units import DAY, HOUR
from allot_protocol.base import units
from allot_protocol.base.problems import ProblemError
from allot_protocol.models.health import Retention
from allot_protocol.models.nodes import Pruned
from allot_store.blobs import DRAFT, FILES, LOGS, SNAPSHOTS, BlobStore, StoreUnavailableError
from allot_store.db import Database, batches
from allot_store.repositories import load_settings, lock_site
from allot_store.tables import AttemptRow, JobRow, JobStatusRow

_OF_A_JOB = re.compile(
    rf"(?:{LOGS}|{FILES})/([0-9]{{1,18}})/(?:([a-z]+)-)?([0-9]+)-([0-9]+)(?:\.[0-9]+)?(\.log|\.tar)?"
)
_KEPT_AS = {None: "logs", "checkpoint": "checkpoints", "outputs": "outputs"}
_log = logging.getLogger(__name__)


def keep_pruning(database: Database, blobs: BlobStore) -> None:
    """Starts a thread that prunes every hour."""

    def every_hour() -> None:
        while True:
            time.sleep(HOUR / 1000)
            try:
                for cause in prune(database, blobs, units.now())[1]:
                    _log.warning("Could not prune, and will try again: %s", cause)
            except (ProblemError, OSError) as error:
                _log.warning("Could not prune, and will try again: %s", error)

    threading.Thread(target=every_hour, daemon=True).start()


def prune(database: Database, blobs: BlobStore, now: int, *, is_dry: bool = False) -> tuple[Pruned, list[str]]:
    """Removes what has expired from `blobs`, the site's own store, and from the regions'.

    Also returns why any was left out.
    """
    with database.reading() as session:
        settings = load_settings(session)
    retention, removed, skipped = settings.retention, Counter[str](), []
    for regional in Stores(blobs, settings).regional.values():
        try:
            removed += _prune_of_jobs(database, regional, retention, now, is_dry)
        except StoreUnavailableError as error:
            skipped.append(error.cause)
    removed += _prune_of_jobs(database, blobs, retention, now, is_dry)
    if retention.snapshots is not None:
        removed["snapshots"] = _prune_snapshots(database, blobs, now - units.millis(retention.snapshots), is_dry)
    if not is_dry:
        with database.writing() as session:
            lock_site(session)
            environments.remove_unused(session, now)
            scripts.remove_unused(session, now)
    return Pruned(**removed), skipped


def _prune_of_jobs(database: Database, blobs: BlobStore, retention: Retention, now: int, is_dry: bool) -> Counter[str]:
    removed = Counter[str]()
    for store in dict.fromkeys([blobs.spool, blobs]):
        for kind, key, size in _expired_of_jobs(database, store, retention, now):
            removed[kind] += size
            None if is_dry else store.remove(key)
    if not is_dry:
        if blobs is not blobs.spool:
            _move_whole_logs(database, blobs)
        _tidy(blobs, now)
    return removed


def ended_before(session: Session, job_ids: Collection[int], kept: timedelta | None, now: int) -> list[int]:
    """Returns those of the jobs that ended longer ago than `kept`. A parked session has not ended."""
    if kept is None:
        return []
    ended = select(JobStatusRow.job_id).where(col(JobStatusRow.ended_at) < now - units.millis(kept))
    wanted = (ended.where(col(JobStatusRow.job_id).in_(some)) for some in batches(sorted(job_ids)))
    return [job for query in wanted for job in session.exec(query)]


def _expired_of_jobs(
    database: Database, store: BlobStore, retention: Retention, now: int
) -> Iterator[tuple[str, str, int]]:
    found: dict[str, list[tuple[int, str, int]]] = {kind: [] for kind in _KEPT_AS.values()}
    prefixes = {FILES if kind else LOGS for kind, name in _KEPT_AS.items() if getattr(retention, name) is not None}
    for key, entry in (each for prefix in prefixes for each in store.below(prefix)):
        if (parts := _OF_A_JOB.fullmatch(key)) and parts[2] in _KEPT_AS:
            found[_KEPT_AS[parts[2]]].append((int(parts[1]), key, entry.size))
    for kind, files in found.items():
        with database.reading() as session:
            expired = set(ended_before(session, {job for job, _, _ in files}, getattr(retention, kind), now))
        yield from ((kind, key, size) for job, key, size in files if job in expired)


def _prune_snapshots(database: Database, blobs: BlobStore, before: int, is_dry: bool) -> int:
    old = {key: entry.size for key, entry in blobs.below(SNAPSHOTS) if entry.written_at < before}
    with database.reading() as session:
        unused = sorted(old.keys() - _snapshots_in_use(session, before)) if old else []
    if is_dry:
        return sum(old[key] for key in unused)
    removed = 0
    for start in range(0, len(unused), 20):
        # A submission checks that its snapshot is there under this same lock.
        with database.writing() as session:
            lock_site(session)
            for key in set(unused[start : start + 20]) - _snapshots_in_use(session, None):
                blobs.remove(key)
                removed += old[key]
    return removed


def _snapshots_in_use(session: Session, since: int | None) -> set[str]:
    """Returns the keys of the snapshots of live jobs, and of those that have ended since the given time."""
    spec: Any = col(JobRow.spec)
    ended_at = col(JobStatusRow.ended_at)
    jobs = select(JobRow.owner, spec["snapshot"]["digest"].as_string()).outerjoin(JobStatusRow).distinct()
    named = session.exec(jobs.where(ended_at.is_(None) if since is None else ended_at.is_(None) | (ended_at >= since)))
    return {snapshot_key(owner, snapshot) for owner, snapshot in named if snapshot}


def _move_whole_logs(database: Database, blobs: BlobStore) -> None:
    for key, entry in list(blobs.spool.below(LOGS)):
        if not (parts := _OF_A_JOB.fullmatch(key)):
            continue
        with database.reading() as session:
            attempt = session.get(AttemptRow, (int(parts[1]), int(parts[3])))
        if attempt and attempt.ended_at and entry.size >= attempt.replicas[int(parts[4])]["ending"]["log_size"]:
            with contextlib.suppress(FileNotFoundError):
                blobs.put(key, blobs.folder / key)
                blobs.spool.remove(key)


def _tidy(blobs: BlobStore, now: int) -> None:
    """Removes the drafts that a crash has left, and folders that have long been empty."""
    for top in (LOGS, SNAPSHOTS, FILES):
        for parent, _, names in os.walk(blobs.folder / top):
            with contextlib.suppress(OSError):
                for path in (blobs.folder / parent / name for name in names if name.endswith(DRAFT)):
                    path.unlink() if path.stat().st_mtime * 1000 < now - DAY else None
                if not names and (folder := blobs.folder / parent).stat().st_mtime * 1000 < now - DAY:
                    folder.rmdir()

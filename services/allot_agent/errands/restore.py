"""Brings a job's folders on this node up to date: its snapshot, and what earlier attempts left."""

import contextlib
import fcntl
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from allot_agent.errands.folders import NAMES, Note, discard, unsent_mark
from allot_agent.errands.replica import Replica
from allot_agent.errands.site import RefusedError, Site
from allot_protocol.archives import Listing, list_folder, unpack
from allot_protocol.replicas import Inheritance, Kind, Stored

_CACHED_BYTES = 2 * 2**30
_TRIES = 3


def restore(replica: Replica, site: Site) -> list[str]:
    """Returns what its owner should know."""
    with _snapshot(replica, site) as snapshot, _alone_with(replica):
        for tries_left in reversed(range(_TRIES)):
            try:
                return _restore(replica, site, snapshot)
            except RefusedError as refusal:
                # A late upload has replaced a part that we were told of.
                if refusal.status != 404 or not tries_left:
                    raise
    return []


def _restore(replica: Replica, site: Site, snapshot: IO[bytes] | None) -> list[str]:
    is_gang = replica.launch["replicas"] > 1
    with replica.as_its_owner():
        note = Note(replica.job_dir)
        # An attempt that needs no preparing leaves no note, so files without one are from the first at least.
        last_here = note.attempt or int(any(list_folder(replica.job_dir / name) for name in NAMES.values()))
    if note.attempt == replica.attempt:
        return []
    left = site.ask(Inheritance, "GET", "/inheritance") if replica.launch["restores"] else None
    notices = []
    if left and left.trouble and last_here < replica.attempt - 1:
        notices.append(f"{left.trouble} So this attempt, on another node, begins with older files.")
    for kind in Kind:
        stored = left.folders.get(kind) if left else None
        # The nodes of a gang must all begin from the same, even if one of them has something newer.
        # And where a gang has shrunk to one replica, this node holds only its own part of what the gang left.
        is_a_part = is_gang or note.at_start or (stored and stored.attempt == last_here and stored.replicas[1:])
        is_behind = left and stored and (last_here < stored.attempt or (is_a_part and not left.is_shared))
        base = snapshot if kind is Kind.OUTPUTS else None
        if is_behind or (base and note.snapshot is None):
            notices += _set_aside_if_unsent(replica, kind, last_here)
            listed = site.insist(lambda: _rebuild(replica, site, kind, base, stored))  # noqa: B023
            note.snapshot = listed if base else note.snapshot
    with replica.as_its_owner():
        note.at_start = {kind: list_folder(replica.job_dir / NAMES[kind]) for kind in Kind if is_gang}
        note.attempt = replica.attempt
        note.save()
    return notices


def _set_aside_if_unsent(replica: Replica, kind: Kind, attempt: int) -> list[str]:
    """It is the only copy."""
    folder = replica.job_dir / NAMES[kind]
    with replica.as_its_owner(), contextlib.suppress(FileNotFoundError):
        (mark := unsent_mark(replica.job_dir, kind)).stat()
        aside = folder.rename(folder.with_suffix(f".unsent-{attempt}"))
        mark.unlink()
        return [f"What attempt {attempt} left here, and could not store, is now in {aside}."]
    return []


def _rebuild(replica: Replica, site: Site, kind: Kind, snapshot: IO[bytes] | None, stored: Stored | None) -> Listing:
    """Beside the folder, which it replaces only when it is whole. Returns what the snapshot put there."""
    folder = replica.job_dir / NAMES[kind]
    with replica.as_its_owner():
        discard(fresh := folder.with_suffix(".new"))
        fresh.mkdir()
        if snapshot:
            snapshot.seek(0)
            unpack(iter(lambda: snapshot.read(2**20), b""), fresh)
        listed = list_folder(fresh)
        for part in stored.replicas if stored else ():
            unpack(site.download(f"/inheritance/{kind}/{stored and stored.attempt}/{part}"), fresh)
        discard(old := folder.with_suffix(".old"))
        with contextlib.suppress(FileNotFoundError):
            folder.rename(old)
        fresh.rename(folder)
        discard(old)
    return listed


@contextlib.contextmanager
def _alone_with(replica: Replica) -> Iterator[None]:
    """Several replicas may share the folder, and the first of them prepares it for all."""
    with replica.as_its_owner():
        lock = (replica.job_dir / ".lock").open("a")
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextlib.contextmanager
def _snapshot(replica: Replica, site: Site) -> Iterator[IO[bytes] | None]:
    if not replica.launch["snapshot"]:
        yield None
        return
    path = replica.data_dir / "snapshots" / replica.launch["snapshot"]["digest"]
    try:
        os.utime(path)
        file = path.open("rb")
    except FileNotFoundError:
        _make_room(path.parent)
        file = site.insist(lambda: _download(site, path))
    with file:
        yield file


def _download(site: Site, path: Path) -> IO[bytes]:
    draft, digest = path.with_suffix(f".{os.getpid()}"), hashlib.sha256()
    with draft.open("wb") as file:
        for piece in site.download("/snapshot"):
            digest.update(piece)
            file.write(piece)
        os.fsync(file)
    if digest.hexdigest() != path.name:
        raise RefusedError("its snapshot is damaged in the blob store; tell an admin")
    whole = draft.open("rb")
    draft.replace(path)
    return whole


def _make_room(cache: Path) -> None:
    cache.mkdir(exist_ok=True)
    with contextlib.suppress(FileNotFoundError):
        size = 0
        for path in sorted(cache.iterdir(), key=lambda path: -path.stat().st_mtime):
            if (size := size + path.stat().st_size) > _CACHED_BYTES and not path.suffix:
                path.unlink()

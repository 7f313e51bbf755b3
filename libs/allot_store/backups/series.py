"""Makes the next incremental backup in a folder, and removes those that are no longer kept."""

import contextlib
import fcntl
import re
import secrets
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from allot_protocol.base import units
from allot_store.backups.archive import BackupError, Manifest, read_manifest
from allot_store.backups.making import back_up
from allot_store.backups.pool import INCREMENTAL_SUFFIX, Pool
from allot_store.blobs.stores import BlobStore
from allot_store.db.database import Database

_NAME_FILE = ".allot-series"
"""This file is the folder's lock. It holds the name of the series, which is its folder among each region's backups."""


class Increment(NamedTuple):
    """A new incremental backup, with the old ones that were removed for it."""

    path: Path
    manifest: Manifest
    removed: list[Path]
    trouble: str | None
    """Why old backups could not all be removed."""


def back_up_next(
    database: Database, folder: Path, blobs: BlobStore | None, extras: dict[str, Any], keep: int
) -> Increment:
    with _alone_in(folder) as series:
        path, removed = _new_path(folder), list[Path]()
        try:
            manifest = back_up(database, path, blobs, extras, series=series)
        except BackupError:
            # A lower `keep` must make room even on a disk that is too full for the next backup.
            with contextlib.suppress(BackupError, OSError):
                _rotate(folder, keep, path, removed)
            raise
        try:
            _rotate(folder, keep, path, removed)
        except (BackupError, OSError) as error:
            return Increment(path, manifest, removed, str(error))
        return Increment(path, manifest, removed, None)


@contextlib.contextmanager
def _alone_in(folder: Path) -> Iterator[str]:
    """Locks the folder against other backups, and yields the name of its series."""
    with contextlib.ExitStack() as stack:
        try:
            fcntl.flock(file := stack.enter_context((folder / _NAME_FILE).open("a+")), fcntl.LOCK_EX | fcntl.LOCK_NB)
            file.seek(0)
            if not re.fullmatch(r"series-[0-9a-f]{12}", series := file.read()):
                file.truncate(0)
                print(series := f"series-{secrets.token_hex(6)}", end="", file=file, flush=True)
        except BlockingIOError:
            raise BackupError(f"Another incremental backup is being written to {folder}. Wait for it to end.") from None
        except OSError as error:
            raise BackupError(f"Cannot write in {folder}: {error.strerror}. Check that folder and its room.") from None
        yield series


def _new_path(folder: Path) -> Path:
    second = units.now() // 1000
    while (path := folder / time.strftime(f"allot-%Y%m%dT%H%M%SZ{INCREMENTAL_SUFFIX}", time.gmtime(second))).exists():
        second += 1
    return path


def _rotate(folder: Path, keep: int, newest: Path, removed: list[Path]) -> None:
    """Removes old backups.

    It removes nothing unless every manifest can be read, since an unknown backup may need any file.
    """
    manifests = {path: read_manifest(path) for path in Pool(folder).backups()}
    kept = _kept(manifests, keep, newest)
    for path in sorted(manifests.keys() - kept):
        path.unlink()
        removed.append(path)
    Pool(folder).remove_unused()
    wanted = {part.path for path in kept for part in manifests[path].regions.values()}
    for regional in {part.path.parent for manifest in manifests.values() for part in manifest.regions.values()}:
        for path in set((pool := Pool(regional)).backups()) - wanted:
            path.unlink()
        pool.remove_unused()


def _kept(manifests: dict[Path, Manifest], keep: int, newest: Path) -> set[Path]:
    """Returns the backups to keep: each site's newest, and the newest with each store that later ones left out."""
    kept = set()
    for site in {manifest.site_id for manifest in manifests.values()}:
        # By name, which is by time, but a clock that was set back must not cost the backup that was just made.
        own = sorted((path for path in manifests if manifests[path].site_id == site), key=lambda p: (p == newest, p))
        kept.update(own[-keep:])
        for store in manifests[own[-1]].left_out:
            kept.update([path for path in own if store in manifests[path].stores][-1:])
    return kept

"""Copies a blob store into a backup and back: into the zip itself as `blobs/KEY`, or into the pool beside it."""

import functools
import shutil
import time
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO

from allot_store.backups.archive import check_room
from allot_store.backups.pool import Pool, Pooled, read_index, write_index
from allot_store.blobs.stores import DRAFT, FILES, LOGS, SNAPSHOTS, BlobInfo, BlobStore

KINDS = (LOGS, SNAPSHOTS, FILES)


class Copier:
    """Copies one store, and can be asked again for what has changed since."""

    def __init__(
        self, stores: Sequence[BlobStore], archive: zipfile.ZipFile, folder: Path, spare: int, *, is_incremental: bool
    ) -> None:
        """Copies from `stores`, which is one folder, or a bucket with its local spool. `archive` lies in `folder`."""
        self._stores, self._archive, self._folder, self._spare = stores, archive, folder, spare
        self._pool = Pool(folder) if is_incremental else None
        self._earlier = self._pool.newest_index() if self._pool else {}
        self._copied: dict[str, BlobInfo] = {}
        self._index: dict[str, Pooled] = {}

    def copy(self, *prefixes: str) -> None:
        new = [(store, key, entry) for store, key, entry in self._list(prefixes) if not self._keeps(key, entry)]
        # Logs shrink in a zip by a part that is not known beforehand.
        check_room(self._folder, sum(entry.size for _, key, entry in new if not self._shrinks(key)), self._spare)
        for store, key, entry in new:
            if self._copied.get(key) == entry:
                continue
            check_room(self._folder, entry.size, self._spare)
            try:
                source = store.open(key)
            except FileNotFoundError:
                self.copy(key.rpartition("/")[0])  # A newer checkpoint has replaced it, or a log has moved.
                continue
            with source:
                self._write(key, entry, source)

    def finish(self) -> int:
        """Returns how many files the backup has."""
        if self._pool:
            write_index(self._archive, self._index.values())
        return len(self._copied)

    def _list(self, prefixes: Sequence[str]) -> Iterator[tuple[BlobStore, str, BlobInfo]]:
        seen = set()
        for store in self._stores:
            for key, entry in (each for prefix in prefixes for each in store.below(prefix)):
                if key not in seen and not key.endswith(DRAFT):
                    seen.add(key)
                    yield store, key, entry

    def _keeps(self, key: str, entry: BlobInfo) -> bool:
        """Says whether a file needs no copying.

        One that has not changed since an earlier backup is taken over from that.
        """
        if (earlier := self._earlier.get(key)) and earlier.listed == entry:
            self._copied[key], self._index[key] = entry, earlier
        return self._copied.get(key) == entry

    def _shrinks(self, key: str) -> bool:
        return key.startswith(LOGS) and not self._pool

    def _write(self, key: str, entry: BlobInfo, source: IO[bytes]) -> None:
        if self._pool:
            self._index[key] = self._pool.add(key, entry, source)
        else:
            member = zipfile.ZipInfo(f"blobs/{key}", time.gmtime()[:6])
            member.compress_type = zipfile.ZIP_DEFLATED if self._shrinks(key) else zipfile.ZIP_STORED
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Duplicate name")  # It has changed, and the later one is read.
                with self._archive.open(member, "w", force_zip64=True) as target:
                    shutil.copyfileobj(source, target, 2**20)
        self._copied[key] = entry


def restore_files(archive: zipfile.ZipFile, folder: Path, blobs: BlobStore, *, replaces: bool) -> None:
    """Copies a backup's files into a blob store. `folder` is the one that `archive` lies in."""
    pool, names = Pool(folder), (name for name in archive.namelist() if name.startswith("blobs/"))
    sources: dict[str, Callable[[], IO[bytes]]] = {
        **{name.removeprefix("blobs/"): functools.partial(archive.open, name) for name in names},
        **{each.key: functools.partial(pool.open, each) for each in read_index(archive)},
    }
    for key, open_source in sources.items():
        if key.partition("/")[0] not in KINDS or ".." in key.split("/"):
            raise ValueError(f"it names {key[:200]!r}")
        if replaces or not (blobs.spool.entry(key) or blobs.entry(key)):
            with open_source() as source:
                blobs.write(key, source)

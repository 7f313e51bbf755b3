"""Stores the files that the incremental backups in one folder share, each once under the digest of its content.

A backup's zip has `index.jsonl`, which says which of those files belongs under each key of the store.
"""

import contextlib
import hashlib
import json
import re
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

from allot_store.backups.archive import BackupError, reading
from allot_store.blobs.stores import BlobInfo, FolderStore

INCREMENTAL_SUFFIX = ".incremental.zip"

_FOLDER, _INDEX = "allot-files", "index.jsonl"
_DIGEST = re.compile(r"[0-9a-f]{64}")


class Pooled(NamedTuple):
    """One line of a backup's index, which ties a key of the store to a file in the pool."""

    key: str
    listed: BlobInfo
    """The size and time that the store gave before the copy. A log may have grown by the time it was copied."""
    digest: str
    size: int


class Pool:
    """The shared files of the incremental backups in one folder."""

    def __init__(self, folder: Path) -> None:
        """`folder` is the one with the zip files."""
        self._parent, self._files = folder, FolderStore(folder / _FOLDER)

    def backups(self) -> list[Path]:
        """Returns the paths of the backups, oldest first."""
        return sorted(self._parent.glob(f"allot-*{INCREMENTAL_SUFFIX}"))

    def newest_index(self) -> dict[str, Pooled]:
        """Returns the newest index, with only the files that are still here.

        One that was removed by mistake is thus copied again.
        """
        for path in reversed(self.backups()):
            with contextlib.suppress(BackupError), reading(path) as archive:
                if index := {each.key: each for each in read_index(archive) if self._has(each)}:
                    return index
        return {}

    def add(self, key: str, listed: BlobInfo, source: IO[bytes]) -> Pooled:
        self._files.folder.mkdir(0o700, exist_ok=True)
        draft, digest = self._files.new_draft(_INDEX), hashlib.sha256()
        try:
            with draft.open("wb") as file:
                while piece := source.read(2**20):
                    digest.update(piece)
                    file.write(piece)
                pooled = Pooled(key, listed, digest.hexdigest(), file.tell())
            self._files.prepare(_name(pooled))
            self._files.put(_name(pooled), draft)
        finally:
            draft.unlink(missing_ok=True)
        return pooled

    def open(self, pooled: Pooled) -> IO[bytes]:
        if not self._has(pooled):
            raise BackupError(
                f"{self._files.folder} lacks {pooled.key}. An incremental backup needs that whole folder beside it."
            )
        with (self._files.folder / _name(pooled)).open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != pooled.digest:
                raise ValueError(f"{self._files.folder / _name(pooled)} has changed since it was written")
        return self._files.open(_name(pooled))

    def remove_unused(self) -> None:
        """Removes the files that no backup needs. It must not run while a backup is being written here."""
        used = set()
        for path in self.backups():
            with reading(path) as archive:
                used |= {_name(each) for each in read_index(archive)}
        for name, _ in list(self._files.below("")):
            if name not in used:
                self._files.remove(name)

    def _has(self, pooled: Pooled) -> bool:
        return (entry := self._files.entry(_name(pooled))) is not None and entry.size == pooled.size


def write_index(archive: zipfile.ZipFile, files: Iterable[Pooled]) -> None:
    with archive.open(_INDEX, "w", force_zip64=True) as member:
        for each in files:
            member.write(f"{json.dumps(each)}\n".encode())


def read_index(archive: zipfile.ZipFile) -> Iterator[Pooled]:
    """Yields the lines of a backup's index. A backup that holds its files itself has none."""
    if _INDEX in archive.namelist():
        with archive.open(_INDEX) as member:
            for key, listed, digest, size in map(json.loads, member):
                if not _DIGEST.fullmatch(digest):
                    raise ValueError(f"it names {digest[:200]!r}")
                yield Pooled(key, BlobInfo(*listed), digest, size)


def _name(pooled: Pooled) -> str:
    return f"{pooled.digest[:2]}/{pooled.digest}"

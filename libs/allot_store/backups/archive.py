"""Reads and writes the zip files of a backup and their manifest. A zip file is written whole, or not at all."""

import contextlib
import fcntl
import os
import secrets
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from allot_protocol.base.units import readable_size
from allot_store.blobs.stores import DRAFT
from allot_store.db import revisions

MANIFEST = "manifest.json"
SITES_OWN = ""
"""Stands for the site's own store among the names of regions."""

_DAMAGE = (zipfile.BadZipFile, zlib.error, KeyError, EOFError, ValueError)
_SPARE_PART, _MOST_SPARE = 0.05, 10 * 2**30


class BackupError(Exception):
    """A backup or a restore cannot be done. The message gives the cause and the remedy."""


class RegionalPart(BaseModel):
    """The zip file that holds the files of one region's store, and that lies in that region."""

    path: Path
    files: int
    store: str
    bucket: str | None


class Manifest(BaseModel):
    """Describes what a backup holds. It is stored as `manifest.json`, under the names of its fields."""

    format: Literal[1, 2] = 1
    """It is 2 if some files lie outside this zip, so that an earlier release does not restore it without them."""
    site_id: str = ""
    revision: str
    made_at: int
    rows: dict[str, int] = {}
    last_ids: dict[str, int] = {}
    files: int = 0
    """Counts the files from the site's own store."""
    has_sites_store: bool = False
    regions: dict[str, RegionalPart] = {}
    left_out: dict[str, str] = {}
    """Maps each region whose store could not be backed up to the reason."""
    extras: dict[str, Any] = {}
    """What a site needs beside its database, such as `secrets_key`."""

    @property
    def stores(self) -> set[str]:
        """Names the stores whose files the backup holds."""
        return {*self.regions, *([SITES_OWN] if self.has_sites_store else [])}


def spare_room(folder: Path) -> int:
    """Returns the bytes that backups leave free on a disk, since others may need it too."""
    return min(int(shutil.disk_usage(folder).total * _SPARE_PART), _MOST_SPARE)


def check_room(folder: Path, size: int, spare: int) -> None:
    if (free := shutil.disk_usage(folder).free) < size + spare:
        kept = f", of which {readable_size(spare)} must stay free" if spare else ""
        raise BackupError(
            f"The backup needs {readable_size(size)} more in {folder}, which has {readable_size(free)}{kept}. "
            "Make room, keep fewer backups, or choose another place."
        )


@contextlib.contextmanager
def writing(path: Path) -> Iterator[zipfile.ZipFile]:
    """Opens a new zip file, which gets its final name only if the block ends without an error."""
    _remove_abandoned_drafts(path.parent)
    draft = path.with_name(f"{path.name}.{secrets.token_hex(4)}{DRAFT}")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                yield archive
            file.flush()
            os.fsync(file)
            draft.replace(path)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _remove_abandoned_drafts(folder: Path) -> None:
    """Removes the drafts of backups that were killed. A backup that still runs holds a lock on its own."""
    for draft in folder.glob(f"*.zip.{'[0-9a-f]' * 8}{DRAFT}"):
        with contextlib.suppress(OSError), draft.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            draft.unlink()


@contextlib.contextmanager
def reading(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except _DAMAGE as error:
        raise BackupError(f"{path} is damaged, or no backup ({error}). Use a file from `allot backup`.") from None
    except OSError as error:
        raise BackupError(f"Cannot use {error.filename or path}: {error.strerror}. Check the path.") from None


def read_manifest(path: Path) -> Manifest:
    with reading(path) as archive:
        written = archive.read(MANIFEST)
    with contextlib.suppress(ValidationError):
        if (manifest := Manifest.model_validate_json(written)).revision in revisions.REVISIONS:
            return manifest
    raise BackupError(f"{path} was made by a later release, or not by Allot. Upgrade Allot.")

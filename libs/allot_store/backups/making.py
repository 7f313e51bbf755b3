"""Makes a backup: the tables as of one moment, and the files of each store in that store's own region."""

import contextlib
import secrets
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from sqlmodel import select

from allot_protocol.base import units
from allot_protocol.settings.clusters import RegionSpec
from allot_store.backups import identifiers, rows
from allot_store.backups.archive import (
    MANIFEST,
    SITES_OWN,
    BackupError,
    Manifest,
    RegionalPart,
    check_room,
    spare_room,
    writing,
)
from allot_store.backups.files import KINDS, Copier
from allot_store.blobs.regional import open_regional
from allot_store.blobs.stores import FILES, BlobStore, StoreUnavailableError
from allot_store.db import revisions
from allot_store.db.database import Database
from allot_store.tables.api import SiteRow


def back_up(
    database: Database,
    path: Path,
    blobs: BlobStore | None = None,
    extras: dict[str, Any] | None = None,
    *,
    series: str | None = None,
) -> Manifest:
    """Writes a backup to `path`. Given `blobs`, the site's own store, it also holds the files of every store.

    A backup in a `series` is incremental. A region's store that fails is left out and named in the manifest, so that
    the rest is still saved. In a series, which nobody watches, the same goes for the site's own store.
    """
    manifest, regions = _describe(database)
    manifest.extras = extras or {}
    backup = _Backup(manifest, path, series)
    try:
        backup.write(database, blobs, regions)
    except OSError as error:
        raise BackupError(f"Cannot write {path}: {_cause(error, path)}. Check that place and its room.") from None
    return manifest


class _Backup:
    def __init__(self, manifest: Manifest, path: Path, series: str | None) -> None:
        self._manifest, self._path, self._series = manifest, path, series
        self._copiers: dict[str, Copier] = {}
        self._drafts: dict[str, tuple[RegionalPart, contextlib.ExitStack]] = {}

    def write(self, database: Database, blobs: BlobStore | None, regions: Sequence[RegionSpec]) -> None:
        manifest, folder = self._manifest, self._path.parent
        spare = spare_room(folder) if self._series else 0
        try:
            with writing(self._path) as archive:
                if blobs:
                    self._add_store(SITES_OWN, blobs, archive, folder, spare)
                    for region in regions:
                        self._add_region(region, blobs.folder)
                # Before the tables too, since a checkpoint that they name may be replaced right after them.
                self._copy(FILES)
                self._write_tables(database, archive, spare // 2)
                self._copy(*KINDS)
                for name in list(self._copiers):
                    self._finish(name)
                manifest.format = 2 if self._series or manifest.regions else 1
                archive.writestr(MANIFEST, manifest.model_dump_json(indent=2))
        except BaseException as error:
            for name in list(self._drafts):
                self._discard(name, error)
            raise

    def _add_store(self, name: str, blobs: BlobStore, archive: zipfile.ZipFile, folder: Path, spare: int) -> None:
        stores = [*dict.fromkeys([blobs.spool, blobs])]
        self._copiers[name] = Copier(stores, archive, folder, spare, is_incremental=bool(self._series))

    def _add_region(self, region: RegionSpec, site_folder: Path) -> None:
        assert region.store
        with self._or_left_out(region.name):
            blobs = open_regional(region.name, region.store, region.bucket, site_folder)
            blobs.try_out()
            folder = _place_in(region)
            if self._series:
                (folder := folder / self._series).mkdir(0o700, exist_ok=True)
            # Two backups may have one name in different folders.
            name = self._path.name if self._series else f"{self._path.stem}-{secrets.token_hex(4)}.zip"
            part = RegionalPart(path=folder / name, files=0, store=region.store, bucket=region.bucket)
            self._drafts[region.name] = part, (draft := contextlib.ExitStack())
            self._add_store(region.name, blobs, draft.enter_context(writing(part.path)), folder, spare_room(folder))

    def _copy(self, *kinds: str) -> None:
        for name, copier in list(self._copiers.items()):
            with self._or_left_out(name):
                copier.copy(*kinds)

    def _finish(self, name: str) -> None:
        if name == SITES_OWN:
            self._manifest.files, self._manifest.has_sites_store = self._copiers[name].finish(), True
            return
        part, draft = self._drafts[name]
        with self._or_left_out(name):
            part.files = self._copiers[name].finish()
            draft.close()
            self._manifest.regions[name] = part

    def _write_tables(self, database: Database, archive: zipfile.ZipFile, spare: int) -> None:
        manifest, folder = self._manifest, self._path.parent

        def room(size: int) -> None:
            if spare:
                check_room(folder, size, spare)

        with database.reading() as session:
            manifest.made_at, tables = units.now(), rows.tables_of(connection := session.connection())
            if revisions.revision_of(connection) != manifest.revision:
                raise BackupError("The database was migrated during the backup. Make it again.")
            manifest.last_ids = identifiers.last_ids(connection, tables)
            for table in tables:
                manifest.rows[table.name] = rows.dump(connection, table, archive, room)

    @contextlib.contextmanager
    def _or_left_out(self, name: str) -> Iterator[None]:
        try:
            yield
        except (OSError, StoreUnavailableError, BackupError) as error:
            if name == SITES_OWN and not self._series:
                raise
            self._copiers.pop(name, None)
            self._discard(name, error)
            if isinstance(error, StoreUnavailableError):
                self._manifest.left_out[name] = f"{error.cause} {error.check}"
            else:
                self._manifest.left_out[name] = f"{_cause(error)}." if isinstance(error, OSError) else str(error)

    def _discard(self, name: str, error: BaseException) -> None:
        if name in self._drafts:
            part, draft = self._drafts.pop(name)
            with contextlib.suppress(OSError):
                draft.__exit__(type(error), error, error.__traceback__)
            with contextlib.suppress(OSError):
                part.path.unlink()


def _describe(database: Database) -> tuple[Manifest, list[RegionSpec]]:
    """Returns the start of a manifest, and the regions that have a store."""
    with database.reading() as session:
        if (revision := revisions.revision_of(session.connection())) is None:
            raise BackupError("That database holds no site. Check --data, or ALLOT_DATABASE_URL.")
        site_id, settings = session.exec(select(SiteRow.id, SiteRow.settings)).first() or ("", {})
    regions = [RegionSpec.model_validate(each) for each in settings.get("regions") or () if each.get("store")]
    return Manifest(site_id=site_id, revision=revision, made_at=units.now()), regions


def _place_in(region: RegionSpec) -> Path:
    """Returns the folder for a region's backups.

    One that the settings name is never created, since a missing one may be storage that is not mounted.
    """
    if region.backups is None:
        (folder := Path(region.store or "", "backups")).mkdir(0o700, exist_ok=True)
    elif not (folder := Path(region.backups)).is_dir():
        raise BackupError(f"There is no folder {folder}. Mount or make it, or change `backups` of {region.name}.")
    return folder


def _cause(error: OSError, own: Path | None = None) -> str:
    is_another = error.filename and not (own and str(error.filename).startswith(str(own)))
    return f"{error.strerror or error}{f' ({error.filename})' if is_another else ''}"

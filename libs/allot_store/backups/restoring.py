"""Fills an empty database and its stores from a backup."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection, inspect

from allot_protocol.base import units
from allot_protocol.base.fields import did_you_mean
from allot_store.backups import identifiers, rows
from allot_store.backups.access import RevokedAccess, withdraw_again
from allot_store.backups.archive import BackupError, Manifest, read_manifest, reading
from allot_store.backups.files import restore_files
from allot_store.blobs.regional import open_regional
from allot_store.blobs.stores import BlobStore, StoreUnavailableError
from allot_store.db import revisions
from allot_store.db.database import Database


class Restored(NamedTuple):
    """What a restore has read, and which access it has taken away again."""

    manifest: Manifest
    withdrawn: RevokedAccess


def restore(
    path: Path,
    database: Database,
    blobs: BlobStore | None,
    *,
    leaves_gap: bool,
    migrates: bool = True,
    without_regions: Collection[str] = (),
    revocations_in: Sequence[BlobStore] = (),
) -> Restored:
    """Restores a backup into an empty database, which gets the backup's schema, its rows, and then every later
    migration.

    Without `blobs`, the site's own store, no files are restored. `leaves_gap` is for a site that ran on after the
    backup.
    """
    manifest = read_manifest(path)
    _check_regions(manifest, without_regions)
    with database.reading() as session:
        _check_is_empty(session.connection())
    # Files come first, since the database is all or nothing, and files without it do no harm.
    if blobs:
        restore_regions(manifest, [each for each in manifest.regions if each not in without_regions], blobs.folder)
    with reading(path) as archive:
        if blobs:
            restore_files(archive, path.parent, blobs, replaces=True)
        with database.writing() as session:
            revisions.lock_for_setup(session)
            _check_is_empty(connection := session.connection())
            revisions.upgrade(connection, manifest.revision)
            tables = rows.tables_of(connection)
            for table in reversed(tables):
                connection.execute(table.delete())  # What a migration put there.
            for table in tables:
                rows.load(archive, table, connection, manifest.rows[table.name])
            identifiers.continue_ids(connection, tables, manifest.last_ids)
            revisions.upgrade(connection, "head" if migrates else manifest.revision)
            if leaves_gap:
                identifiers.leave_gaps(connection, rows.tables_of(connection), manifest.made_at, units.now())
            withdrawn = withdraw_again(session, revocations_in, signs_out=leaves_gap)
    return Restored(manifest, withdrawn)


def restore_regions(manifest: Manifest, regions: Collection[str], site_folder: Path) -> None:
    """Restores the files of some regions.

    It writes only those that their stores lack, since a site may be running on them.
    """
    _check_regions(manifest, regions)
    parts = {name: manifest.regions[name] for name in regions}
    stores = {name: open_regional(name, part.store, part.bucket, site_folder) for name, part in parts.items()}
    for name, part in parts.items():
        with _naming(name), reading(part.path):
            stores[name].try_out()
    for name, part in parts.items():
        with _naming(name), reading(part.path) as archive:
            restore_files(archive, part.path.parent, stores[name], replaces=False)


@contextlib.contextmanager
def _naming(region: str) -> Iterator[None]:
    try:
        yield
    except (BackupError, StoreUnavailableError) as error:
        cause = f"{error.cause} {error.check}" if isinstance(error, StoreUnavailableError) else error
        ways = f"--without-region {region} restores the rest, and --only-region {region} adds these later."
        raise BackupError(f"The files of {region} cannot be restored. {cause} {ways}") from None


def _check_regions(manifest: Manifest, names: Collection[str]) -> None:
    for name in names:
        if name not in manifest.regions:
            held = f"It has those of {', '.join(manifest.regions) or 'no region'}."
            raise BackupError(f"That backup has no files of '{name}'. {did_you_mean(name, manifest.regions)}{held}")


def _check_is_empty(connection: Connection) -> None:
    if inspect(connection).get_table_names():
        raise BackupError("That database is not empty. Restore into a new one, or a new --data folder.")

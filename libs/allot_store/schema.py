"""Migrates a database to this release's schema, and lets a service wait until that is done."""

import logging
import time
from pathlib import Path

from sqlmodel import Session, select

from allot_protocol.base import mounts, service_settings
from allot_store.db.database import Database, DatabaseAwayError, UnusableDatabaseError
from allot_store.db.revisions import REVISIONS, lock_for_setup, revision_of, upgrade
from allot_store.tables.api import SiteRow
from allot_store.tables.writers import Writer

_log = logging.getLogger(__name__)


def migrate(database: Database, backups: Path | None = None) -> Path | None:
    """Migrates the database, and refuses an SQLite file on a network file system. Every start of a site comes this way.

    If it held a site and `backups` names a folder, it is backed up first, and the path of that backup is returned.
    """
    if database.file:
        remedy = "Put it on a local disk, with --data for `allot up`, or set ALLOT_DATABASE_URL to PostgreSQL."
        mounts.check_is_local(database.file.parent.absolute(), "an SQLite database", remedy)
    with database.reading() as session:
        if (revision := revision_of(session.connection())) == REVISIONS[-1]:
            return None
    backup = _back_up(database, revision, backups) if revision and backups else None
    with database.writing() as session:
        lock_for_setup(session)
        upgrade(session.connection(), "head")
    return backup


def _back_up(database: Database, revision: str, folder: Path) -> Path:
    from allot_store.backups import BackupError, back_up

    path = folder / f"schema-{revision}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}.zip"
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        back_up(database, path)
    except (BackupError, OSError) as error:
        raise UnusableDatabaseError(f"The database was not migrated, since its backup failed. {error}") from None
    return path


def open_when_set_up(writer: Writer) -> Database:
    """Opens the database at ALLOT_DATABASE_URL for a service, waiting until the API has migrated and seeded it."""
    try:
        database = Database(service_settings.required("ALLOT_DATABASE_URL"))
        _wait_until_set_up(database)
    except UnusableDatabaseError as error:
        service_settings.give_up(str(error))
    database.write_as(writer)
    return database


def _wait_until_set_up(database: Database) -> None:
    logged = None
    while True:
        try:
            with database.reading() as session:
                if _is_current(session) and session.exec(select(SiteRow)).first():
                    return
            reason = "the API has not set it up yet"
        except DatabaseAwayError as error:
            reason = error.reason
        if reason != logged:
            _log.warning("Waiting for the database: %s", logged := reason)
        time.sleep(0.25)


def _is_current(session: Session) -> bool:
    return revision_of(session.connection()) == REVISIONS[-1]

"""Bringing a database to this release's schema."""

import logging
import time
from pathlib import Path

from sqlalchemy import inspect, text
from sqlmodel import Session, select

from allot_protocol import environment
from allot_store.database import Database, DatabaseAwayError, UnusableDatabaseError
from allot_store.tables.api import SiteRow

MIGRATIONS = Path(__file__).parent / "migrations"
REVISIONS = sorted(path.name.partition("_")[0] for path in (MIGRATIONS / "versions").glob("[0-9]*.py"))

_MIGRATION_LOCK = 0x616C6C6F74
_log = logging.getLogger(__name__)


def migrate(database: Database) -> None:
    with database.writing() as session:
        lock_for_setup(session)
        if _is_current(session):
            return
        from alembic import command, config  # Slow to import, and seldom needed.

        settings = config.Config(attributes={"connection": session.connection()})
        settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        command.upgrade(settings, "head")


def lock_for_setup(session: Session) -> None:
    """Keeps two services that start together from both migrating or seeding."""
    if session.get_bind().dialect.name == "postgresql":
        session.connection().execute(text(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"))


def open_when_set_up() -> Database:
    """The database of ALLOT_DATABASE_URL, once the API has migrated and seeded it."""
    try:
        database = Database(environment.required("ALLOT_DATABASE_URL"))
        _wait_until_set_up(database)
    except UnusableDatabaseError as error:
        environment.give_up(str(error))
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
    connection = session.connection()
    if not inspect(connection).has_table("alembic_version"):
        return False
    revision = connection.scalar(text("SELECT version_num FROM alembic_version"))
    if revision is not None and revision not in REVISIONS:
        raise UnusableDatabaseError(
            f"The database has schema {revision}, and this release knows only up to {REVISIONS[-1]}. Upgrade Allot."
        )
    return bool(revision == REVISIONS[-1])

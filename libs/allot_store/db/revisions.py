"""Reads which schema revision a database has, and runs Alembic's migrations on it."""

from pathlib import Path

from sqlalchemy import Connection, inspect, text
from sqlmodel import Session

from allot_store.db.database import UnusableDatabaseError

MIGRATIONS = Path(__file__).parent.parent / "migrations"
REVISIONS = sorted(path.name.partition("_")[0] for path in (MIGRATIONS / "versions").glob("[0-9]*.py"))
_MIGRATION_LOCK = 0x616C6C6F74


def revision_of(connection: Connection, *, may_be_later: bool = False) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    if revision is not None and revision not in REVISIONS and not may_be_later:
        raise UnusableDatabaseError(
            f"The database has schema {revision}, and this release knows only up to {REVISIONS[-1]}. Upgrade Allot."
        )
    return revision


def upgrade(connection: Connection, revision: str) -> None:
    from alembic import command, config  # Slow to import, and seldom needed.

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(settings, revision)


def lock_for_setup(session: Session) -> None:
    """Keeps two services that start together from both migrating or seeding."""
    if session.get_bind().dialect.name == "postgresql":
        session.connection().execute(text(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"))

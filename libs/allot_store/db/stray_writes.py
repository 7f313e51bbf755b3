"""Logs an error when a service writes to a table that belongs to another.

Each service relies on being its tables' only writer: the scheduler, for one, never reads its own rows again. SQLite
names each table that a statement will change as it compiles it, so this sees every way of writing, and costs nothing
when a statement runs again. The write is not refused, since that would turn a flaw of design into an outage.
"""

import logging
import sqlite3

from sqlalchemy import Engine, event

from allot_store.tables.writers import WRITER_OF, Writer

STRAY_WRITE = "Stray write"
"""Begins each error in the log. The tests fail a site whose services have logged one."""

_WRITES = (sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE)

_log = logging.getLogger(__name__)


def log_stray_writes(engine: Engine, writer: Writer) -> None:
    """Watches all later connections of an SQLite engine."""
    foreign = {table: owner for table, owner in WRITER_OF.items() if owner not in (writer, None)}

    def authorize(action: int, table: str | None, *_: object) -> int:
        if action in _WRITES and table in foreign:
            _log.error(
                "%s: the %s service changes %s, a table of the %s service", STRAY_WRITE, writer, table, foreign[table]
            )
        return sqlite3.SQLITE_OK

    engine.dispose()
    event.listen(engine, "connect", lambda connection, _: connection.set_authorizer(authorize))

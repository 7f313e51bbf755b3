"""Logs an error when a service writes to a table that belongs to another.

Each service relies on being its tables' only writer: the scheduler, for one, never reads its own rows again. The check
is made in the driver, so that it sees every way of writing, and costs next to nothing when a statement runs again.
The write is not refused, since that would turn a flaw of design into an outage.
"""

import functools
import logging
import re
import sqlite3
from collections.abc import Callable
from typing import Any

from sqlalchemy import Engine, event

from allot_store.tables.writers import WRITER_OF, Writer

STRAY_WRITE = "Stray write"
"""Begins each error in the log. The tests fail a site whose services have logged one."""

_WRITES = (sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE)
_WRITTEN_TABLE = re.compile(r'\b(?:INSERT\s+INTO|UPDATE|DELETE\s+FROM)\s+"?(\w+)', re.IGNORECASE)

_log = logging.getLogger(__name__)


def log_stray_writes(engine: Engine, writer: Writer) -> None:
    """Watches all later connections of an engine."""

    def check(table: str | None) -> None:
        if (owner := WRITER_OF.get(table or "")) not in (writer, None):
            _log.error("%s: the %s service changes %s, a table of the %s service", STRAY_WRITE, writer, table, owner)

    engine.dispose()
    (_watch_sqlite if engine.dialect.name == "sqlite" else _watch_postgresql)(engine, check)


def _watch_sqlite(engine: Engine, check: Callable[[str | None], None]) -> None:
    """SQLite names each table that a statement will change as it compiles the statement."""

    def authorize(action: int, table: str | None, *_: object) -> int:
        if action in _WRITES:
            check(table)
        return sqlite3.SQLITE_OK

    event.listen(engine, "connect", lambda connection, _: connection.set_authorizer(authorize))


def _watch_postgresql(engine: Engine, check: Callable[[str | None], None]) -> None:
    """PostgreSQL has no such hook, so the tables are read from the text of each new statement."""
    import psycopg

    @functools.lru_cache(maxsize=256)
    def check_statement(sql: str) -> None:
        for table in _WRITTEN_TABLE.findall(sql):
            check(table)

    class WatchedCursor(psycopg.Cursor[Any]):
        def execute(self, query: Any, *arguments: Any, **options: Any) -> Any:
            check_statement(str(query))
            return super().execute(query, *arguments, **options)

        def executemany(self, query: Any, *arguments: Any, **options: Any) -> None:
            check_statement(str(query))
            super().executemany(query, *arguments, **options)

    event.listen(engine, "connect", lambda connection, _: setattr(connection, "cursor_factory", WatchedCursor))

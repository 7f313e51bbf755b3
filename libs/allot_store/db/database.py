"""Opens connections and transactions that behave alike on SQLite and PostgreSQL."""

import functools
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, Executable, Row, create_engine, event, exc, make_url, text
from sqlalchemy.dialects import postgresql, sqlite
from sqlmodel import Session, SQLModel

from allot_protocol.base.problems import ProblemError
from allot_store.db.file_lock import FileLock
from allot_store.db.stray_writes import log_stray_writes
from allot_store.tables.writers import Writer

Values = Mapping[str, Any]
"""A row as a mapping from column to value. Busy paths use these, since a model object is slow to make."""
AnyRow = Row[*tuple[Any, ...]]

_PATIENCE_SECONDS = 5
_ABANDONED_SECONDS = 15
"""PostgreSQL ends a write whose process has been silent this long, so that a frozen one keeps no lock."""
_LIMIT_ON_SILENCE = f"idle_in_transaction_session_timeout = '{_ABANDONED_SECONDS}s'"
_IS_POOLED = "is_pooled"
_OUTAGES = (exc.OperationalError, exc.InterfaceError, exc.InternalError, exc.TimeoutError, TimeoutError)


class UnusableDatabaseError(Exception):
    """The database cannot be used until an admin acts, as when its URL is wrong or its schema is too new."""


class DatabaseAwayError(ProblemError):
    """The database is down, full, locked or out of reach. A commit that was under way may or may not have happened."""

    def __init__(self, error: Exception) -> None:
        super().__init__(503, "The database is not available.", "Try again, or tell an admin.")
        self.reason = str(getattr(error, "orig", None) or error).strip().partition("\n")[0]


class Database:
    """A site's database, on SQLite or PostgreSQL. All access goes through `reading` and `writing`."""

    def __init__(self, url: str) -> None:
        try:
            address = make_url(url.replace("postgres://", "postgresql://", 1))
        except (exc.ArgumentError, ValueError):
            address = None
        self.url = url
        self.client = f"allot-{secrets.token_hex(6)}"
        """The name under which this process's connections are known."""
        self.file: Path | None = None
        """The path of an SQLite database. It is None for PostgreSQL."""
        self._lock: FileLock | None = None
        if address and address.get_backend_name() == "postgresql":
            self._for_reading = _postgresql(address, self.client, isolation_level="REPEATABLE READ")
            self._for_writing = _postgresql(address, self.client)
            event.listen(self._for_writing, "connect", _limit_silence)
            event.listen(self._for_writing, "begin", _limit_silence_behind_a_pooler)
        elif address and address.get_backend_name() == "sqlite" and address.database:
            self._for_reading, self._for_writing = _sqlite(address, "BEGIN"), _sqlite(address, "BEGIN IMMEDIATE")
            self.file = Path(address.database)
            self._lock = FileLock(Path(f"{address.database}.lock"), _PATIENCE_SECONDS)
        else:
            raise UnusableDatabaseError(
                "The database's URL must be postgresql://USER:PASSWORD@HOST/DATABASE or sqlite:///PATH."
            )

    @contextmanager
    def reading(self) -> Iterator[Session]:
        """Opens a transaction that sees one consistent snapshot."""
        try:
            with Session(self._for_reading, expire_on_commit=False) as session:
                yield session
        except _OUTAGES as error:
            raise DatabaseAwayError(error) from error

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """Opens a transaction that is durably committed when the block ends, unless the block raises."""
        one_writer: AbstractContextManager[None] = self._lock.held() if self._lock else nullcontext()
        try:
            with one_writer, Session(self._for_writing, expire_on_commit=False) as session, session.begin():
                yield session
        except _OUTAGES as error:
            raise DatabaseAwayError(error) from error

    def write_as(self, writer: Writer) -> None:
        """Declares which service this process is, so that a write to another's table is logged."""
        log_stray_writes(self._for_writing, writer)

    def cut_off(self, client: str) -> None:
        """Ends another process's transactions, and so frees their locks. On SQLite, which cannot, it does nothing."""
        if self._lock is None and client != self.client:
            theirs = "FROM pg_stat_activity WHERE application_name = :client AND usename = current_user"
            with self.reading() as session:
                session.connection().execute(text(f"SELECT pg_terminate_backend(pid) {theirs}"), {"client": client})

    def close(self) -> None:
        self._for_reading.dispose()
        self._for_writing.dispose()


def upsert(session: Session, table: type[SQLModel], rows: Sequence[Values]) -> None:
    """Inserts or replaces whole rows. If two have the same key, the later one wins."""
    if rows:
        connection = session.connection()
        statement, keys = _upsert_into(table, connection.dialect.name)
        connection.execute(statement, list({tuple(map(row.__getitem__, keys)): row for row in rows}.values()))


def batches(items: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """Splits a sequence into pieces that are small enough for one IN clause."""
    return (items[start : start + 5000] for start in range(0, len(items), 5000))


@functools.cache
def _upsert_into(model: type[SQLModel], dialect: str) -> tuple[Executable, list[str]]:
    table = SQLModel.metadata.tables[str(model.__tablename__)]
    keys = [column.name for column in table.primary_key]
    insert = (sqlite if dialect == "sqlite" else postgresql).insert(table)
    replace = {column.name: column for column in insert.excluded if column.name not in keys}
    return insert.on_conflict_do_update(index_elements=keys, set_=replace), keys


def _postgresql(address: URL, client: str, **options: Any) -> Engine:
    # Without the probes, a server whose host has vanished would be waited for for a quarter of an hour.
    probes = {"keepalives_idle": 5, "keepalives_interval": 2, "keepalives_count": 3, "tcp_user_timeout": 10_000}
    engine = create_engine(
        address.set(drivername="postgresql+psycopg"),
        pool_pre_ping=True,
        max_overflow=20,
        pool_timeout=_PATIENCE_SECONDS,
        connect_args={"connect_timeout": _PATIENCE_SECONDS, "application_name": client, **probes},
        **options,
    )
    event.listen(engine, "connect", _notice_a_pooler)
    return engine


def _notice_a_pooler(connection: Any, record: Any) -> None:
    """Detects a pooler such as PgBouncer.

    It may give each transaction another server process, which has kept none of our settings or prepared statements.
    """
    (serving,) = connection.execute("SELECT pg_backend_pid()").fetchone()
    connection.commit()
    if serving != connection.info.backend_pid:
        record.info[_IS_POOLED], connection.prepare_threshold = True, None


def _limit_silence(connection: Any, record: Any) -> None:
    if _IS_POOLED not in record.info:
        connection.execute(f"SET {_LIMIT_ON_SILENCE}")
        connection.commit()


def _limit_silence_behind_a_pooler(connection: Connection) -> None:
    if _IS_POOLED in connection.info:
        connection.exec_driver_sql(f"SET LOCAL {_LIMIT_ON_SILENCE}")


def _sqlite(address: URL, begin: str) -> Engine:
    def configure(connection: Any, _: object) -> None:
        # The driver's own transactions begin too late, and lose updates.
        connection.isolation_level = None
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
            connection.execute(f"PRAGMA {pragma}")

    def start(connection: Connection) -> None:
        connection.exec_driver_sql(begin)

    engine = create_engine(address, max_overflow=40, pool_use_lifo=True, connect_args={"timeout": _PATIENCE_SECONDS})
    event.listen(engine, "connect", configure)
    event.listen(engine, "begin", start)
    return engine

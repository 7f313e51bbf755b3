"""Connections and transactions, alike on SQLite and PostgreSQL."""

import fcntl
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Engine, create_engine, event, make_url
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError
from sqlmodel import Session, SQLModel


class UnusableDatabaseError(Exception):
    pass


class Database:
    def __init__(self, url: str) -> None:
        try:
            address = make_url(url.replace("postgres://", "postgresql://", 1))
        except (ArgumentError, ValueError):
            address = None
        self._for_reading: Engine
        self._for_writing: Engine
        self._thread_lock = threading.Lock()
        self._lock_path: Path | None = None
        if address and address.get_backend_name() == "postgresql":
            self.engine = create_engine(
                address.set(drivername="postgresql+psycopg"),
                pool_pre_ping=True,
                max_overflow=40,
                connect_args={"connect_timeout": 5},
            )
            self._for_reading = self.engine.execution_options(isolation_level="REPEATABLE READ")
            self._for_writing = self.engine
        elif address and address.get_backend_name() == "sqlite" and address.database:
            self.engine = create_engine(address, max_overflow=40, connect_args={"timeout": 30})
            event.listen(self.engine, "connect", _configure_sqlite)
            event.listen(self.engine, "begin", _begin_sqlite)
            self._for_reading = self.engine
            self._for_writing = self.engine.execution_options(begin="BEGIN IMMEDIATE")
            self._lock_path = Path(f"{address.database}.lock")
        else:
            raise UnusableDatabaseError(
                "The database's URL must be postgresql://USER:PASSWORD@HOST/DATABASE or sqlite:///PATH."
            )

    @contextmanager
    def reading(self) -> Iterator[Session]:
        """One consistent snapshot."""
        with Session(self._for_reading, expire_on_commit=False) as session:
            yield session

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """Durably committed when the block ends, unless it raises."""
        with (
            self._one_writer(),
            Session(self._for_writing, expire_on_commit=False) as session,
            session.begin(),
        ):
            yield session

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def _one_writer(self) -> Iterator[None]:
        # SQLite's own lock is polled, and before 3.51.3 a write that meets a checkpoint can corrupt the log.
        if self._lock_path is None:
            yield
            return
        with self._thread_lock, self._lock_path.open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield


def upsert(session: Session, rows: Sequence[SQLModel]) -> None:
    """Insert or replace rows of one table. Of two with one key, the later stands."""
    if not rows:
        return
    table = SQLModel.metadata.tables[str(rows[0].__tablename__)]
    keys = [column.name for column in table.primary_key]
    dialect = sqlite if session.get_bind().dialect.name == "sqlite" else postgresql
    insert = dialect.insert(table)
    replace = {column.name: column for column in insert.excluded if column.name not in keys}
    values = {
        tuple(getattr(row, key) for key in keys): {name: getattr(row, name) for name in table.columns.keys()}  # noqa: SIM118
        for row in rows
    }
    session.connection().execute(insert.on_conflict_do_update(index_elements=keys, set_=replace), list(values.values()))


def batches(items: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """Pieces that are small enough for one IN clause."""
    return (items[start : start + 5000] for start in range(0, len(items), 5000))


def _configure_sqlite(connection: Any, _: object) -> None:
    # The driver's own transactions begin too late, and lose updates.
    connection.isolation_level = None
    for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin_sqlite(connection: Connection) -> None:
    connection.exec_driver_sql(connection.get_execution_options().get("begin", "BEGIN"))

"""Prepared statements for the busiest paths, where SQLAlchemy's own work costs several times the database's."""

from collections import namedtuple
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ClauseElement, Connection, Dialect, exc
from sqlalchemy.sql.compiler import SQLCompiler

from allot_store.db.database import Values


class _Compiled(NamedTuple):
    sql: str
    bind: Callable[[Values], Any]


class Prepared:
    """A statement that is compiled once, and that the driver runs directly in the connection's transaction.

    It takes no list for an IN, and gives results as the driver does: JSON may be text, and a truth value a number.
    """

    def __init__(self, statement: ClauseElement, columns: Sequence[str] | None = None) -> None:
        """`columns` are those that an insert is given."""
        self._statement, self._columns = statement, columns
        self._compiled: dict[str, _Compiled] = {}
        self._row: Any = None

    def rows(self, connection: Connection, values: Values | None = None) -> list[Any]:
        """Runs the statement, and returns its rows as named tuples."""
        description, found = self._run(connection, [values or {}])
        if self._row is None:
            self._row = namedtuple("Row", [column[0] for column in description], rename=True)  # type: ignore[misc]
        return [self._row._make(row) for row in found]

    def value(self, connection: Connection, values: Values | None = None) -> Any:
        _, ((value,),) = self._run(connection, [values or {}])
        return value

    def for_each(self, connection: Connection, rows: Sequence[Values]) -> None:
        if rows:
            self._run(connection, rows)

    def _run(self, connection: Connection, rows: Sequence[Values]) -> tuple[Any, Any]:
        dialect = connection.dialect
        if (compiled := self._compiled.get(dialect.name)) is None:
            compiled = self._compiled[dialect.name] = self._compile(dialect)
        try:
            cursor = connection.connection.cursor()
            if len(rows) == 1:
                cursor.execute(compiled.sql, compiled.bind(rows[0]))
            else:
                cursor.executemany(compiled.sql, [compiled.bind(row) for row in rows])
            return (description := cursor.description), cursor.fetchall() if description else []
        except dialect.loaded_dbapi.Error as error:
            raise exc.DBAPIError.instance(compiled.sql, None, error, dialect.loaded_dbapi.Error) from error

    def _compile(self, dialect: Dialect) -> _Compiled:
        compiled = self._statement.compile(dialect=dialect, column_keys=self._columns)
        assert isinstance(compiled, SQLCompiler)
        binds = {name: bind for bind, name in compiled.bind_names.items()}
        constants = {name: bind.value for name, bind in binds.items() if not bind.required}
        processors = {name: bind.type.dialect_impl(dialect).bind_processor(dialect) for name, bind in binds.items()}
        converted = [(name, process) for name, process in processors.items() if process]
        order = compiled.positiontup

        def bind(row: Values) -> Any:
            values = {**constants, **row}
            for name, process in converted:
                values[name] = process(values[name])
            return values if order is None else [values[name] for name in order]

        return _Compiled(compiled.string, bind)

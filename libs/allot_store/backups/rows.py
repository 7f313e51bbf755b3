"""Dumps a database's rows into a backup as `tables/NAME.jsonl`, and loads them again.

Tables are read as the database describes them, so this works at every schema, old ones too.
"""

import base64
import itertools
import json
import zipfile
from collections.abc import Callable
from typing import Any

from sqlalchemy import JSON, Connection, LargeBinary, MetaData, Table, event, select

_ROWS_AT_ONCE = 2000


def tables_of(connection: Connection) -> list[Table]:
    """Returns the database's tables, each after those that it refers to."""

    def keep_nulls(_: object, __: object, column: dict[str, Any]) -> None:
        if isinstance(column["type"], JSON):
            column["type"] = JSON(none_as_null=True)

    metadata = MetaData()
    event.listen(metadata, "column_reflect", keep_nulls)
    metadata.reflect(connection)
    return [table for table in metadata.sorted_tables if table.name != "alembic_version"]


def dump(connection: Connection, table: Table, archive: zipfile.ZipFile, check_room: Callable[[int], None]) -> int:
    """Returns how many rows it has written."""
    written = 0
    in_order = select(table).order_by(*table.primary_key).execution_options(yield_per=_ROWS_AT_ONCE)
    with archive.open(f"tables/{table.name}.jsonl", "w", force_zip64=True) as member:
        for rows in connection.execute(in_order).mappings().partitions():
            lines = (json.dumps(dict(row), default=lambda raw: base64.b64encode(raw).decode()) for row in rows)
            check_room(len(data := "".join(f"{line}\n" for line in lines).encode()))
            member.write(data)
            written += len(rows)
    return written


def load(archive: zipfile.ZipFile, table: Table, connection: Connection, expected: int) -> None:
    binary = [column.name for column in table.columns if isinstance(column.type, LargeBinary)]
    with archive.open(f"tables/{table.name}.jsonl") as member:
        while rows := [json.loads(line) for line in itertools.islice(member, _ROWS_AT_ONCE)]:
            for row, name in itertools.product(rows, binary):
                row[name] = base64.b64decode(row[name])
            connection.execute(table.insert(), rows)
            expected -= len(rows)
    if expected:
        raise ValueError(f"rows of {table.name} are missing")

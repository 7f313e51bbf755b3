"""Keeps a restored site from giving out an identifier that it gave out after its backup was made.

Nobody knows how many those were, so each kind skips more than could have been used. The gap grows with the backup's
age, so that restoring one backup a second time also passes what was given out after the first time.
"""

from collections.abc import Iterator, Mapping, Sequence

from sqlalchemy import Connection, Table, func, select, text

from allot_core.api.units import SECOND, moment

ID_GAP = 1_000_000
"""A restore skips this many ids, and one more for each millisecond of the backup's age.

Attempts and budget versions skip a thousandth of that.
"""


def last_ids(connection: Connection, tables: Sequence[Table]) -> dict[str, int]:
    """Returns the highest id that each table has given out or skipped. There need not be a row with that id."""
    if connection.dialect.name == "postgresql":
        last = text("SELECT pg_sequence_last_value(pg_get_serial_sequence(:table, 'id'))")
    else:
        last = text("SELECT seq FROM sqlite_sequence WHERE name = :table")
    return {
        table.name: max(
            connection.scalar(last, {"table": table.name}) or 0, connection.scalar(select(func.max(table.c.id))) or 0
        )
        for table in _numbered(tables)
    }


def continue_ids(connection: Connection, tables: Sequence[Table], last: Mapping[str, int], gap: int = 0) -> None:
    """Makes the ids of new rows come after both `last` and the rows that are there."""
    for name, highest in last_ids(connection, tables).items():
        if not (skip_to := max(highest, last.get(name, 0)) + gap):
            continue
        values = {"table": name, "last": skip_to}
        if connection.dialect.name == "postgresql":
            connection.execute(text("SELECT setval(pg_get_serial_sequence(:table, 'id'), :last)"), values)
        else:
            connection.execute(text("DELETE FROM sqlite_sequence WHERE name = :table"), values)
            connection.execute(text("INSERT INTO sqlite_sequence VALUES (:table, :last)"), values)


def leave_gaps(connection: Connection, tables: Sequence[Table], made_at: int, now: int) -> None:
    """Skips the identifiers that may have been used since the backup.

    `tables` are those of the database, whose schema may be the previous release's.
    """
    gap, by_name = ID_GAP + max(0, now - made_at), {table.name: table for table in tables}
    if "attempt_floor" in by_name["site"].columns:
        _skip_attempts(connection, by_name, gap // SECOND)
    _skip_versions(connection, by_name["revisions"], gap // SECOND, made_at, now)
    continue_ids(connection, tables, {}, gap)
    _halt_rollouts(connection)


def _numbered(tables: Sequence[Table]) -> Iterator[Table]:
    return (table for table in tables if "id" in table.columns and table.c.id.type.python_type is int)


def _skip_attempts(connection: Connection, tables: Mapping[str, Table], gap: int) -> None:
    site = tables["site"]
    highest = (
        connection.scalar(select(func.max(each))) for each in (tables["attempts"].c.number, site.c.attempt_floor)
    )
    floor = max(each or 0 for each in highest) + gap
    last_job = connection.scalar(select(func.max(tables["jobs"].c.id))) or 0
    connection.execute(site.update().values(attempt_floor=floor, last_restored_job=last_job))


def _skip_versions(connection: Connection, revisions: Table, gap: int, made_at: int, now: int) -> None:
    """Skips versions of the budgets, so that an edit which was prepared against a lost version is not applied to
    another with the same number.
    """
    if version := connection.scalar(select(func.max(revisions.c.version))):
        said = [f"The site was restored from a backup of {moment(made_at)}."]
        entry = {"version": version + gap, "at": now, "author": "allot restore", "note": "", "differences": said}
        connection.execute(revisions.insert().values(entry))


def _halt_rollouts(connection: Connection) -> None:
    """Halts all rollouts. They may have gone further after the backup, and no node is to run the command twice."""
    connection.execute(text("UPDATE rollouts SET cancelled_by = 'allot restore' WHERE cancelled_by IS NULL"))
    halted = "state = 'halted', message = 'The site was restored from a backup, so more nodes may be done.'"
    connection.execute(text(f"UPDATE rollout_status SET {halted} WHERE state = 'running'"))

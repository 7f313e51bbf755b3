"""Each table has one writer. `LiveSite.close` fails any test whose site has logged a write to the wrong one."""

from sqlalchemy import text
from sqlmodel import SQLModel, delete, insert, select

from allot_store import journal
from allot_store.db.prepared import Prepared
from allot_store.tables.api import UserRow
from allot_store.tables.scheduler import WaitRow
from allot_store.tables.writers import WRITER_OF, Writer


def test_only_three_tables_are_shared():
    assert WRITER_OF.keys() == SQLModel.metadata.tables.keys()
    assert {table for table, writer in WRITER_OF.items() if not writer} == {"outbox", "audit", "job_moves"}


def test_every_way_of_writing_to_another_services_table_is_logged(database, caplog):
    def errors(write):
        caplog.clear()
        with database.writing() as session:
            write(session)
        return set(caplog.messages)

    errors(lambda session: session.add(UserRow(name="ann")))
    database.write_as(Writer.SCHEDULER)
    for allowed in (
        lambda session: session.add(WaitRow(line="", reason="", message="")),
        lambda session: journal.audit(session, "ann", "job.cancel", "jobs/1"),
        lambda session: session.exec(select(UserRow)).all(),
    ):
        assert errors(allowed) == set()
    prepared, row = (
        Prepared(insert(UserRow).inline(), ["name", "admin", "disabled"]),
        {"admin": False, "disabled": False},
    )
    for stray in (
        lambda session: session.add(UserRow(name="bob")),
        lambda session: setattr(session.get(UserRow, "ann"), "admin", True),
        lambda session: prepared.for_each(session.connection(), [row | {"name": "cy"}]),
        lambda session: session.connection().execute(text("UPDATE users SET account = 'root'")),
        lambda session: session.exec(delete(UserRow)),
    ):
        assert errors(stray) == {"Stray write: the scheduler service changes users, a table of the api service"}

from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import bindparam, insert, text
from sqlalchemy.exc import IntegrityError
from sqlmodel import SQLModel, select

from allot_store.db.database import Database, UnusableDatabaseError, upsert
from allot_store.db.prepared import Prepared
from allot_store.repositories.identity import add_token
from allot_store.schema import migrate
from allot_store.tables.scheduler import LeaderRow


def leader(epoch):
    return {"role": "one", "epoch": epoch, "holder": "", "renewed_at": 0}


def epochs(database):
    with database.reading() as session:
        return session.exec(select(LeaderRow.epoch)).all()


def test_the_migrations_make_the_declared_schema(database):
    migrate(database)
    with database.reading() as session:
        context = MigrationContext.configure(session.connection(), opts={"compare_type": True})
        assert compare_metadata(context, SQLModel.metadata) == []


def test_a_database_from_a_later_release_is_refused(database):
    with database.writing() as session:
        session.connection().execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(UnusableDatabaseError, match="Upgrade Allot"):
        migrate(database)


@pytest.mark.slow
def test_writers_that_race_lose_no_update(database):
    def count(_):
        with database.writing() as session:
            session.get_one(LeaderRow, "count", with_for_update=True).epoch += 1

    with database.writing() as session:
        session.add(LeaderRow(role="count", epoch=2**40))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(count, range(200)))
    assert epochs(database) == [2**40 + 200]


def test_a_transaction_that_fails_leaves_nothing(database):
    def write():
        with database.writing() as session:
            upsert(session, LeaderRow, [leader(1)])
            add_token(session, "no such user", "", "secret")

    with pytest.raises(IntegrityError):
        write()
    assert epochs(database) == []


def test_a_prepared_statement_takes_part_in_the_transaction_and_fails_like_any_other(database):
    add = Prepared(insert(LeaderRow).inline(), list(leader(1)))
    above = Prepared(select(LeaderRow.role, LeaderRow.epoch).where(LeaderRow.epoch > bindparam("least")).limit(5))

    def add_twice():
        with database.writing() as session:
            add.for_each(session.connection(), [leader(2**40)])
            assert [row.epoch for row in above.rows(session.connection(), {"least": 2**39})] == [2**40]
            add.for_each(session.connection(), [leader(1), leader(2)])

    with pytest.raises(IntegrityError):
        add_twice()
    assert epochs(database) == []


@pytest.mark.slow
def test_a_reader_sees_one_snapshot(database):
    with database.reading() as reader:
        assert reader.exec(select(LeaderRow)).all() == []
        with database.writing() as session:
            upsert(session, LeaderRow, [leader(1), leader(2)])
        assert reader.exec(select(LeaderRow)).all() == []
    assert epochs(database) == [2]


@pytest.mark.parametrize("url", ["", "mysql://host/db", "sqlite://", "postgresql://host:port/db"])
def test_another_kind_of_url_is_refused(url):
    with pytest.raises(UnusableDatabaseError, match="must be postgresql"):
        Database(url)

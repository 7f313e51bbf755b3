import zipfile

import pytest
from sqlalchemy import text
from sqlmodel import SQLModel

from allot_store.backups import BackupError, back_up, restore
from allot_store.blobs.stores import FolderStore
from allot_store.db.database import UnusableDatabaseError
from allot_store.db.revisions import REVISIONS
from allot_store.schema import migrate
from allot_store.tables.api import SecretRow
from allot_store.tables.budget import LedgerRow
from tests.store.backups.conftest import stored


def everything(database):
    with database.reading() as session:
        tables = SQLModel.metadata.tables.items()
        return {name: sorted(session.connection().execute(table.select()), key=repr) for name, table in tables}


def test_every_row_goes_from_sqlite_to_postgresql_and_back(opened, new_postgresql_database, tmp_path):
    migrate(first := opened(stored(REVISIONS[-1], tmp_path)))
    with first.writing() as session:
        amounts = dict.fromkeys(("used", "free", "entitled", "owed"), 2**55 + 1)
        session.add(LedgerRow(day=20_000, resource="gpu", cluster="main", budget_id="a", person=None, **amounts))
        session.add(SecretRow(owner="a-person", name="KEY", sealed=bytes(range(256)), set_at=2**45))
    rows = everything(first)
    assert [name for name in ("jobs", "ledger", "attempts", "node_events") if not rows[name]] == []
    source = first
    for number, url in enumerate((new_postgresql_database(), f"sqlite:///{tmp_path}/new.db")):
        back_up(source, path := tmp_path / f"{number}.zip")
        restore(path, source := opened(url), None, leaves_gap=False)
        assert everything(source) == rows
    assert path.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("revision", REVISIONS[:-1])
@pytest.mark.slow
def test_an_upgrade_backs_up_first_and_that_backup_restores_in_this_release(revision, opened, tmp_path):
    backup = migrate(upgraded := opened(stored(revision, tmp_path)), tmp_path / "backups")
    assert backup.name.startswith(f"schema-{revision}-")
    restore(backup, restored := opened(f"sqlite:///{tmp_path}/new.db"), None, leaves_gap=False)
    assert everything(restored) == everything(upgraded)
    assert migrate(upgraded, tmp_path / "backups") is None
    restore(backup, as_it_was := opened(f"sqlite:///{tmp_path}/back.db"), None, leaves_gap=False, migrates=False)
    with as_it_was.reading() as session:
        assert session.connection().scalar(text("SELECT version_num FROM alembic_version")) == revision


def test_without_a_backup_there_is_no_migration(opened, tmp_path):
    (tmp_path / "backups").touch()
    with pytest.raises(UnusableDatabaseError, match="was not migrated"):
        migrate(database := opened(stored(REVISIONS[0], tmp_path)), tmp_path / "backups")
    with database.reading() as session:
        assert session.connection().scalar(text("SELECT version_num FROM alembic_version")) == REVISIONS[0]


@pytest.mark.parametrize(
    ("name", "change", "complaint"),
    [
        ("manifest.json", lambda content: content.replace(REVISIONS[-1].encode(), b"9999"), "a later release"),
        ("tables/jobs.jsonl", lambda content: content.partition(b"\n")[2], "is damaged"),
        ("blobs/logs/../../escape", lambda _: b"", "is damaged"),
    ],
)
def test_a_backup_that_cannot_be_trusted_restores_nothing(name, change, complaint, opened, tmp_path):
    back_up(opened(stored(REVISIONS[-1], tmp_path)), good := tmp_path / "good.zip")
    with zipfile.ZipFile(good) as source, zipfile.ZipFile(bad := tmp_path / "bad.zip", "w") as target:
        contents = {each: source.read(each) for each in source.namelist()}
        for each, content in (contents | {name: change(contents.get(name))}).items():
            target.writestr(each, content)
    with pytest.raises(BackupError, match=complaint):
        restore(
            bad, database := opened(f"sqlite:///{tmp_path}/new.db"), FolderStore(tmp_path / "blobs"), leaves_gap=True
        )
    assert restore(good, database, None, leaves_gap=True).manifest.rows["jobs"] == 11
    assert [row.state for row in everything(database)["rollout_status"]] == ["halted"]

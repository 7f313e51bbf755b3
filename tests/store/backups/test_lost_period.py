"""What happened between a backup and its restore is never mistaken for what happens afterwards."""

import itertools

import pytest
from sqlmodel import SQLModel

from allot_core.base.policy import MINUTE, SECOND
from allot_protocol.base import units
from allot_store.backups import back_up, restore
from allot_store.backups.identifiers import ID_GAP
from allot_store.budget_edits.tree import current_version
from allot_store.db.revisions import REVISIONS
from allot_store.repositories.attempts import skipped_attempts
from allot_store.repositories.settings import load_attempt_floor
from tests.console.visitor import visiting
from tests.harness import allot, wait_for
from tests.scheduler.test_scheduler import Rig
from tests.store.backups.conftest import stored

pytestmark = pytest.mark.slow

NEVER_SHOWN = {"outbox", "ledger", "reopenings", "demand_corrections"}
BLANKS = {int: 1, float: 1.0, str: "", bool: False, bytes: b""}


def next_ids(database):
    """By adding a row to each table that numbers its rows, and taking them all back."""
    found = {}
    with database.writing() as session, (connection := session.connection()).begin_nested() as savepoint:
        for name, table in SQLModel.metadata.tables.items():
            if name not in NEVER_SHOWN and table.autoincrement_column is table.columns.get("id", False):
                needed = (column for column in table.columns if not (column.nullable or column.primary_key))
                row = {column.name: some_value(connection, column) for column in needed}
                found[name] = connection.execute(table.insert(), row).inserted_primary_key[0]
        found |= {"attempts": load_attempt_floor(session).number + 1, "versions": current_version(session) + 1}
        savepoint.rollback()
    return found


def some_value(connection, column):
    for key in column.foreign_keys:
        return connection.scalar(key.column.table.select().with_only_columns(key.column))
    kind = getattr(column.type, "impl_instance", column.type)
    return BLANKS.get(kind.python_type, [])


@pytest.mark.parametrize("target", ["sqlite", "postgresql"])
@pytest.mark.parametrize("revision", ["0007", REVISIONS[-1]])
def test_each_restore_of_one_backup_skips_every_kind_of_id(revision, target, opened, tmp_path, monkeypatch, request):
    names = itertools.count()

    def restored(path, **options):
        is_file = target == "sqlite"
        url = (
            f"sqlite:///{tmp_path}/{next(names)}.db"
            if is_file
            else request.getfixturevalue("new_postgresql_database")()
        )
        restore(path, database := opened(url), None, **options)
        return database

    made_at = back_up(opened(stored(revision, tmp_path)), path := tmp_path / "site.zip").made_at
    before = next_ids(restored(path, leaves_gap=False))
    assert {"jobs", "groups", "bookings", "rollouts", "time_requests", "dated_edits", "audit"} < before.keys()
    monkeypatch.setattr(units, "now", lambda: made_at)
    first = restored(path, leaves_gap=True)
    back_up(first, unused := tmp_path / "unused.zip")
    first = next_ids(first)
    monkeypatch.setattr(units, "now", lambda: made_at + MINUTE)
    second = next_ids(restored(path, leaves_gap=True))
    for kind in before:
        pace = SECOND if kind in ("attempts", "versions") else 1
        assert first[kind] - before[kind] >= ID_GAP // pace, kind
        assert second[kind] - first[kind] == MINUTE // pace, kind
    assert next_ids(restored(unused, leaves_gap=False)) == first  # A move to another database keeps the gaps.


def test_an_attempt_that_was_starting_at_the_backup_is_not_launched_a_second_time(database, opened, tmp_path):
    rig = Rig(database)
    job = rig.submit()
    rig.exchange(rung=True)
    back_up(database, path := tmp_path / "site.zip")
    rig.agent.__init__(lambda: 5000)  # It has run since, and been forgotten.
    rig.lead.resign()
    restore(path, restored := opened(f"sqlite:///{tmp_path}/new.db"), None, leaves_gap=True)
    rig.database, rig.lead, rig.instructions, rig.now = restored, None, [], rig.now + MINUTE
    rig.restart()
    for _ in range(3):
        rig.exchange()
    lost, again = rig.job(job).attempts
    assert (lost.number, lost.outcome, again.number > 1001) == (1, "lost", True)
    assert [step.replica[1] for step in rig.instructions if hasattr(step, "launch")] == [again.number]
    with restored.reading() as session:
        assert skipped_attempts(session, job) == [(2, again.number - 1)]


SCRIPT = """echo "in $(cat {period}) found: $(cat $ALLOT_CHECKPOINT_DIR/state output 2> /dev/null | xargs)"
cat {period} >> $ALLOT_CHECKPOINT_DIR/state; cat {period} >> output; echo saved
[ ! -e {period}.stay ] || exec sleep 3600"""


@pytest.mark.parametrize("storage", ["shared", pytest.param("apart", marks=pytest.mark.slow)])
def test_no_log_or_file_from_the_lost_period_is_taken_for_a_new_attempts_own(start_site, folder, storage):
    site = start_site({"policy": {"default_grace": "1s"}}, virtual="1x4" if storage == "shared" else None)
    if storage == "apart":
        site.add_nodes({"left": ["--virtual", "4"], "right": ["--virtual", "4"]})
    admin, period, stay = site.admin, folder / "period", folder / "period.stay"

    def release(*jobs):
        for job in jobs:
            admin.post(f"/jobs/{job}/release")
        for job in jobs:
            admin.ended(job)
            wait_for(lambda: admin.get(f"/jobs/{job}/files/outputs")["complete"])  # noqa: B023

    def sweep():
        return admin.output("sweep", "--scratch", "--grid", "n=1,2", "--", "echo", "{n}").strip()

    period.write_text("early\n")
    stay.touch()
    resumed, untouched = (admin.submit(SCRIPT.format(period=period)) for _ in range(2))
    for job in (resumed, untouched):
        admin.printed(job, "saved")
        admin.post(f"/jobs/{job}/hold")
    nodes = [node["name"] for node in admin.get("/nodes")["items"]]
    for node in nodes:
        admin.post(f"/nodes/{node}/drain", {"force": True})
    admin.post(f"/jobs/{(waiting := admin.submit(SCRIPT.format(period=period)))}/hold")
    for job in (resumed, untouched, waiting):
        admin.waiting(job, "held")
    for node in nodes:
        admin.node_in(node, "drained")
        admin.post(f"/nodes/{node}/resume")
    stay.unlink()
    assert allot("backup", folder / "site.zip", "--data", site.data, "--no-files", env=site.env).returncode == 0

    period.write_text("lost\n")
    release(resumed, waiting)
    assert "in lost found: early early" in admin.logs(resumed)
    lost_group = sweep()
    site.stop()
    for path in list(site.data.glob("allot.db*")):
        path.rename(folder / path.name)
    restored = allot("restore", folder / "site.zip", "--data", site.data, env=site.env)
    assert restored.returncode == 0, restored.stderr

    period.write_text("late\n")
    admin = site.start().admin
    release(resumed, untouched, waiting)
    assert sweep() != lost_group
    assert admin.logs(untouched).endswith("saved\nin late found: early early\nsaved\n")
    assert admin.logs(waiting).endswith("in late found: \nsaved\n")
    assert "in late found: \n" in admin.logs(resumed)
    assert "in lost" not in admin.logs(waiting) + admin.logs(resumed)
    (attempt,) = admin.job(waiting)["attempts"]
    assert attempt["number"] > 1000
    assert "in late found" in admin.output("logs", "--follow", waiting)
    admin.output("fetch", waiting, folder / "fetched")
    assert (folder / "fetched/output").read_text() == "late\n"
    with visiting(site.url, admin.token) as browser:
        assert "in late found" in browser.reads(f"/jobs/{waiting}")
        assert f"Attempt {admin.job(resumed)['attempts'][1]['number']} Attempt 1" in browser.reads(f"/jobs/{resumed}")
        assert "in early found" in browser.reads(f"/jobs/{resumed}?attempt=1")
    if storage == "shared":
        (aside,) = (site.folder / "jobs").glob(f"*/{resumed}/.allot-before-*")
        assert (aside / "checkpoint/state").read_text() == "early\nlost\n"
        assert str(aside) in admin.logs(resumed)
        assert str(aside) in admin.output("why", resumed)

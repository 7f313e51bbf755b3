import contextlib
import sqlite3

import pytest

from allot_store.db.database import Database
from tests.harness import REPOSITORY, allot


@pytest.fixture
def opened():
    with contextlib.ExitStack() as stack:
        yield lambda url: stack.enter_context(contextlib.closing(Database(url)))


def restore_in_place(site, backup, env=None):
    for path in site.data.glob("allot.db*"):
        path.unlink()
    result = allot("restore", backup, "--data", site.data, env=site.env | (env or {}))
    assert result.returncode == 0, result.stderr
    return result.stdout


def stored(revision, folder):
    with contextlib.closing(sqlite3.connect(folder / "old.db")) as connection:
        connection.executescript((REPOSITORY / "tests/store/stored" / f"{revision}.sql").read_text())
    return f"sqlite:///{folder}/old.db"

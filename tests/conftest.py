import contextlib
import gc
import signal

import psycopg
import pytest

from allot_store.db.database import Database
from allot_store.schema import migrate
from tests.harness import open_folder, running_site, unique
from tests.programs import postgresql_server

# A shell starts background commands with Ctrl-C ignored, which the programs under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

pytest_plugins = ["tests.browser"]


SLOW_FIXTURES = {"start_site", "site_apart", "ailing_site", "new_postgresql_database"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test is slow if it needs PostgreSQL, or another site than the shared one."""
    for item in items:
        database = item.callspec.params.get("new_database") if hasattr(item, "callspec") else None
        is_slow = database == "postgresql" or not SLOW_FIXTURES.isdisjoint(item.fixturenames)
        if is_slow and not item.get_closest_marker("examples"):
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    """Hides the thousands of collected tests from the garbage collector, whose pauses could outlast a transaction."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def folder():
    with open_folder() as path:
        yield path


@pytest.fixture
def start_site():
    """For a test that needs a site of its own."""
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(running_site(*arguments, **options))


@pytest.fixture(scope="session")
def shared_site():
    settings = {
        "clusters": [{"name": "main"}, {"name": "planned", "nodes": 2, "gpus_per_node": 4}, {"name": "empty"}],
        "policy": {"default_grace": "2s"},
        "limits": {"jobs_per_person": 30, "log_size": "4M"},
    }
    with running_site(settings) as site:
        yield site


@pytest.fixture
def live(shared_site):
    """Two idle nodes of 8 GPUs. Tests share the site, so each makes its own budgets and people."""
    yield shared_site
    shared_site.admin.cancel_all()


@pytest.fixture
def member(live):
    """Someone with one budget, which is `member.budget`."""
    person = live.new_user(budget := live.new_budget())
    person.budget = budget
    return person


@pytest.fixture(scope="session")
def new_postgresql_database():
    def create():
        with psycopg.connect(f"{url}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {(name := unique('test'))}")
        return f"{url}/{name}"

    with postgresql_server() as server:
        url = server.url
        yield create


@pytest.fixture(params=["sqlite", "postgresql"])
def new_database(request, tmp_path):
    """Makes migrated, empty databases."""

    def create():
        if request.param == "sqlite":
            url = f"sqlite:///{tmp_path / unique('db')}"
        else:
            url = request.getfixturevalue("new_postgresql_database")()
        migrate(database := stack.enter_context(contextlib.closing(Database(url))))
        return database

    with contextlib.ExitStack() as stack:
        yield create


@pytest.fixture
def database(new_database):
    return new_database()

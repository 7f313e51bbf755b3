from collections import Counter

import pytest

from allot_core.fairshare.calendar_shifts import Week
from allot_core.model.nodes import Node
from tests.faults.extremes.history import run_seed
from tests.faults.seeds import ScratchDatabase, scratch


def run(seeds):
    happened = Counter()
    with scratch(ScratchDatabase) as database:
        for seed in seeds:
            database.reset()
            happened += run_seed(seed, database, database.path.parent)
    return happened


@pytest.mark.slow
def test_the_core_takes_whatever_is_accepted():
    happened = run(range(15))
    assert all(happened[kind] for kind in ("edits", "settings", "hardware", "jobs", "bookings", "attempts", "restores"))


@pytest.mark.slow
@pytest.mark.parametrize("new_database", ["postgresql"], indirect=True)
@pytest.mark.parametrize("seed", range(2))
def test_postgresql_stores_it_too(database, tmp_path, seed):
    assert run_seed(seed, database, tmp_path)["attempts"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("owner", "name", "bug"),
    [(Node, "lacks_devices_of", lambda *_: False), (Week, "_trade", lambda *_: 1 / 0)],
    ids=["no shrinking", "calendars fail"],
)
def test_a_planted_bug_is_caught_and_its_seed_is_named(monkeypatch, owner, name, bug):
    monkeypatch.setattr(owner, name, bug)
    with pytest.raises(AssertionError, match=r"Seed \d+: .*Replay it"):
        run(range(15))

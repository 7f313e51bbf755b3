from datetime import timedelta

import pytest
from sqlmodel import update

from allot_budget.accounting import ledger
from allot_budget.accounting.usage import usage
from allot_core.base.policy import DAY, HOUR, MINUTE
from allot_core.lifecycle import node_lifecycle
from allot_protocol.base.problems import ProblemError
from allot_protocol.base.units import to_datetime
from allot_protocol.models.usage import UsageQuery
from allot_store.tables.budget import RevisionRow
from tests.core.lab import START
from tests.store.stored_lab import StoredLab

FIRST_DAY = to_datetime(START).date()


@pytest.fixture
def site(database):
    """8 GPUs from midnight: a quarter each for `p/x` and `p/y`, and half for `q`."""
    lab = StoredLab(database, shares={"p": 1, "p/x": 1, "p/y": 1, "q": 1}, age=0, window_steps=7)
    with database.writing() as session:
        session.exec(update(RevisionRow).values(at=START))
    return lab


def gpu_hours(site, *by, **filters):
    """Used, entitled, owed, delivered and free, by the labels of each row."""
    with site.database.reading() as session:
        answer = usage(session, UsageQuery(by=by, **{"since": FIRST_DAY} | filters), site.now)
    names = ("used", "entitled", "owed", "delivered", "free")
    return {
        tuple(getattr(row, label) for label in by): tuple(
            seconds and seconds / 3600 for seconds in (getattr(row, f"{name}_gpu_seconds") for name in names)
        )
        for row in answer.items
    }


def test_used_entitled_owed_and_delivered(site):
    site.submit("1", "p/x", gpus=8, owner="first", min_runtime=8 * HOUR, runtime=8 * HOUR)
    site.submit("2", "q", gpus=1, owner="second", runtime=2 * HOUR)
    site.submit("3", None, gpus=2, owner="first", runtime=HOUR)
    site.queue("4", "p/y", gpus=16)
    site.run(12 * HOUR)

    assert gpu_hours(site, "budget") == {
        ("p/x",): (64, 24, 16, 16, 0),
        ("p/y",): (0, 24, 0, 0, 0),
        ("q",): (2, 48, 10, 2, 0),
        (None,): (0, 0, 0, 0, 2),
    }
    assert gpu_hours(site, "cluster") == {("main",): (66, 96, 26, 18, 2)}
    assert gpu_hours(site, "cluster", budget="p") == {("main",): (64, 48, 16, 16, 0)}
    assert gpu_hours(site, "person") == {("first",): (64, None, None, None, 2), ("second",): (2, None, None, None, 0)}


def test_days_split_at_midnight_and_read_the_same_once_settled(site):
    site.run(20 * HOUR)
    site.submit("1", "q", gpus=2, runtime=30 * HOUR)
    site.run(40 * HOUR)
    days = [(FIRST_DAY + timedelta(days=number),) for number in range(3)]
    expected = dict(zip(days, [(8, 96, 8, 8, 0), (48, 96, 48, 48, 0), (4, 48, 4, 4, 0)], strict=True))
    assert gpu_hours(site, "day", budget="q") == expected
    for _ in range(2):
        ledger.settle(site.database, site.now)
    assert gpu_hours(site, "day", budget="q") == expected
    assert list(gpu_hours(site, "day", since=days[1][0], until=days[1][0])) == [days[1]]


def test_totals_sum_each_parent_and_an_archived_budget_can_be_asked_for(site):
    site.submit("1", "p/x", gpus=4, runtime=2 * HOUR)
    site.submit("2", "p/y", gpus=1, runtime=3 * HOUR)
    site.submit("3", "q", gpus=1, runtime=HOUR)
    site.run(4 * HOUR)
    site.edit("p/y", archived=True)
    assert gpu_hours(site, "budget", budget="p/y") == {("p/y",): (3, 8, 3, 3, 0)}
    with site.database.reading() as session:
        answer = usage(session, UsageQuery(by=["day", "budget"], since=FIRST_DAY, totals=True), site.now)
    (parent,) = answer.parents
    assert (parent.day, parent.budget, parent.used_gpu_seconds / 3600) == (FIRST_DAY, "p", 11)
    assert (parent.delivered_gpu_seconds / 3600, answer.total.used_gpu_seconds / 3600) == (4 + 3, 12)


def test_an_edit_changes_entitlement_only_from_then_on(site):
    site.run(6 * HOUR)
    site.edit("q", share=3)
    site.run(6 * HOUR)
    assert gpu_hours(site, "budget")["q",][1] == 4 * 6 + 6 * 6


def test_an_attempt_that_is_lost_after_midnight_corrects_the_settled_day(site):
    site.submit("1", "q", gpus=4)
    site.run(DAY - 6 * MINUTE)
    node_lifecycle.node_reported(site.site, site.site.nodes["n1"], site.now)
    site.run(7 * MINUTE)
    ledger.settle(site.database, site.now)
    assert gpu_hours(site, "day")[FIRST_DAY,][0] == 96
    site.run(HOUR)
    assert gpu_hours(site, "day")[FIRST_DAY,][0] == 95.6
    ledger.settle(site.database, site.now)
    assert gpu_hours(site, "day")[FIRST_DAY,][0] == 95.6


@pytest.mark.parametrize("filters", [{"budget": "r"}, {"person": "who"}, {"cluster": "far"}, {"since": "2999-01-01"}])
def test_a_question_about_nothing_is_refused(site, filters):
    with pytest.raises(ProblemError) as refusal:
        gpu_hours(site, "budget", **filters)
    assert [refusal.value.problem.field] == list(filters)


def test_a_day_that_another_service_corrected_meanwhile_is_not_settled_from_an_old_view(site, monkeypatch):
    site.submit("1", "q", gpus=4)
    site.run(DAY - 6 * MINUTE)
    node_lifecycle.node_reported(site.site, site.site.nodes["n1"], site.now)
    site.run(7 * MINUTE)
    work_out = ledger._compute_day

    def be_overtaken(*arguments):
        found = work_out(*arguments)
        monkeypatch.undo()
        site.run(HOUR)
        ledger.settle(site.database, site.now)
        return found

    monkeypatch.setattr(ledger, "_compute_day", be_overtaken)
    ledger.settle(site.database, site.now)
    assert gpu_hours(site, "day")[FIRST_DAY,][0] == 95.6

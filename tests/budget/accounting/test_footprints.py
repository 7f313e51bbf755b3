from dataclasses import replace

import pytest
from sqlmodel import update

from allot_budget.accounting import ledger
from allot_budget.accounting.usage import usage
from allot_core.base.policy import DAY, HOUR, MINUTE
from allot_core.lifecycle import node_lifecycle
from allot_protocol.base.units import to_datetime
from allot_protocol.models.usage import UsageQuery
from allot_store.repositories.settings import site_row
from allot_store.tables.budget import RevisionRow
from tests.core.lab import START
from tests.store.stored_lab import StoredLab


@pytest.fixture
def site(database):
    lab = StoredLab(database, shares={"p": 1, "q": 1}, age=0, window_steps=7)
    with database.writing() as session:
        session.exec(update(RevisionRow).values(at=START))
    return lab


def rate(site, **rates):
    with site.database.writing() as session:
        site_row(session).settings = site_row(session).settings | {"clusters": [{"name": "main", **rates}]}


def hourly(*values):
    return {"start": to_datetime(START).isoformat(), "step": "1h", "values": values}


def ask(site, *by):
    with site.database.reading() as session:
        return usage(session, UsageQuery(by=by, since=to_datetime(START).date()), site.now)


def figures(site, by):
    return {getattr(row, by): (row.cost, row.energy_kwh, row.co2_kg) for row in ask(site, by).items}


def test_charged_and_free_time_cost_what_their_hours_did(site):
    site.submit("1", "p", gpus=2, runtime=2 * HOUR)
    site.submit("2", None, gpus=1, runtime=HOUR)
    site.run(3 * HOUR)
    assert (set(figures(site, "budget").values()), ask(site).estimates) == ({(None, None, None)}, {})
    rate(site, price=hourly(-1, 4, 9), carbon=hourly(100, 300, 900), watts_per_gpu=500)
    assert figures(site, "budget") == {"p": (6, 2, 0.4), "q": (0, 0, 0), None: (-1, 0.5, 0.05)}
    answer = ask(site, "cluster")
    assert list(answer.estimates) == answer.items[0].estimated == ["energy_kwh", "co2_kg"]
    header, row = answer.as_csv().splitlines()
    assert header.endswith("delivered_gpu_seconds,idle_gpu_seconds,cost,energy_kwh,co2_kg,estimated")
    assert row.endswith(",5.0,2.5,0.45,energy_kwh co2_kg")


def test_settled_days_keep_their_figures_and_the_reason_for_an_estimate(site):
    rate(site, price=hourly(1, 2))
    site.submit("1", "p", gpus=1, runtime=25 * HOUR)
    site.run(26 * HOUR)
    ledger.settle(site.database, site.now)
    rate(site, price=10, watts_per_gpu=1000)
    days = ask(site, "day")
    assert [(row.cost, row.energy_kwh, row.estimated) for row in days.items] == [
        (47, None, ["cost"]),
        (10, 1, ["energy_kwh"]),
    ]
    assert "The `price` of main does not cover all the time" in days.estimates["cost"]
    assert "leaves out time on main" in ask(site, "cluster").estimates["energy_kwh"]


def test_a_late_ending_changes_only_the_figures_of_its_own_entry(site):
    rate(site, price=1)
    site.submit("1", "p", gpus=4)
    site.submit("2", "q", gpus=1, runtime=HOUR)
    site.run(DAY - 6 * MINUTE)
    node_lifecycle.node_reported(site.site, site.site.nodes["n1"], site.now)
    site.run(7 * MINUTE)
    ledger.settle(site.database, site.now)
    rate(site, price=2)
    site.run(HOUR)
    ledger.settle(site.database, site.now)
    assert figures(site, "budget") == {"p": (191.2, None, None), "q": (1, None, None)}


@pytest.mark.slow
def test_booked_gpus_that_nobody_used_cost_money_but_no_energy(site, monkeypatch):
    load = ledger.load_charges

    def with_as_much_booked(*arguments):
        return [*load(*arguments), *(replace(charge, owner="", job_id="") for charge in load(*arguments))]

    monkeypatch.setattr(ledger, "load_charges", with_as_much_booked)
    rate(site, price=3, carbon=100, watts_per_gpu=1000)
    site.submit("1", "p", gpus=1, runtime=HOUR, owner="someone")
    site.run(DAY + HOUR)
    for _ in ("worked out", "settled"):
        assert (figures(site, "budget")["p"], ask(site).items[0].used_gpu_seconds) == ((6, 1, 0.1), 7200)
        assert figures(site, "person") == {"someone": (3, 1, 0.1), None: (3, 0, 0)}
        ledger.settle(site.database, site.now)

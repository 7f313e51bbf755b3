"""Compares start-up, lists and usage on a site with 1,000,000 finished jobs over a year, and on one with none."""

import contextlib
import os
import statistics
import tempfile
import time
from datetime import UTC, datetime, timedelta

from allot_budget.accounting import ledger
from allot_core.base.policy import DAY
from allot_protocol.base import units
from allot_scheduler.leader import Standby
from allot_scheduler.scheduler import Scheduler
from allot_store.db.database import Database
from support.large_site import LargeSite
from support.sites import Rest, allot_up
from support.sizes import ARGUMENTS, sized

JOBS, YEAR = sized(1_000_000, 200), sized(365, 5) * DAY

QUESTIONS = [
    "/jobs",
    "/jobs?state=running",
    "/jobs?state=failed",
    "/jobs?owner=p7",
    "/jobs?owner=p7&state=failed",
    "/jobs?owner=p7&state=queued&state=running",
    "/jobs?budget=b1",
    "/jobs?budget=b1/b2&state=failed",
    "/jobs?name=nightly&state=succeeded",
    "/jobs?state=succeeded&cursor=5000",
    f"/usage?by=budget&since={datetime.now(UTC).date() - timedelta(days=30)}",
    "/budgets",
]


def fill(path, jobs):
    with contextlib.closing(Database(f"sqlite:///{path}")) as database:
        LargeSite(database, 8, (5, 3), 150).add_finished(path, jobs, YEAR, 20_000)
        now = units.now()
        ledger.settle(database, now)
        lead, began = Standby(database, units.now).try_to_lead(), time.perf_counter()
        Scheduler(database, lead, now)
        print(f"{jobs:,} finished jobs: the scheduler is rebuilt in {time.perf_counter() - began:.2f} s")
        lead.resign()


def milliseconds(rest, path):
    began = time.perf_counter()
    rest.raw("GET", path)
    return (time.perf_counter() - began) * 1000


def main(jobs=JOBS):
    for number in sized([0, int(jobs)], [int(jobs)]):
        with tempfile.TemporaryDirectory() as folder:
            fill(f"{folder}/allot.db", number)
            os.environ["ALLOT_DATABASE_URL"] = f"sqlite:///{folder}/allot.db"
            with allot_up() as site:
                print(f"allot up is ready in {site.seconds_to_start:.1f} s")
                rest = Rest(site.url, site.token)
                for path in QUESTIONS if number else ():
                    print(f"{statistics.median(milliseconds(rest, path) for _ in range(sized(9, 1))):7.1f} ms  {path}")


if __name__ == "__main__":
    main(*ARGUMENTS)

"""A site that has finished 1,000,000 jobs over a year, beside one that has finished none: start-up, lists and usage."""

import contextlib
import os
import sqlite3
import statistics
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta

from allot_budget import ledger
from allot_core.policy import DAY
from allot_protocol import units
from allot_scheduler.leader import Standby
from allot_scheduler.scheduler import Scheduler
from allot_store.database import Database
from large_site import LargeSite
from sites import Rest, allot_up

JOBS, YEAR = 1_000_000, 365 * DAY

# Straight into the tables, since submitting them would take half an hour. One in 50 fails, and one in 1,000 has a name.
HISTORY = """
UPDATE revisions SET at = :first;
CREATE TEMP TABLE people AS SELECT row_number() OVER () - 1 AS number, person, budget_id FROM memberships;
CREATE INDEX by_number ON people (number);
WITH RECURSIVE numbers(n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM numbers WHERE n <= :jobs)
INSERT INTO jobs (id, owner, name, budget_id, free, spec, submitted_at)
SELECT n, person, iif(n % 1000, NULL, 'nightly'), budget_id, 0, (SELECT spec FROM jobs WHERE id = 1),
       :first + n * :apart
FROM numbers JOIN people ON number = n * 7919 % 1000003 % 150;
INSERT INTO job_status
SELECT id, owner, budget_id, iif(id % 50, 'succeeded', 'failed'), NULL, 0, 0, submitted_at, 1, 0, 0, 20000, NULL, 0,
       submitted_at + 20000, '' FROM jobs WHERE id > 1;
INSERT INTO attempts
SELECT id, 1, 'main', '[{"node": "n0", "gpus": [0], "ending": {"kind": "exited", "log_size": 0}}]', 1000, submitted_at,
       submitted_at, submitted_at, '', NULL, submitted_at + 20000, 'finished', 0, '' FROM jobs WHERE id > 1;
INSERT INTO charges
SELECT id, 1, 0, 'main', budget_id, owner, 'ordinary', 1000, submitted_at, submitted_at, submitted_at + 20000
FROM jobs WHERE id > 1;
INSERT INTO settled_days SELECT DISTINCT since / 86400000 FROM charges WHERE since / 86400000 < :first_unsettled;
INSERT INTO ledger (day, resource, cluster, budget_id, person, used, free, entitled, owed)
SELECT since / 86400000 AS day, 'gpu', cluster, budget_id, owner, sum(rate * (until - since)), 0, 0, 0
FROM charges WHERE day < :first_unsettled GROUP BY day, owner
"""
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
        LargeSite(database, 8, (5, 3), 150).submit(1, ["1h"])
        now = units.now()
        values = {"first": now - YEAR, "jobs": jobs, "apart": YEAR // JOBS, "first_unsettled": now // DAY - 2}
        with contextlib.closing(sqlite3.connect(path)) as raw, raw:
            for statement in HISTORY.split(";") if jobs else ():
                raw.execute(statement, values)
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
    for number in (0, int(jobs)):
        with tempfile.TemporaryDirectory() as folder:
            fill(f"{folder}/allot.db", number)
            os.environ["ALLOT_DATABASE_URL"] = f"sqlite:///{folder}/allot.db"
            with allot_up() as site:
                print(f"allot up is ready in {site.seconds_to_start:.1f} s")
                rest = Rest(site.url, site.token)
                for path in QUESTIONS if number else ():
                    print(f"{statistics.median(milliseconds(rest, path) for _ in range(9)):7.1f} ms  {path}")


if __name__ == "__main__":
    main(*sys.argv[1:])

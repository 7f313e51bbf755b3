"""Fills a database with a large site: a tree of budgets, their people, nodes, and a queue."""

import contextlib
import itertools
import random
import sqlite3
from pathlib import Path

from allot_api.admission.references import References
from allot_api.admission.submission import Submission, SubmissionWriter
from allot_api.infra.site_cache import SiteCache
from allot_api.infra.vault import Vault
from allot_core.base.policy import DAY
from allot_protocol.base import units
from allot_protocol.jobs.specs import JobSpec
from allot_protocol.models.nodes import PROTOCOL_VERSION
from allot_protocol.settings.site import SiteFile
from allot_store.blobs.stores import FolderStore
from allot_store.repositories.identity import add_token, digest
from allot_store.repositories.nodes import enrol_node
from allot_store.schema import migrate
from allot_store.seed import seed
from allot_store.tables.api import NodeRow

HARDWARE = {
    "gpus": 8,
    "gpu_model": None,
    "protocol": PROTOCOL_VERSION,
    "virtual": True,
    "millicpus": 64_000,
    "memory": 2**39,
    "address": "host",
}

# Straight into the tables, since submitting them would take half an hour. One in 50 fails, and one in 1,000 has a name.
_HISTORY = """
UPDATE revisions SET at = :first;
CREATE TEMP TABLE people AS SELECT row_number() OVER () - 1 AS number, person, budget_id FROM memberships;
CREATE INDEX by_number ON people (number);
WITH RECURSIVE numbers(n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM numbers WHERE n <= :jobs)
INSERT INTO jobs (id, owner, name, budget_id, free, spec, submitted_at)
SELECT n, person, iif(n % 1000, NULL, 'nightly'), budget_id, 0, (SELECT spec FROM jobs WHERE id = 1),
       :first + n * :apart
FROM numbers JOIN people ON number = n * 7919 % 1000003 % :people;
INSERT INTO job_status (job_id, owner, budget_id, state, line, held, cancelled, queued_at, attempts, retries_used,
                        launch_failures, ran_for, truce, exit_code, ended_at, note)
SELECT id, owner, budget_id, iif(id % 50, 'succeeded', 'failed'), NULL, 0, 0, submitted_at, 1, 0, 0, :length, NULL, 0,
       submitted_at + :length, '' FROM jobs WHERE id > 1;
INSERT INTO attempts (job_id, number, cluster, replicas, rate, started_at, running_at, protected_until, start_reason,
                      stop, ended_at, outcome, exit_code, end_reason)
SELECT id, 1, 'main',
       '[{"node": "n' || (id % :nodes) || '", "gpus": [' || (id / :nodes % 8) || '], "ending": {"kind": "exited"}}]',
       1000, submitted_at, submitted_at, submitted_at, '', NULL, submitted_at + :length, 'finished', 0, ''
FROM jobs WHERE id > 1;
INSERT INTO charges (job_id, attempt, part, cluster, budget_id, owner, lane, rate, since, granted_until, until)
SELECT id, 1, 0, 'main', budget_id, owner, 'ordinary', 1000, submitted_at, submitted_at, submitted_at + :length
FROM jobs WHERE id > 1;
INSERT INTO settled_days (day)
SELECT DISTINCT since / 86400000 FROM charges WHERE since / 86400000 < :first_unsettled;
INSERT INTO ledger (day, resource, cluster, budget_id, person, used, free, entitled, owed)
SELECT since / 86400000 AS day, 'gpu', cluster, budget_id, owner, sum(rate * (until - since)), 0, 0, 0
FROM charges WHERE day < :first_unsettled GROUP BY day, owner
"""


class LargeSite:
    """Builds a large site in a database.

    `widths` are the numbers of children at each level of the tree. Each person has one leaf, and their name is their
    token.
    """

    def __init__(self, database, nodes, widths, people):
        self.database, self.rng, self._submission_writer = (
            database,
            random.Random(1),
            SubmissionWriter(SiteCache(), References(FolderStore(Path()), Vault(None))),
        )
        self.nodes, self.people = [f"n{number}" for number in range(nodes)], [f"p{number}" for number in range(people)]
        leaves, numbers = len(list(itertools.product(*map(range, widths)))), itertools.count()

        def budgets(width, *deeper):
            return [
                {"name": f"b{index}", "share": self.rng.randint(1, 4)}
                | ({"children": budgets(*deeper)} if deeper else {"members": self.people[next(numbers) :: leaves]})
                for index in range(width)
            ]

        migrate(database)
        with database.writing() as session:
            seed(session, SiteFile(budgets=budgets(*widths), shared_account="nobody"), None)
            for person in self.people:
                add_token(session, person, "", person)
            for name in self.nodes:
                enrol_node(session, name, "main", name, "admin")
                session.get_one(NodeRow, name).hardware = HARDWARE

    def add_finished(self, path, jobs, period, length):
        """Writes finished jobs into the site's SQLite file, evenly over the period that ends now.

        Call it before any other job is submitted.
        """
        self.submit(1, ["1h"])
        now, sizes = units.now(), {"people": len(self.people), "nodes": len(self.nodes), "jobs": jobs, "length": length}
        times = {"first": now - period - length, "apart": period // max(1, jobs), "first_unsettled": now // DAY - 2}
        with contextlib.closing(sqlite3.connect(path)) as raw, raw:
            for statement in _HISTORY.split(";") if jobs else ():
                raw.execute(statement, sizes | times)

    def submit(self, jobs, min_runtimes):
        """Submits jobs of 1 to 8 GPUs, of which one in twenty is a gang."""
        choose = self.rng.choice
        shapes = [(gpus, 1) for gpus in (1, 1, 2, 4, 8) for _ in range(8)] + [(8, 2), (8, 4)]
        specs = [
            JobSpec(command=["train"], gpus=gpus, replicas=replicas, min_runtime=min_runtime)
            for gpus, replicas in shapes
            for min_runtime in min_runtimes
        ]
        for first in range(0, jobs, 2000):
            batch = [
                Submission(digest(choose(self.people)), choose(specs), None) for _ in range(min(2000, jobs - first))
            ]
            with self.database.writing() as session:
                assert all(job.id for job in self._submission_writer.record(session, batch, units.now()))

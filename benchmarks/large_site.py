"""Fills a database with a large site: a tree of budgets, their people, nodes, and a queue."""

import itertools
import random

from allot_api.catalogue import Catalogue
from allot_api.submission import Registrar, Submission
from allot_protocol import units
from allot_protocol.jobs import JobSpec
from allot_protocol.site import SiteFile
from allot_store.identity import add_token, digest
from allot_store.nodes import enrol
from allot_store.schema import migrate
from allot_store.seed import seed
from allot_store.tables.api import NodeRow

HARDWARE = {"gpus": 8, "gpu_model": None, "virtual": True, "millicpus": 64_000, "memory": 2**39, "address": "host"}


class LargeSite:
    """`widths` are the numbers of children at each level. Each person has one leaf, and their name for a token."""

    def __init__(self, database, nodes, widths, people):
        self.database, self.rng, self._registrar = database, random.Random(1), Registrar(Catalogue())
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
                enrol(session, name, "main", name, "admin")
                session.get_one(NodeRow, name).hardware = HARDWARE

    def submit(self, jobs, min_runtimes):
        """Of 1 to 8 GPUs. One in twenty is a gang."""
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
                assert all(job.id for job in self._registrar.record(session, batch, units.now()))

"""A real SQLite database whose writers can be made to fail just before a commit, or just after it."""

import contextlib
import itertools
import sqlite3
from unittest import mock

from sqlalchemy import MetaData

from allot_protocol.models.nodes import PROTOCOL_VERSION
from allot_protocol.settings.site import SiteFile
from allot_store.backups import identifiers
from allot_store.repositories.identity import add_token
from allot_store.repositories.nodes import enrol_node
from allot_store.seed import seed
from allot_store.tables.api import NodeRow
from tests.faults.seeds import ScratchDatabase

NODES, GPUS, BUDGETS, TOKEN = ("n1", "n2", "n3"), 2, ("a", "b"), "token"
LOST_AFTER, LAUNCH_TIMEOUT = 10_000, 6000
SITE = {
    "budgets": [{"name": name} for name in BUDGETS],
    "policy": {
        "unreachable_after": "8s",
        "lost_after": f"{LOST_AFTER}ms",
        "launch_timeout": f"{LAUNCH_TIMEOUT}ms",
        "debug_min_runtime": "1s",
        "free_turn": "3s",
    },
}
HARDWARE = {
    "gpus": GPUS,
    "gpu_model": None,
    "protocol": PROTOCOL_VERSION,
    "virtual": True,
    "millicpus": 8000,
    "memory": 2**36,
    "address": "host",
}


class Store(ScratchDatabase):
    def __init__(self, path):
        self.mishap = lambda when: None
        """Called around each commit. It may raise."""
        super().__init__(path)
        # Ids break ties between budgets, so random ones would keep a seed from being replayed.
        ids = mock.patch("allot_store.seed.new_budget_id", side_effect=map("b-{}".format, itertools.count()))
        with self.writing() as session, ids:
            seed(session, SiteFile.model_validate(SITE), "account")
            add_token(session, "admin", "", TOKEN)
            for name in NODES:
                enrol_node(session, name, "main", name, "admin")
                session.get_one(NodeRow, name).hardware = HARDWARE
        self.mark()
        self._tables = MetaData()
        with self.reading() as session:
            self._tables.reflect(session.connection())

    @contextlib.contextmanager
    def writing(self):
        with super().writing() as session:
            yield session
            self.mishap("before")
        self.mishap("after")

    def copy(self):
        self.raw.backup(copy := sqlite3.connect(":memory:"))
        copy.row_factory = sqlite3.Row
        return copy

    def restore(self, copy, made_at, now):
        """The rows come back by a quicker way than a backup's, and then get the real gaps in their numbers."""
        copy.backup(self.raw)
        with self.writing() as session:
            identifiers.leave_gaps(session.connection(), self._tables.sorted_tables, made_at, now)

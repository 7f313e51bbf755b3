"""A real SQLite database whose writers can be made to fail just before a commit, or just after it."""

import contextlib
import sqlite3
import tempfile
from pathlib import Path

from allot_protocol.site import SiteFile
from allot_store.database import Database
from allot_store.identity import add_token
from allot_store.nodes import enrol
from allot_store.schema import migrate
from allot_store.seed import seed
from allot_store.tables.api import NodeRow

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
HARDWARE = {"gpus": GPUS, "gpu_model": None, "virtual": True, "millicpus": 8000, "memory": 2**36, "address": "host"}


class Store(Database):
    def __init__(self, path):
        super().__init__(f"sqlite:///{path}")
        self.mishap = lambda when: None
        """Called around each commit. It may raise."""
        migrate(self)
        with self.writing() as session:
            seed(session, SiteFile.model_validate(SITE), "account")
            add_token(session, "admin", "", TOKEN)
            for name in NODES:
                enrol(session, name, "main", name, "admin")
                session.get_one(NodeRow, name).hardware = HARDWARE
        self.raw, self._at_first = sqlite3.connect(path, isolation_level=None), sqlite3.connect(":memory:")
        self.raw.row_factory = sqlite3.Row
        self.raw.backup(self._at_first)

    def reset(self):
        self._at_first.backup(self.raw)

    @contextlib.contextmanager
    def writing(self):
        with super().writing() as session:
            yield session
            self.mishap("before")
        self.mishap("after")

    def close(self):
        self.raw.close()
        self._at_first.close()
        super().close()


@contextlib.contextmanager
def scratch_store():
    """In memory where the machine allows: what is tested is the order of commits, not the disk."""
    in_memory = "/dev/shm" if Path("/dev/shm").is_dir() else None
    with tempfile.TemporaryDirectory(dir=in_memory) as folder, contextlib.closing(Store(f"{folder}/db")) as store:
        yield store

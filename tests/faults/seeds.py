"""What the seeded tests share: a database that is quick to reset, and a command line."""

import argparse
import contextlib
import sqlite3
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

from allot_store.db.database import Database
from allot_store.schema import migrate


class ScratchDatabase(Database):
    def __init__(self, path):
        super().__init__(f"sqlite:///{path}")
        migrate(self)
        self.path, self.raw = path, sqlite3.connect(path, isolation_level=None)
        self.raw.row_factory = sqlite3.Row
        self._at_first = sqlite3.connect(":memory:")
        self.mark()

    def mark(self):
        self.raw.backup(self._at_first)

    def reset(self):
        """To what it held at the last `mark`."""
        self._at_first.backup(self.raw)

    def close(self):
        self.raw.close()
        self._at_first.close()
        super().close()


@contextlib.contextmanager
def scratch(database_class):
    """In memory where the machine allows: what is tested is the order of commits, not the disk."""
    in_memory = "/dev/shm" if Path("/dev/shm").is_dir() else None
    with (
        tempfile.TemporaryDirectory(dir=in_memory) as folder,
        contextlib.closing(database_class(Path(folder, "db"))) as database,
    ):
        yield database


def run_seeds(usage, run):
    """`run(seed, trace)` returns how often each kind of thing happened."""
    parser = argparse.ArgumentParser(usage=usage)
    parser.add_argument("first", type=int)
    parser.add_argument("last", type=int, nargs="?")
    options = parser.parse_args()
    if options.last is None:
        run(options.first, print)
        return
    happened, failed = Counter(), 0
    for seed in range(options.first, options.last + 1):
        try:
            happened += run(seed, None)
        except AssertionError as error:
            failed += 1
            place = traceback.extract_tb((error.__cause__ or error).__traceback__)[-1]
            print(f"{error} ({Path(place.filename).name}:{place.lineno})", flush=True)
    print(*(f"{number:12,} {what}" for what, number in sorted(happened.items())), sep="\n")
    print(f"{options.last - options.first + 1:,} seeds, of which {failed} failed")
    sys.exit(bool(failed))

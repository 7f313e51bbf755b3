"""python -m tests.faults.seeded FIRST [LAST]: run these seeds. A single one prints all that happens."""

import argparse
import sys
from collections import Counter

from tests.faults.seeded.store import scratch_store
from tests.faults.seeded.world import World, run_seed

parser = argparse.ArgumentParser(usage=__doc__)
parser.add_argument("first", type=int)
parser.add_argument("last", type=int, nargs="?")
options = parser.parse_args()
happened, failed = Counter(), []
with scratch_store() as store:
    if options.last is None:
        World(options.first, store, print).run()
        sys.exit()
    for seed in range(options.first, options.last + 1):
        try:
            happened += run_seed(seed, store)
        except AssertionError as error:
            failed.append(seed)
            print(error, flush=True)
print(*(f"{number:12,} {what}" for what, number in sorted(happened.items())), sep="\n")
print(f"{options.last - options.first + 1:,} seeds, of which {len(failed)} failed")
sys.exit(bool(failed))

"""Looks for leaks: runs ten short jobs a second for MINUTES (20), and prints memory and backlogs every two minutes."""

import contextlib
import itertools
import sqlite3
import time
from collections import deque

import redis

from support.sites import Rest, allot_up
from support.sizes import ARGUMENTS, sized

PER_SECOND = 10
MINUTES, SAMPLE_SECONDS = sized(("20", 120), ("0.05", 3))


def sample(site):
    processes = {child.cmdline()[-1].removeprefix("allot_") or "redis": child for child in site.launcher.children()}
    with (
        redis.Redis.from_url(processes["api"].environ()["ALLOT_REDIS_URL"]) as connection,
        contextlib.closing(sqlite3.connect(site.folder / "data/allot.db")) as database,
    ):
        entries = sum(map(connection.xlen, connection.scan_iter(_type="stream")))
        outbox, jobs = (database.execute(f"SELECT count(*) FROM {name}").fetchone()[0] for name in ("outbox", "jobs"))
    memory = ", ".join(f"{name} {each.memory_info().rss / 2**20:.1f}" for name, each in sorted(processes.items()))
    return f"{jobs} jobs; MiB: {memory}; {entries} stream entries, {outbox} outbox rows"


def main(minutes=MINUTES):
    with allot_up("--virtual", "1x8") as site:
        rest, recent, began = Rest(site.url, site.token), deque(maxlen=30), time.monotonic()
        for number in itertools.count():
            if number % (SAMPLE_SECONDS * PER_SECOND) == 0:
                print(f"minute {(time.monotonic() - began) / 60:.0f}: {sample(site)}", flush=True)
            if number == round(float(minutes) * 60 * PER_SECOND):
                return
            contract = ("0", "1m", "1h")[number % 3]
            recent.append(rest.submit("sh", "-c", "seq 100; sleep 0.1", gpus=1 + number % 4, min_runtime=contract))
            rest.raw(
                *(("POST", f"/jobs/{recent[-1]}/cancel") if number % 7 == 0 else ("GET", f"/jobs/{recent[0]}/logs"))
            )
            time.sleep(max(0, began + number / PER_SECOND - time.monotonic()))


if __name__ == "__main__":
    main(*ARGUMENTS)

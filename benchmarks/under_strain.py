"""Measures how long a standby scheduler takes to take over, and how one person's floods delay another's job."""

import contextlib
import multiprocessing
import signal
import sqlite3
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support.sites import Rest, allot_up, percentile, until
from support.sizes import IS_TINY, sized

CONNECTIONS, TAKEOVERS, STARTS = sized((32, 2, 25), (1, 1, 1))


def takeover(site, number):
    """Signals the leading scheduler, and returns the seconds until a job that is submitted at once has started."""
    logs = {name: (site.folder / f"data/logs/{name}.log").read_text() for name in ("scheduler", "scheduler-2")}
    leader = max(
        logs, key=lambda name: max((line for line in logs[name].splitlines() if "Leading" in line), default="")
    )
    (process,) = (c for c in site.launcher.children() if Path(f"/proc/{c.pid}/fd/1").readlink().stem == leader)
    with contextlib.closing(sqlite3.connect(site.folder / "data/allot.db")) as database:
        renewed = "SELECT renewed_at FROM leader"
        before = database.execute(renewed).fetchone()
        until(lambda: database.execute(renewed).fetchone() != before)  # The worst moment: the lease is new.
    time.sleep(0.05)
    process.send_signal(number)
    seconds = start_of_a_job(Rest(site.url, site.token)) / 1000
    if number == signal.SIGSTOP:
        process.resume()
    time.sleep(3)
    return seconds


def start_of_a_job(rest):
    began, job = time.time(), rest.submit("date", "+%s.%N")
    time.sleep(0.2)
    until(lambda: rest.state(job) == "succeeded", 0.1)
    return (float(rest.raw("GET", f"/jobs/{job}/logs")) - began) * 1000


def flood_with_submissions(url, token):
    def submit_for_ever(_):
        rest = Rest(url, token)
        while True:
            rest.submit("true", clusters=["planned"])

    list(ThreadPoolExecutor(CONNECTIONS).map(submit_for_ever, range(CONNECTIONS)))


def show(what, rest):
    times = [start_of_a_job(rest) for _ in range(STARTS)]
    print(f"a job starts {what}: median {statistics.median(times):.0f} ms, p90 {percentile(times, 0.9):.0f} ms")


def measure_takeovers(site):
    for number in (signal.SIGKILL, signal.SIGSTOP):
        worst = max(takeover(site, number) for _ in range(TAKEOVERS))
        print(f"takeover after {number.name}: at most {worst:.1f} s")


def measure_floods(site):
    rest = Rest(site.url, site.token)
    rest(
        "PUT",
        "/site",
        {"clusters": [{"name": "main"}, {"name": "planned", "nodes": 1}], "shared_account": "nobody"},
    )
    rest("POST", "/users", {"name": "flooder"})
    change = {"op": "add_member", "path": "default", "user": "flooder"}
    rest("POST", "/budgets/edits", {"version": 1, "changes": [change]})
    token = rest("POST", "/users/flooder/tokens")["token"]
    site.folder.chmod(0o711)
    show("on a quiet site", rest)
    loud = Rest(site.url, token).submit("sh", "-c", "while :; do yes | head -c 2000000; sleep 0.1; done")
    show("beside a log of 20 MB/s", rest)
    rest("POST", f"/jobs/{loud}/cancel", {"force": True})
    time.sleep(sized(5, 0))
    (flood := multiprocessing.Process(target=flood_with_submissions, args=(site.url, token))).start()
    show(f"beside submissions over {CONNECTIONS} connections", rest)
    flood.kill()


def main():
    with allot_up("--virtual", "1x8", "--copies", "2") as site:
        measure_takeovers(site)
        if IS_TINY:  # Starting a second site would cost more than all the rest.
            measure_floods(site)
            return
    with allot_up("--virtual", "1x8") as site:
        measure_floods(site)


if __name__ == "__main__":
    main()

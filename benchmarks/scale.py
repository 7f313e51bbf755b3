"""Measures the real scheduler, SQLite and Redis, with simulated agents that speak the real protocol.

    python benchmarks/scale.py small|large [SECONDS]

The queue never empties. Each second 5 jobs end and 5 are submitted, while short protections run out.
"""

import contextlib
import heapq
import itertools
import multiprocessing
import random
import resource
import subprocess
import tempfile
import threading
import time
from pathlib import Path

from sqlmodel import func, select

from allot_agent.control_plane.state import NodeState, Start, Stop
from allot_core.model.endings import Ending, EndingKind
from allot_launcher import redis_server
from allot_protocol.base import units
from allot_protocol.base.sockets import free_port
from allot_protocol.wire import streams
from allot_protocol.wire.messages import Orders
from allot_scheduler import loop, scheduler
from allot_store import journal
from allot_store.db.database import Database
from allot_store.tables.shared import OutboxRow
from support.large_site import LargeSite
from support.sites import percentile, until
from support.sizes import ARGUMENTS, sized

SIZES = {
    "tiny": (32, (2, 2), 8, 400),
    "small": (128, (5, 3), 150, 10_000),
    "large": (2048, (10, 10, 10), 2000, 100_000),
}
SIZE, SECONDS = sized(("small", "60"), ("tiny", "3"))
MIN_RUNTIMES = ["0", "20s", *["1h"] * 6, *["8h"] * 4]
PER_SECOND, FULL_EVERY = 5, sized(20, 2)


class Fleet:
    """Runs every node's real state machine, with jobs that start at once and stop when they are told."""

    def __init__(self, redis_url, nodes):
        self._redis, self._rng = streams.connect(redis_url, blocking=True), random.Random(1)
        self._states = {name: NodeState(itertools.count(1000).__next__) for name in nodes}
        self._running, self._cursors = {}, dict.fromkeys(map(streams.orders_stream, nodes), "0")

    def run(self, is_measuring):
        heartbeats = sorted((time.time() + self._rng.random() * 5, name) for name in self._states)
        end_at = 0
        while True:
            due = set()
            for stream, self._cursors[stream], message in streams.entries(self._redis.xread(self._cursors, block=50)):  # noqa: B020
                due.add(name := stream.rpartition(":")[2])
                self._states[name].ordered(Orders.model_validate_json(message))
                self._converge(name)
            while heartbeats[0][0] < time.time():
                due.add(heapq.heapreplace(heartbeats, (time.time() + 5, heartbeats[0][1]))[1])
            if is_measuring.is_set() and time.time() > end_at:
                end_at, job = time.time() + 1 / PER_SECOND, self._rng.choice(list(self._running))[0]
                due.update(
                    self._end(replica, EndingKind.EXITED) for replica in list(self._running) if replica[0] == job
                )
            with self._redis.pipeline(transaction=False) as pipeline:
                for name in due:
                    report = self._states[name].report(units.now())
                    pipeline.xadd(streams.reports_stream(name), **streams.latest_only(report))
                pipeline.execute()

    def _converge(self, name):
        for step in self._states[name].converge(now := units.now()):
            if isinstance(step, Start):
                self._running[step.replica] = name, now
                self._states[name].observed(step.replica, now, None)
            elif isinstance(step, Stop):
                self._end(step.replica, EndingKind.STOPPED)

    def _end(self, replica, kind):
        name, started_at = self._running.pop(replica)
        self._states[name].observed(replica, started_at, Ending(kind, units.now(), 0))
        self._states[name].logs_shipped(replica)
        return name


def run_fleet(redis_url, nodes, is_measuring):
    Fleet(redis_url, nodes).run(is_measuring)


def run_scheduler(gpus, database_url, redis_url, is_measuring, is_over, results):
    """Runs the real scheduler's loop, and times the core and each step that calls it."""
    seen = {"decided": [], "committed": [], "full pass": [], "decisions": 0}
    decide, step, build = scheduler.schedule, scheduler.Scheduler.step, scheduler.Scheduler.__init__

    def timed_build(self, *arguments, **options):
        began = time.perf_counter()
        build(self, *arguments, **options)
        seen["rebuilt"], seen["lines"] = time.perf_counter() - began, len(self.site.lines)

    def timed_decide(site, now):
        # Now and then it has forgotten all that it had worked out, as when the standings step.
        if (
            is_full := is_measuring.is_set()
            and (len(seen["decided"]) + len(seen["full pass"])) % FULL_EVERY == FULL_EVERY - 1
        ):
            site.clusters["main"].fair_share.follow(site.tree)
        began = time.perf_counter()
        plan = decide(site, now)
        if is_measuring.is_set():
            seen["full pass" if is_full else "decided"].append(time.perf_counter() - began)
            seen["decisions"] += plan.decisions
        seen["busy"], seen["queued"] = 1 - site.clusters["main"].idle_gpus / gpus, len(site.jobs)
        return plan

    def timed_step(*arguments, **options):
        began, events = time.perf_counter(), len(seen["decided"])
        orders = step(*arguments, **options)
        if len(seen["decided"]) > events:
            seen["committed"].append(time.perf_counter() - began)
        return orders

    def report():
        is_over.wait()
        results.put(seen | {"memory": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024})

    scheduler.schedule, scheduler.Scheduler.step, scheduler.Scheduler.__init__ = timed_decide, timed_step, timed_build
    threading.Thread(target=report, daemon=True).start()
    loop.Loop(Database(database_url), streams.connect(redis_url, blocking=True)).run()


@contextlib.contextmanager
def running(context, target, *arguments):
    (process := context.Process(target=target, args=arguments)).start()
    try:
        yield
    finally:
        process.kill()
        process.join()


def main(size=SIZE, seconds=SECONDS):
    nodes, widths, people, jobs = SIZES[size]
    gpus = nodes * 8
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        port = free_port()
        command = redis_server.command(redis_server.find_program(), Path(folder), "127.0.0.1", port, "x", None)
        stack.callback(stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL)).terminate)
        database_url, redis_url = f"sqlite:///{folder}/allot.db", f"redis://:x@127.0.0.1:{port}"
        site = LargeSite(database := Database(database_url), nodes, widths, people)
        site.submit(jobs, MIN_RUNTIMES)

        def has_caught_up():
            with database.reading() as session:
                return not session.exec(select(func.count()).select_from(OutboxRow)).one()

        context = multiprocessing.get_context("spawn")
        is_measuring, is_over, results = context.Event(), context.Event(), context.Queue()
        with running(context, run_scheduler, gpus, database_url, redis_url, is_measuring, context.Event(), results):
            until(has_caught_up, 0.5)
        stack.enter_context(running(context, run_fleet, redis_url, site.nodes, is_measuring))
        # The first scheduler took the queue in. This one starts from the database, and fills the nodes.
        stack.enter_context(
            running(context, run_scheduler, gpus, database_url, redis_url, is_measuring, is_over, results)
        )
        until(lambda: is_settled(database, nodes), 2)
        is_measuring.set()
        bell = journal.SchedulerBell(streams.connect(redis_url))
        for _ in range(int(seconds) * PER_SECOND):
            site.submit(1, MIN_RUNTIMES)
            bell.ring()
            time.sleep(1 / PER_SECOND)
        is_over.set()
        seen = results.get(timeout=60)
    print(f"{gpus:,} GPUs, {seen['busy']:.1%} busy; {seen['queued']:,} jobs in {seen['lines']:,} lines")
    for what in ("decided", "committed", "full pass"):
        median, p99 = (percentile(seen[what], part) * 1000 for part in (0.5, 0.99))
        print(f"{what}: median {median:.1f} ms, p99 {p99:.1f} ms of {len(seen[what])}")
    print(f"{seen['decisions']} decisions; rebuilt in {seen['rebuilt']:.1f} s; at most {seen['memory']:.0f} MiB")


def is_settled(database, nodes):
    with database.reading() as session:
        ask = session.connection().exec_driver_sql
        ready, idle = ask("SELECT count(*), sum(idle_gpus) FROM node_status WHERE state = 'ready'").one()
        starting = ask("SELECT count(*) FROM job_status WHERE state = 'starting'").scalar()
        return ready == nodes and idle < nodes // 4 and starting < 20


if __name__ == "__main__":
    main(*ARGUMENTS)

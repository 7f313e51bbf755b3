"""Time, the network and the faults. After a stormy while all is calm, and every job and booking must end."""

import heapq
import itertools
import random
from collections import Counter
from unittest import mock

from allot_core.base.policy import DAY, HOUR, MINUTE
from allot_protocol.base import units
from allot_store import journal
from allot_store.tables.api import NodeRow
from tests.faults.seeded.hosts import Host
from tests.faults.seeded.judge import LONGEST_DELAY, Judge
from tests.faults.seeded.people import People
from tests.faults.seeded.schedulers import SchedulerProcess
from tests.faults.seeded.store import HARDWARE, NODES

START, STORM, CALM = 1_800_000_000_000, 20_000, 300_000


def run_seed(seed, store, trace=None):
    try:
        return World(seed, store, trace).run()
    except Exception as error:
        raise AssertionError(f"Seed {seed}: {error!r}. Replay it: python -m tests.faults.seeded {seed}") from error


class World:
    def __init__(self, seed, store, trace=None):
        store.reset()
        self.rng, self.store, self.now, self.commits = random.Random(seed), store, START, 0
        self._trace, self._happened, self._events, self._serial = trace, Counter(), [], itertools.count()
        self._roughness, self._calm_at, self._restores = self.rng.choice([0.3, 1, 3]), START + STORM, 0
        self._has_a_backup, self.away_until = False, 0
        """No scheduler runs before this."""
        self.judge, self._schedulers = Judge(self), []
        self._people = People(self)
        self.hosts = {name: Host(self, name) for name in NODES}
        self._schedulers += [SchedulerProcess(self, name) for name in ("first", "second")]
        self._people.come(STORM // 2, self.rng.randint(4, 9))
        for _ in range(self.rng.randint(2, 7)):
            self.after(self.rng.randrange(STORM), self._do_harm)

    def run(self):
        """Returns how often each kind of thing happened."""
        look_at = 0
        with mock.patch.object(units, "now", self._clock):
            while True:
                self.now, _, act, arguments = heapq.heappop(self._events)
                act(*arguments)
                self._happened["events"] += 1
                assert self._happened["events"] < 20_000, "messages answer each other without end"
                if self.now >= max(look_at, self._calm_at):
                    if not self._people.unanswered and self.judge.is_finished():
                        break
                    assert self.now < self._calm_at + CALM, "jobs are stuck"
                    look_at = self.now + 1000
        self.judge.finish()
        return self._happened

    def after(self, delay, act, *arguments):
        heapq.heappush(self._events, (self.now + delay, next(self._serial), act, arguments))

    def send(self, delay, act, *arguments):
        """Unless the site is restored first, which begins with an empty Redis."""
        restores = self._restores
        self.after(delay, lambda: restores == self._restores and act(*arguments))

    def note(self, what, *details):
        self._happened[what] += 1
        if self._trace:
            self._trace(f"{self.now - START:7} {what} {' '.join(map(str, details))}")

    def strikes(self, chance):
        return self.now < self._calm_at and self.rng.random() < chance * self._roughness

    def outage(self):
        return self.rng.randrange(self.rng.choice([500, 5000, 20_000]))

    def epoch(self):
        return self.store.raw.execute("SELECT coalesce(max(epoch), 0) FROM leader").fetchone()[0]

    def ring(self):
        for scheduler in () if self.strikes(0.1) else self._schedulers:
            self.after(1, scheduler.receive)

    def to_host(self, node, orders):
        self._carry(self.hosts[node], orders, self.hosts[node].receive, orders)

    def to_schedulers(self, host, report):
        for scheduler in self._schedulers:
            if scheduler.leads:
                self._carry(host, report, scheduler.receive, host.name, report)

    def node_joins(self, host):
        if host.has_shrunk:
            with self.store.writing() as session:
                session.get_one(NodeRow, host.name).hardware = HARDWARE | {"gpus": host.gpus}
                journal.post(session, journal.Topic.NODE, name=host.name)
            self.ring()

    def drain(self, node, reason):
        """Without a reason, it is resumed."""
        with self.store.writing() as session:
            session.get_one(NodeRow, node).drain_reason = reason
            journal.post(session, journal.Topic.NODE, name=node, resumed=not reason)
        if reason:
            self.note("node drains", node)
            self.after(self.outage(), self.drain, node, None)

    def _clock(self):
        return self.now

    def _carry(self, host, message, deliver, *arguments):
        if self._trace:
            self._trace(f"{self.now - START:7}     {host.name} {message!r}")
        if self.now < host.cut_off_until or self.strikes(0.05):
            return self.note("message is lost")
        for copy in range(1 + self.strikes(0.05)):
            is_late = self.strikes(0.08) or copy
            if is_late:
                self.note("message is repeated" if copy else "message is late")
            self.send(self.rng.randrange(LONGEST_DELAY) if is_late else 2, deliver, *arguments)
        return None

    def _cut_off(self, host):
        self.note("node is cut off", host.name)
        host.cut_off_until = self.now + self.rng.randrange(20_000)

    def _stay_away(self):
        """No scheduler runs, for so long that jobs and bookings end unheard, perhaps over midnight."""
        self.note("long outage", length := self.rng.choice([2 * MINUTE, 3 * HOUR, 2 * DAY]))
        self.away_until = max(self.away_until, self.now + length)
        self._calm_at = self.away_until + STORM // 4
        for scheduler in self._schedulers:
            scheduler.stop_for(length)
        self.after(length - 2000, self._people.come, STORM // 4, 2)

    def _back_up(self):
        if self._has_a_backup:
            return
        self._has_a_backup = True
        self.note("backup")
        self.after(delay := self.outage(), self._restore, self.store.copy(), self.now, self.judge.remembered())
        self._calm_at = max(self._calm_at, self.now + delay + STORM // 4)

    def _restore(self, backup, made_at, remembered):
        self.note("restore", made_at - START)
        lost, self._restores = self.store.copy(), self._restores + 1
        self.store.restore(backup, made_at, self.now)
        backup.close()
        self._has_a_backup = False
        self.judge.restored(lost, remembered)
        for scheduler in self._schedulers:
            scheduler.stop_for(self.outage())
        for host in self.hosts.values():
            host.join()
        self._people.api_restarted()
        self._people.cancel_again()
        self._people.come(STORM // 4, 2)

    def _do_harm(self):
        host = self.hosts[self.rng.choice(NODES)]
        scheduler = max(self._schedulers, key=lambda each: each.leads)
        of_a_node = [
            host.kill_agent,
            host.kill_supervisor,
            host.reboot,
            host.shrink,
            lambda: self.drain(host.name, "x"),
        ]
        harms = [*of_a_node, *[lambda: self._cut_off(host)] * 2, scheduler.kill, scheduler.freeze]
        self.rng.choice([*harms, *harms, self._stay_away, self._back_up])()

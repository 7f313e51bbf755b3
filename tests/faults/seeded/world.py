"""Time, the network, the users, and the faults. After a stormy while all is calm, and every job must end."""

import heapq
import itertools
import random
from collections import Counter
from pathlib import Path

from allot_api.catalogue import Catalogue
from allot_api.references import References
from allot_api.submission import Registrar, Submission
from allot_api.vault import Vault
from allot_protocol.specs import JobSpec
from allot_store import journal
from allot_store.blobs import Folder
from allot_store.database import DatabaseAwayError
from allot_store.identity import digest
from allot_store.tables.api import JobRow, NodeRow
from tests.faults.seeded.hosts import Host
from tests.faults.seeded.judge import LONGEST_DELAY, Judge
from tests.faults.seeded.schedulers import SchedulerProcess
from tests.faults.seeded.store import BUDGETS, GPUS, NODES, TOKEN

START, STORM, CALM = 1_800_000_000_000, 20_000, 300_000


def run_seed(seed, store):
    try:
        return World(seed, store).run()
    except Exception as error:
        raise AssertionError(f"Seed {seed}: {error!r}. Replay it: python -m tests.faults.seeded {seed}") from error


class World:
    def __init__(self, seed, store, trace=None):
        store.reset()
        self.rng, self.store, self.now, self.commits = random.Random(seed), store, START, 0
        self._trace, self._happened, self._events, self._serial = trace, Counter(), [], itertools.count()
        self._roughness, self._unanswered = self.rng.choice([0.3, 1, 3]), 0
        self._registrar, self.judge, self._schedulers = (
            Registrar(Catalogue(), References(Folder(Path()), Vault(None))),
            Judge(self),
            [],
        )
        self.hosts = {name: Host(self, name) for name in NODES}
        self._schedulers += [SchedulerProcess(self, name) for name in ("first", "second")]
        for number in range(self.rng.randint(4, 9)):
            self._unanswered += 1
            self.after(self.rng.randrange(STORM // 2), self._submit, self._new_spec(), f"key{number}")
        for _ in range(self.rng.randint(2, 7)):
            self.after(self.rng.randrange(STORM), self._do_harm)

    def run(self):
        """Returns how often each kind of thing happened."""
        look_at = START + STORM
        while True:
            self.now, _, act, arguments = heapq.heappop(self._events)
            act(*arguments)
            self._happened["events"] += 1
            assert self._happened["events"] < 20_000, "messages answer each other without end"
            if self.now >= look_at:
                if not self._unanswered and self.judge.is_finished():
                    break
                assert self.now < START + CALM, "jobs are stuck"
                look_at += 1000
        self.judge.finish()
        return self._happened

    def after(self, delay, act, *arguments):
        heapq.heappush(self._events, (self.now + delay, next(self._serial), act, arguments))

    def note(self, what, *details):
        self._happened[what] += 1
        if self._trace:
            self._trace(f"{self.now - START:7} {what} {' '.join(map(str, details))}")

    def strikes(self, chance):
        return self.now < START + STORM and self.rng.random() < chance * self._roughness

    def outage(self):
        return self.rng.randrange(self.rng.choice([500, 5000, 20_000]))

    def epoch(self):
        return self.store.raw.execute("SELECT coalesce(max(epoch), 0) FROM leader").fetchone()[0]

    def to_host(self, node, orders):
        self._carry(self.hosts[node], orders, self.hosts[node].receive, orders)

    def to_schedulers(self, host, report):
        for scheduler in self._schedulers:
            if scheduler.leads:
                self._carry(host, report, scheduler.receive, host.name, report)

    def _carry(self, host, message, deliver, *arguments):
        if self._trace:
            self._trace(f"{self.now - START:7}     {host.name} {message!r}")
        if self.now < host.cut_off_until or self.strikes(0.05):
            return self.note("message is lost")
        for copy in range(1 + self.strikes(0.05)):
            is_late = self.strikes(0.08) or copy
            if is_late:
                self.note("message is repeated" if copy else "message is late")
            self.after(self.rng.randrange(LONGEST_DELAY) if is_late else 2, deliver, *arguments)
        return None

    def _new_spec(self):
        choose = self.rng.choice
        return {
            "command": ["job", str(choose([100, 2000, 6000, 12_000])), choose("0001")],
            "gpus": self.rng.randint(1, GPUS),
            "replicas": choose([1, 1, 1, 2, 3]),
            "budget": choose(BUDGETS),
            "min_runtime": choose(["0", "1s", "4s", "15s"]),
            "grace": "1s",
            "priority": choose([0, 0, 1]),
            "resumable": choose([True, True, True, False]),
            "on_disconnect": choose([None, "stop"]),
        }

    def _ask_api(self, write, on_answer):
        """If the answer is lost, whether or not the transaction committed, the client asks again."""

        def mishap(when):
            if self.strikes(0.05):
                self.note(f"API fails {when} a commit")
                raise DatabaseAwayError(OSError())

        self.store.mishap = mishap
        try:
            with self.store.writing() as session:
                answer = write(session)
        except DatabaseAwayError:
            self.after(300, self._ask_api, write, on_answer)
        else:
            on_answer(answer)
            for scheduler in () if self.strikes(0.1) else self._schedulers:
                self.after(1, scheduler.receive)
        self.store.mishap = lambda when: None

    def _submit(self, spec, key):
        def acknowledged(jobs):
            self.note("job is acknowledged", jobs[0].id, spec)
            self._unanswered -= 1
            self.judge.acknowledged[jobs[0].id] = spec
            # These jobs keep no checkpoints, so two that take turns would never end by themselves.
            self.after(self.rng.randrange(8000) if self.rng.random() < 0.15 else 2 * STORM, self._cancel, jobs[0].id)

        batch = [Submission(digest(TOKEN), JobSpec(**spec), key)]
        self._ask_api(lambda session: self._registrar.record(session, batch, self.now), acknowledged)

    def _cancel(self, job_id):
        def write(session):
            session.get_one(JobRow, int(job_id)).cancelled_by = "admin"
            journal.post(session, journal.Topic.JOB, int(job_id))

        self._ask_api(write, lambda _: self.judge.cancelled.add(job_id))

    def _drain(self, node, reason):
        with self.store.writing() as session:
            session.get_one(NodeRow, node).drain_reason = reason
            journal.post(session, journal.Topic.NODE, name=node)
        if reason:
            self.note("node drains", node)
            self.after(self.outage(), self._drain, node, None)

    def _cut_off(self, host):
        self.note("node is cut off", host.name)
        host.cut_off_until = self.now + self.rng.randrange(20_000)

    def _do_harm(self):
        host = self.hosts[self.rng.choice(NODES)]
        scheduler = max(self._schedulers, key=lambda each: each.leads)
        harms = [host.kill_agent, host.kill_supervisor, host.reboot, scheduler.kill, scheduler.freeze]
        self.rng.choice([*harms, *[lambda: self._cut_off(host)] * 2, lambda: self._drain(host.name, "repair")])()

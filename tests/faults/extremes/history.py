"""One seed's history. The scheduler runs without its guard, so whatever it fails on fails the test."""

import random
from collections import Counter

from pydantic import ValidationError
from sqlmodel import col, select

from allot_core.explain.sentences import why_waiting
from allot_core.model.endings import Ending, EndingKind
from allot_core.model.faults import Cure, Harm
from allot_core.model.nodes import is_released
from allot_protocol.base.problems import ProblemError
from allot_protocol.wire.messages import HealthReport, TaskReport
from allot_scheduler.scheduler import Scheduler
from allot_store import journal
from allot_store.tables.scheduler import AttemptRow, ChargeRow
from tests.faults.extremes.values import CLUSTERS, NODES, PAUSES, SITE, Values
from tests.scheduler.in_process import Agent, in_process_site

STEPS = 100
_REFUSED_BY_THE_TRIAL = "could not work with this change"


def run_seed(seed, database, folder, trace=None):
    """Returns how often each kind of request was accepted."""
    try:
        with in_process_site(database, folder, Scheduler, SITE) as site:
            return History(site, random.Random(seed), trace or (lambda *_: None)).play()
    except Exception as error:
        raise AssertionError(f"Seed {seed}: {error!r}. Replay it: python -m tests.faults.extremes {seed}") from error


class History:
    def __init__(self, site, rng, trace):
        self._site, self._rng, self._values, self._trace = site, rng, Values(rng), trace
        self._accepted, self._made = Counter(), {kind: [] for kind in ("jobs", "bookings", "services", "maintenance")}

    def play(self):
        site, rng = self._site, self._rng
        for name in NODES[:3]:
            site.add_node(name, CLUSTERS[name == "n3"])
        site.settle()
        acts = {
            self._submit: 9,
            self._act_on_a_job: 3,
            self._edit: 4,
            self._change_settings: 2,
            self._pause: 4,
            self._report_hardware: 3,
            self._act_on_a_node: 2,
            self._misbehave: 3,
            self._plan_ahead: 3,
            self._mend: 1,
        }
        for act in rng.choices(list(acts), list(acts.values()), k=STEPS):
            act()
            if rng.random() < 0.75:  # Else the scheduler is away, and hears of several things at once.
                site.settle()
                self._check()
                if rng.random() < 0.2:
                    self._restore()
        self._wind_up()
        return self._accepted

    def _ask(self, kind, method, path, body=None):
        response = self._site.request(method, path, body)
        self._trace(method, path, body, response.status_code, "" if response.is_success else response.json()["detail"])
        assert response.status_code < 500, response.text
        assert _REFUSED_BY_THE_TRIAL not in response.text, response.text
        self._accepted[kind] += response.is_success
        return response.json() if response.is_success and response.content else None

    def _make(self, kind, body):
        if made := self._ask(kind, "POST", f"/{kind}", body):
            self._made[kind].append(made["id"])

    def _submit(self):
        for _ in range(self._values.one(1, 2, 4)):
            self._submit_one()

    def _submit_one(self):
        job = self._values.job(self._site.now, self._made["jobs"])
        if self._rng.random() < 0.1:
            sweep = {"job": job | {"command": ["echo", "{n}"]}, "grid": {"n": ["1", "2", "3"]}}
            self._ask("sweeps", "POST", "/groups", sweep | self._values.some(0.5, limit=(1, 2)))
        else:
            self._make("jobs", job)

    def _act_on_a_job(self):
        site, one = self._site, self._values.one
        job = site.core.jobs[one(*site.core.jobs)] if site.core.jobs else None
        if job is None:
            return
        action = one("cancel", "hold", "release", "release", "wake", "park", "change", "change", "extend")
        if action == "change":
            self._ask("changes", "PATCH", f"/jobs/{job.id}", self._values.job_change(site.now))
        elif action != "extend":
            self._ask(action, "POST", f"/jobs/{job.id}/{action}")
        elif job.attempt:  # The route would wait for the scheduler's answer.
            asked = {"job": int(job.id), "attempt": job.attempt.number, "until": site.now + one(*PAUSES)}
            with site.database.writing() as session:
                journal.post(session, journal.Topic.EXTENSION, id=str(self._rng.random()), **asked)

    def _edit(self):
        changes = [self._values.change() for _ in range(self._values.one(1, 1, 2, 4))]
        self._trace("edit", changes, terms := self._values.edit_terms(self._site.now))
        try:
            self._site.edit(*changes, **terms)
            self._accepted["edits"] += 1
        except (ProblemError, ValidationError) as refusal:
            self._trace("refused:", refusal)
            if _REFUSED_BY_THE_TRIAL in str(refusal):
                raise

    def _change_settings(self):
        self._ask("settings", "PUT", "/site", self._values.settings())

    def _mend(self):
        """Else one extreme value could keep all jobs from running for the rest of the history."""
        site = self._site
        self._ask("settings", "PUT", "/site", {"clusters": SITE["clusters"]})
        while self._made["maintenance"]:
            self._end("maintenance", self._made["maintenance"].pop())
        for name in filter(site.has_node, site.agents):
            self._ask("resume", "POST", f"/nodes/{name}/resume")
            site.agents[name].is_silent, site.agents[name].extras = False, {}
            site.join(name)

    def _pause(self):
        self._site.now += (pause := self._values.one(*PAUSES))
        self._trace("pause", pause)

    def _report_hardware(self):
        name, hardware = self._values.one(*self._site.agents), self._values.hardware()
        self._trace("hardware", name, hardware)
        self._accepted["hardware"] += self._site.join(name, **hardware).is_success

    def _act_on_a_node(self):
        site, one = self._site, self._values.one
        name, action = one(*NODES), one("drain", "resume", "resume", "repair", "replace", "replace", "roll")
        if action == "roll":
            self._ask("rollouts", "POST", "/rollouts", {"nodes": [name], "reboot": True, "timeout": one("1s", "3650d")})
        elif action != "replace":
            self._ask(action, "POST", f"/nodes/{name}/{action}", {"force": one(True, False)})
        else:
            self._ask("drain", "POST", f"/nodes/{name}/drain", {"force": True})
            if one(True, False):
                site.settle()
            self._ask("removals", "DELETE", f"/nodes/{name}")
            if added := self._ask("nodes", "POST", "/nodes", {"name": name, "cluster": one(*CLUSTERS)}):
                site.agents[name] = Agent(added["token"])
                site.join(name)
            elif name in site.agents and not site.has_node(name):
                site.agents[name].is_silent = True

    def _misbehave(self):
        site, one = self._site, self._values.one
        name, what = one(*site.agents), one("ends", "ends", "ends", "fault", "silence", "task")
        agent, node = site.agents[name], site.core.nodes.get(name)
        self._trace(name, what)
        if what == "ends" and agent.running:
            kind, at = one(*[EndingKind.EXITED] * 6, *EndingKind), site.now - one(0, 0, site.now)
            agent.end(one(*agent.running), Ending(kind, at, one(0, 0, 255), stuck=self._rng.random() < 0.05))
        elif what == "fault" and node:
            gpus = one([], [0], [1, 7], [-1, 1023, 10**9])
            fault = {"check": "xid", "detail": "", "cure": one(*Cure), "harm": one(*Harm), "gpus": gpus}
            agent.extras["health"] = HealthReport(
                slate=node.health.slate, faults=one([], [fault]), foreign=one([], gpus)
            )
        elif what == "task" and node and node.health.repair and (task := node.health.repair.task):
            agent.extras = {"task": TaskReport(id=task.id, result=one(None, "succeeded", "succeeded", "failed"))}
        elif what == "silence" and site.has_node(name):
            agent.is_silent = not agent.is_silent

    def _plan_ahead(self):
        values, now = self._values, self._site.now
        kind = values.one("bookings", "bookings", "services", "maintenance")
        if self._made[kind] and self._rng.random() < 0.4:
            self._end(kind, self._made[kind].pop(0))
        else:
            make = {"bookings": values.booking, "services": lambda _: values.service(), "maintenance": values.window}
            self._make(kind, make[kind](now))

    def _end(self, kind, number):
        method, action = {"bookings": ("POST", "/cancel"), "services": ("POST", "/stop")}.get(kind, ("DELETE", ""))
        self._ask("endings", method, f"/{kind}/{number}{action}")

    def _check(self):
        core = self._site.core
        list(why_waiting(core, list(core.lines.values()), self._site.now))
        replicas = [each for job in core.jobs.values() if job.attempt for each in job.attempt.replicas]
        for attempt in (job.attempt for job in core.jobs.values() if job.attempt and not job.attempt.stop):
            assert all(each.ending for each in attempt.replicas if is_released(each)), "it goes on without its GPUs"
        replicas = [each for each in replicas if not is_released(each)]
        held = [(core.nodes[each.node], gpu) for each in replicas for gpu in each.gpus]
        assert len(held) == len(set(held)), "a GPU has two holders"
        assert all(gpu < node.device_count for node, gpu in held), "an attempt holds a GPU that is not there"
        assert all(len(each.gpus) == each.need.gpus + len(each.need.named) for each in replicas)
        assert all(node.idle.gpus >= 0 for node in core.nodes.values()), "a node has given more than it has"

    def _restore(self):
        self._trace("restore")
        self._site.scheduler.step({}, True, self._site.now)
        before = _summary(self._site.core)
        self._site.restart()
        assert _summary(self._site.core) == before, "the database holds another state than the scheduler did"
        self._accepted["restores"] += 1

    def _wind_up(self):
        """All can still be shown and cancelled, and then nothing is held or charged."""
        site = self._site
        for path in ("/jobs", "/nodes", "/bookings", "/services", "/maintenance"):
            site.call("GET", path)
        for kind in ("bookings", "services"):
            for number in self._made[kind]:
                self._end(kind, number)
        site.call("POST", "/jobs/cancel", {"owner": "admin", "force": True})
        for name, agent in site.agents.items():
            agent.is_silent = not site.has_node(name)
        site.settle()
        site.settle()
        assert not site.core.jobs, "jobs are stuck"
        assert not site.core.bookings, "bookings are stuck"
        with site.database.reading() as session:
            assert not session.exec(select(ChargeRow).where(col(ChargeRow.until).is_(None))).all(), "a charge is open"
            self._accepted["attempts"] += len(session.exec(select(AttemptRow.job_id)).all())


def _summary(core):
    def of_job(job):
        places = job.attempt and [(each.node, each.gpus, each.need) for each in job.attempt.replicas]
        return job.state, job.gate, job.terms, places, job.promise and (job.promise.nodes, job.promise.start_by)

    return (
        {job.id: of_job(job) for job in core.jobs.values()},
        {node.name: (node.hardware, node.idle, node.drains, node.reachable) for node in core.nodes.values()},
        {each.id: [(slot.node, slot.gpus) for slot in each.slots] for each in core.bookings.values()},
    )

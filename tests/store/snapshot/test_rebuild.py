import os
import random
from dataclasses import replace

import pytest
from hypothesis import Phase, given, settings

from allot_core.base.policy import HOUR, MINUTE, SECOND
from allot_core.lifecycle import requests
from allot_core.model.dependencies import Dependency, When
from allot_core.model.groups import Group
from allot_core.schedule import schedule
from allot_store.tables.scheduler import NodeStatusRow
from tests.core import far_histories
from tests.core.histories import SITE, histories, play, seeded
from tests.core.lab import START
from tests.store.stored_lab import StoredLab

pytestmark = pytest.mark.slow


def decisions(plan, stops_before=()):
    return (
        [(a.job.id, a.number, a.reason, [(r.node, r.gpus) for r in a.replicas]) for a in plan.starts],
        {(a.job.id, a.stop) for a in plan.stops if a not in stops_before},
        [(p.job.id, p.nodes, p.start_by, p.firm, p.lane) for p in plan.promises],
    )


class ComparingLab(StoredLab):
    def plan(self):
        twin, stops_before = self.rebuilt(), list(self.site.plan.stops)
        twin.extensions = [replace(each) for each in self.site.extensions]  # They wait in the outbox.
        for name, cluster in self.site.clusters.items():  # A scheduler commits what opened them with its plan.
            opened = cluster.layout.nodes(cluster.opened)
            twin.clusters[name].opened = sum(twin.clusters[name].layout.only(node.name) for node in opened)
        plan = super().plan()
        assert decisions(schedule(twin, self.now)) == decisions(plan, stops_before)
        return plan


@settings(seeded(5), phases=[Phase.generate])
@given(histories)
def test_a_rebuilt_scheduler_decides_as_the_one_that_never_stopped(new_database, history):
    lab = ComparingLab(new_database(), **SITE)
    play(lab, history)
    lab.run(HOUR)


@pytest.mark.parametrize("new_database", ["sqlite"], indirect=True)
@pytest.mark.parametrize("seed", range(3))
def test_so_does_one_with_groups_dependencies_retries_changes_and_sessions(new_database, seed):
    lab, dice = ComparingLab(new_database(), shares={"a": 1, "b": 1}, retry_pause=MINUTE), random.Random(seed)

    def submit(**options):
        ending = {
            "runtime": dice.choice([2, 9]) * MINUTE,
            "exit_code": dice.choice([0, 0, 1]),
            "retries": dice.choice([0, 1]),
        }
        lab.queue(
            str(len(lab.jobs) + 1), dice.choice("ab"), dice.choice([2, 4]), min_runtime=3 * MINUTE, **ending, **options
        )

    def sweep(_):
        lab.limits[name := f"g{len(lab.limits) + 1}"] = 2
        lab.site.groups[name] = Group(name, 2)
        for member in range(4):
            submit(group=name, member=member)

    def change(job):
        lab.changed.add(job)
        requests.change(lab.site, job, job.terms._replace(priority=job.priority + 1), {}, lab.now)
        lab.site.touch(job)

    def anyone():
        return dice.choice(list(lab.site.jobs.values()))

    def waiting_for(job, clause=0):
        when = dice.choice(list(When))
        subject = "" if when is When.SINGLETON else job.group or job.id
        return Dependency(subject, when, clause, dice.choice([0, MINUTE]) if when is When.START else 0)

    happenings = [
        sweep,
        change,
        lambda job: submit(called="same", after=(waiting_for(job),)),
        lambda job: submit(called="same", after=(waiting_for(job, 1), waiting_for(anyone(), 1))),
        lambda job: job.attempt and job.kind == "batch" and lab.requeue(job.id),
        lambda _: submit(kind="session", wanted_attempts=1),
        lambda job: (
            job.kind == "session"
            and requests.want_attempts(lab.site, job, job.attempts + dice.choice([-1, 1]), lab.now)
        ),
        lambda job: requests.set_held(lab.site, job, not job.held, lab.now),
    ]
    gates = set()
    submit(kind="session", wanted_attempts=1)
    for _ in range(25):
        dice.choice(happenings)(anyone())
        lab.run(dice.choice([SECOND, 2 * MINUTE]))
        gates |= {job.gate for job in lab.site.jobs.values()}
    assert len(gates) >= 4


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 2))))
def test_so_does_one_with_regions_calendars_bookings_and_services(database, seed):
    far_histories.play(ComparingLab(database, **far_histories.SITE), seed, 60)


def test_a_protection_survives_a_restart_to_the_millisecond(database):
    lab = StoredLab(database, nodes=2, shares={"a": 1, "b": 1})
    lab.submit("1", "a", gpus=8, replicas=2, min_runtime=600 * SECOND)
    lab.submit("2", "b", gpus=8)
    lab.run(100 * SECOND)
    site = lab.rebuilt()
    assert schedule(site, START + 600 * SECOND - 1).stops == []
    assert [attempt.job.id for attempt in schedule(site, START + 600 * SECOND).stops] == ["1"]


def test_so_does_an_extension_and_its_charge(database):
    lab = StoredLab(database, shares={"a": 1, "b": 1})
    lab.submit("1", "a", gpus=8)
    assert lab.extend("1", HOUR).refusal is None
    lab.submit("2", "b", gpus=8)
    site = lab.rebuilt()
    schedule(site, lab.now)
    assert site.clusters["main"].fair_share.standing("a") == lab.standing("a")
    assert schedule(site, START + 2 * HOUR - 1).stops == []
    assert [attempt.job.id for attempt in schedule(site, START + 2 * HOUR).stops] == ["1"]


def test_an_attempt_that_was_stored_on_a_node_without_its_gpus_is_lost_at_the_next_start(database):
    lab = StoredLab(database, nodes=2, shares={"a": 1})
    lab.submit("1", "a", gpus=8)
    with database.writing() as session:
        session.get_one(NodeStatusRow, "n1").gpus = 2
    lab.site = lab.rebuilt()
    lab.jobs["1"] = job = lab.site.jobs["1"]
    lost = job.attempt
    lab.run(2 * SECOND)
    assert (lost.outcome, job.attempt.number, job.attempt.replicas[0].node) == ("lost", 2, "n2")

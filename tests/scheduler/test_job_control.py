"""Requeues, signals, limits and dependencies, from the API through a scheduler that is rebuilt to the agents."""

from unittest import mock

import pytest

from allot_core.base.policy import HOUR, MINUTE
from allot_core.filters import registry
from allot_core.model.endings import Ending, EndingKind
from allot_scheduler import scheduler
from allot_scheduler.inputs.outbox import StaleError
from allot_store.repositories.identity import add_token
from allot_store.tables.api import UserRow
from tests.scheduler.in_process import in_process_site


@pytest.fixture
def site(database, tmp_path):
    with in_process_site(database, tmp_path, scheduler.Scheduler) as site:
        site.add_node("n1", gpus=8)
        yield site


def after_a_restart(site, wait=0):
    site.settle()
    site.restart()
    site.now += wait
    site.settle()


def exits(site, job, code=0):
    (replica,) = (each for each in site.agents["n1"].running if each[0] == job)
    site.agents["n1"].end(replica, Ending(EndingKind.EXITED, site.now, code))


def outcomes(site, job):
    return [each["outcome"] for each in site.job(job)["attempts"]]


def refusal(site, *request, **options):
    response = site.request(*request, **options)
    return response.status_code, response.json().get("field")


def sweep(site, members, limit=None, **job):
    body = {"job": {"command": ["true"], **job}, "grid": {"i": list(range(members))}, "limit": limit}
    group = site.call("POST", "/groups", body)["id"]
    return group, [each["id"] for each in reversed(site.call("GET", f"/jobs?group={group}")["items"])]


def states(site, jobs):
    return [(job["waiting"] or {}).get("reason", job["state"]) for job in map(site.job, jobs)]


def test_a_job_that_exits_right_after_its_requeue_is_requeued_even_if_the_ring_is_lost(site):
    job = site.submit()
    site.settle()
    site.call("POST", f"/jobs/{job}/requeue", {"held": True, "attempt": 1})
    exits(site, job)
    site.scheduler.step({"n1": site.agents["n1"].report(site.now)}, False, site.now)
    after_a_restart(site)
    assert (outcomes(site, job), states(site, [job])) == (["requeued"], ["held"])
    site.call("POST", f"/jobs/{job}/release")
    site.settle()
    site.call("POST", f"/jobs/{job}/requeue", {"attempt": 1})
    after_a_restart(site)
    assert outcomes(site, job) == ["requeued", None]
    assert site.core.jobs[job].age[0] > site.core.jobs[job].submitted_at


def test_a_requeue_that_is_accepted_while_the_scheduler_ends_the_job_still_holds(site):
    job, schedule = site.submit(), scheduler.schedule
    site.settle()
    exits(site, job)

    def schedule_slowly(*arguments):
        site.call("POST", f"/jobs/{job}/requeue")
        return schedule(*arguments)

    with mock.patch.object(scheduler, "schedule", schedule_slowly), pytest.raises(StaleError):
        site.scheduler.step({"n1": site.agents["n1"].report(site.now)}, True, site.now)
    site.restart()
    site.settle()
    assert outcomes(site, job) == ["requeued", None]


def test_what_cannot_be_requeued_or_signalled_is_refused(site):
    ended, fixed, cancelled, held = site.submit(), site.submit(resumable=False), site.submit(), site.submit(held=True)
    site.settle()
    exits(site, ended)
    site.settle()
    site.call("POST", f"/jobs/{cancelled}/cancel")
    fields = [refusal(site, "POST", f"/jobs/{job}/requeue") for job in (ended, fixed, cancelled)]
    assert fields == [(409, "state"), (409, "resumable"), (409, "state")]
    assert refusal(site, "POST", f"/jobs/{held}/signal", {"signal": 10}) == (409, "state")
    assert refusal(site, "POST", f"/jobs/{fixed}/signal", {"signal": "USR3"}) == (422, "signal")


def test_another_admin_breaks_a_protection_only_by_force(site):
    with site.database.writing() as session:
        session.add(UserRow(name="root", admin=True))
        session.flush()
        add_token(session, "root", "", "other")
    path = f"/jobs/{site.submit()}"
    site.settle()
    assert refusal(site, "POST", f"{path}/requeue", token="other") == (409, "force")
    assert refusal(site, "POST", f"{path}/signal", {"signal": "KILL"}, token="other") == (409, "force")
    assert refusal(site, "PATCH", path, {"time_limit": "1m"}, token="other") == (409, "time_limit")
    assert site.request("POST", f"{path}/requeue", {"force": True}, token="other").is_success


def test_orders_carry_the_signals_and_the_limit_which_can_be_changed_while_the_job_runs(site):
    job = site.submit(time_limit="10m")
    site.settle()
    assert site.job(job)["min_runtime"] == "10m"
    site.call("POST", f"/jobs/{job}/signal", {"signal": "usr1", "to": "main"})
    site.call("POST", f"/jobs/{job}/signal", {"signal": 15, "step": 2})
    assert site.call("PATCH", f"/jobs/{job}", {"time_limit": "1h", "name": "longer"})["name"] == "longer"
    assert refusal(site, "PATCH", f"/jobs/{job}", {"time_limit": "soon"}) == (422, "time_limit")
    assert refusal(site, "PATCH", f"/jobs/{job}", {"priority": 1})[0] == 409
    site.settle()
    site.restart()
    (order,) = site.scheduler.step({}, True, site.now)["n1"].replicas
    signals = [(each.number, each.signal, each.to, each.step) for each in order.signals]
    assert (order.time_limit_ms, signals) == (HOUR, [(1, "SIGUSR1", "main", None), (2, "SIGTERM", "steps", 2)])
    after_a_restart(site, 59 * MINUTE)
    assert outcomes(site, job) == [None]
    after_a_restart(site, MINUTE)
    assert (outcomes(site, job), site.job(job)["state"]) == (["timed_out"], "failed")


def test_members_are_submitted_held_wait_for_their_counterparts_and_follow_a_new_limit(site):
    first, earlier = sweep(site, 2, limit=1, held=True)
    _, later = sweep(site, 3, depends_on=[f"corresponding:{first}"])
    after_a_restart(site)
    assert states(site, earlier + later) == ["held"] * 2 + ["dependency"] * 3
    for job in earlier:
        site.call("POST", f"/jobs/{job}/release")
    site.settle()
    assert sorted(states(site, earlier)) == ["group_limit", "running"]
    site.call("PATCH", f"/groups/{first}", {"limit": None})
    site.restart()
    site.settle()
    exits(site, earlier[1])
    site.settle()
    assert states(site, later) == ["dependency", "running", "dependency"]
    exits(site, earlier[0], 1)
    site.settle()
    assert states(site, later) == ["cancelled", "running", "cancelled"]
    retried = site.call("POST", f"/jobs/{earlier[0]}/retry")
    assert site.job(retried["revived"][later[0]])["depends_on"] == [f"corresponding:{retried['job']['id']}"]


def test_a_delay_counts_from_a_start_before_the_submission_also_in_a_long_shared_list(site):
    running = [site.submit(gpus=0, cpus=0.1, name="first") for _ in range(11)]
    after_a_restart(site, 6 * MINUTE)
    conditions = [f"started:{job}+10m" for job in running]
    _, members = sweep(site, 2, name="sweep", depends_on=[*conditions, "singleton"])
    jobs = [site.submit(depends_on=conditions[:1]), *members]
    assert site.job(members[0])["depends_on"] == [*conditions, "singleton"]
    after_a_restart(site, 3 * MINUTE)
    assert (states(site, jobs), len(site.core.barriers)) == (["dependency"] * 3, 1)
    after_a_restart(site, MINUTE)
    assert states(site, jobs) == ["running"] * 3


def test_dependencies_and_names_are_changed_while_a_job_waits(site):
    first = site.submit(name="train")
    singleton = site.submit(name="train", depends_on=["singleton"])
    other = site.submit(depends_on=[f"unsuccessful:{first} | ENDED:{singleton}"])
    after_a_restart(site)
    assert site.job(other)["waiting"]["message"] == "It waits for job 1 to fail or be cancelled or job 2 to end."
    for wrong in (f"started:{other}", "ended:999", "ended:1+5m", "after:1"):
        assert refusal(site, "PATCH", f"/jobs/{singleton}", {"depends_on": [wrong]})[0] == 422
    assert refusal(site, "POST", "/jobs", {"command": ["true"], "depends_on": ["singleton"]}) == (422, "name")
    site.call("PATCH", f"/jobs/{singleton}", {"name": "test"})
    site.call("PATCH", f"/jobs/{other}", {"depends_on": []})
    site.restart()
    site.settle()
    assert states(site, [singleton, other]) == ["running"] * 2


def test_admission_counts_nodes_and_applies_every_filter(site):
    class Nowhere:
        def allows(self, node):
            return node.hardware.gpus > 8

        def __str__(self):
            return "on a large node"

    job = {"command": ["true"], "replicas": 2}
    assert refusal(site, "POST", "/jobs", job | {"one_per_node": True}) == (422, "replicas")
    registry.filters_of.cache_clear()
    with mock.patch.object(registry, "FILTERS", [lambda shape: Nowhere()]):
        refused = site.request("POST", "/jobs", job)
    registry.filters_of.cache_clear()
    assert (refused.status_code, "(on a large node)" in refused.text) == (422, True)

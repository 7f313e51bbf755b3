import contextlib
import json
import sys

import pytest

import allot
from allot_store import journal
from allot_store.db.database import Database
from tests.console.visitor import visiting
from tests.harness import FOREVER, moment, wait_for

HOG = [sys.executable, "-S", "-c", "b'x' * (100 << 20)"]


def test_a_site_learns_from_its_real_jobs_once_it_is_told_to(start_site):
    site = start_site(virtual="1x8")
    person = site.new_user(site.new_budget())

    def forecast(job_id, condition):
        return wait_for(lambda: condition(found := person.get(f"/jobs/{job_id}/forecast")) and found, "a forecast")

    holder = person.submit(FOREVER, gpus=4, min_runtime="1h")
    assert "learning: {enabled: true}" in person.output("forecast", holder)
    workers = [worker := site.child("worker"), *worker.children()]
    assert not any("sklearn" in each.path for process in workers for each in process.memory_maps())

    site.admin.call("PUT", "/site", site.admin.get("/site") | {"learning": {"enabled": True, "refresh": "1s"}})
    assert "too few jobs" in forecast(holder, lambda found: found["state"] == "little_history")["message"]

    for job_id in [person.submit(HOG, gpus=1) for _ in range(10)]:
        assert person.ended(job_id)["state"] == "succeeded"
    waiter = person.submit(HOG, gpus=8)
    found = forecast(waiter, lambda found: found["expected_finish"])
    assert moment(found["expected_start"]) <= moment(found["expected_finish"])
    assert 100 <= int(found["peak_memory"]["median"].removesuffix("MiB")) < 160
    assert (found["suggested_memory"], found["suggested_min_runtime"]) == ("256MiB", "1m")
    assert found["early_failure"]["chance"] < 0.05
    assert "too little history for a model" in found["run_time"]["basis"]

    assert "\nEstimate: It starts" in person.output("why", waiter)
    assert "--memory 256MiB" in person.output("forecast", waiter)
    assert json.loads(person.output("forecast", waiter, "--json"))["run_time"] == found["run_time"]
    with allot.Client(site.url, person.token) as client:
        assert client.forecast(waiter).suggested_memory == 2**28
    with visiting(site.url, person.token) as visitor:
        page = visitor.reads(f"/jobs/{waiter}")
    assert "an estimate, not a promise" in page
    assert "--min-runtime 1m --memory 256MiB" in page
    assert person.refused("GET", "/jobs/999/forecast")["status"] == 404


@pytest.mark.slow
def test_a_leaf_that_opts_in_starts_the_job_first_that_is_forecast_to_be_shorter(start_site):
    budgets = [{"name": "lab", "order": "shortest_first"}]
    site = start_site({"budgets": budgets, "learning": {"enabled": True, "refresh": "1s"}}, virtual="1x8")
    person = site.new_user("lab")
    for job_id in [person.submit("true", gpus=1) for _ in range(10)]:
        person.ended(job_id)
    site.admin.post("/nodes/main-1/drain")
    site.admin.node_in("main-1", "drained")
    # By age, and by what the two say of themselves, the first would go first.
    longer, shorter = person.submit(FOREVER, gpus=8, estimate="10m"), person.submit(FOREVER, gpus=8, min_runtime="1h")
    wait_for(lambda: person.get(f"/jobs/{shorter}/forecast")["state"] == "ready")
    with contextlib.closing(Database(f"sqlite:///{site.data}/allot.db")) as database:

        def is_read():
            with database.reading() as session:
                return not journal.unhandled(session, [journal.Topic.FORECASTS])

        wait_for(is_read, "the scheduler to read the forecasts")
    site.admin.post("/nodes/main-1/resume")
    person.running(shorter)
    assert person.job(longer)["attempts"] == []

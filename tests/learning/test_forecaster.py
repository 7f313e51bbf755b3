"""The worker's rounds and the API's view of them, on a stored site with a made-up past."""

from datetime import timedelta

import pytest
from sqlmodel import select

from allot_api.infra.site_cache import SiteCache
from allot_api.views.forecasts import forecast_of
from allot_api.views.jobs import find_job, views
from allot_budget.forecasting.forecaster import Forecaster
from allot_budget.forecasting.job_records import ended_jobs
from allot_budget.forecasting.rounds import ForecastRunner
from allot_core.base.policy import DAY, HOUR, MINUTE, SECOND
from allot_launcher.demo.history import simulate_history
from allot_protocol.base import units
from allot_protocol.jobs.forecasts import LearningSettings
from allot_protocol.settings.site import SiteFile
from allot_sim.scenario.model import JobRequest, SimulatedJob
from allot_store import journal
from allot_store.repositories.nodes import enrol_node
from allot_store.repositories.settings import site_row
from allot_store.seed import seed
from allot_store.tables.api import UserRow
from allot_store.tables.budget import ForecastRow
from allot_store.tables.scheduler import AttemptRow, JobStatusRow

ENDED = 21


def job_of(person, at, runtime):
    return SimulatedJob(JobRequest("", at, person, "lab", 8, 1, 4 * HOUR, True, 0), "long", runtime)


@pytest.fixture
def now(database):
    """Ada's jobs take about an hour. One of them has held the only node for ten minutes, and two jobs wait."""
    now, site = units.now(), SiteFile(budgets=[{"name": "lab", "members": ["ada", "new"]}], learning={"enabled": True})
    jobs = [job_of("ada", number * 2 * HOUR, (50 + number) * MINUTE) for number in range(ENDED)]
    jobs += [job_of(person, 2 * DAY - 10 * MINUTE + n, DAY) for n, person in enumerate(["ada", "new", "ada"])]
    with database.writing() as session:
        seed(session, site, None)
        enrol_node(session, "n1", "main", "token", "admin")
        simulate_history(session, jobs, now - 2 * DAY, now, ends_idle=False)
    return now


def trained(database, now):
    (forecaster := Forecaster(database)).learn(LearningSettings(), now)
    return forecaster


def seen(database, job_id, now):
    with database.reading() as session:
        (job,) = views(session, SiteCache(), UserRow(name="admin", admin=True), [find_job(session, str(job_id))])
        return job, forecast_of(session, job, now)


def stored(database):
    """When each forecast was made, and how often the scheduler was told."""
    with database.reading() as session:
        made_at = dict(session.exec(select(ForecastRow.job_id, ForecastRow.made_at)).all())
        return made_at, len(journal.unhandled(session, [journal.Topic.FORECASTS]))


def test_jobs_get_times_and_advice_and_a_promise_outranks_a_late_estimate(database, now):
    assert seen(database, ENDED + 1, now)[1].state == "pending"
    trained(database, now).forecast(now)
    (_, running), (job, newcomers), (_, last) = (seen(database, ENDED + number, now) for number in (1, 2, 3))
    assert (running.run_time.median, running.run_time.source) == (timedelta(hours=1), "baseline")
    assert running.message == "Estimate: It finishes in about 50m. It needs about 1h in all (likely 52m to 1h8m)."
    assert (running.suggested_min_runtime, running.early_failure) == (timedelta(minutes=70), None)
    assert (newcomers.state, newcomers.suggested_min_runtime) == ("little_history", None)
    assert "Little history: new has 0 jobs" in newcomers.message
    assert running.expected_finish == newcomers.expected_start < job.waiting.start_by
    assert last.expected_start == newcomers.expected_finish
    assert seen(database, 1, now)[1].state == "none"

    # The worker has long been away.
    assert seen(database, job.id, now + DAY)[1].expected_start == job.waiting.start_by


def test_a_round_writes_only_what_has_changed_and_switching_off_clears_all(database, now):
    forecaster = trained(database, now)
    forecaster.forecast(now)
    forecaster.forecast(now + SECOND)
    assert stored(database) == (dict.fromkeys(range(ENDED + 1, ENDED + 4), now), 1)

    # The running job has outlived its forecast, which moves the times and leaves the order alone.
    forecaster.forecast(later := now + 2 * HOUR)
    assert stored(database) == (dict.fromkeys(range(ENDED + 1, ENDED + 4), later), 1)

    with database.writing() as session:
        site_row(session).settings = SiteFile().as_written()
    for _ in range(2):
        ForecastRunner(database).run_round()
    with database.writing() as session:
        assert session.exec(select(ForecastRow.run_time)).all() == [None] * 3
        news = journal.unhandled(session, [journal.Topic.FORECASTS])
        assert len(news) == 2
        journal.mark_handled(session, news)
    ForecastRunner(database).run_round()
    assert stored(database) == ({}, 0)
    assert seen(database, ENDED + 1, now)[1].state == "off"


def test_only_what_a_job_really_showed_is_learnt(database, now):
    endings = {
        1: ("succeeded", "finished", HOUR, ""),
        2: ("failed", "failed", MINUTE, ""),
        3: ("failed", "failed", MINUTE, "it ran out of memory at 1 MiB"),
        4: ("failed", "failed", HOUR, ""),
        5: ("cancelled", "cancelled", MINUTE, ""),
        6: ("preempted", "preempted", HOUR, ""),
    }
    with database.writing() as session:
        for job_id, (state, outcome, ran_for, detail) in endings.items():
            status, attempt = session.get(JobStatusRow, job_id), session.get(AttemptRow, (job_id, 1))
            status.state, status.ran_for, attempt.outcome = state, ran_for, outcome
            attempt.replicas = [{"ending": {"detail": detail, "peak_memory": size}} for size in (5, None, 7)]
    with database.reading() as session:
        records = ended_jobs(session, 0)
    assert list(records) == list(range(1, ENDED + 1))
    assert [records[job_id][3:] for job_id in endings] == [
        (HOUR, 7, False),
        (MINUTE, None, True),
        (MINUTE, 7, True),
        (HOUR, 7, False),
        (MINUTE, None, None),
        (None, 7, False),
    ]

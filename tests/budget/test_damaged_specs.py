"""A job whose stored spec is damaged is left out, and the budget service goes on with the others."""

import pytest
from sqlalchemy import text
from sqlmodel import select

from allot_budget.forecasting.forecaster import Forecaster
from allot_budget.forecasting.job_records import ended_jobs
from allot_budget.notifications import events
from allot_budget.previews.effects import compute_effects
from allot_core.base.policy import MINUTE
from allot_core.model.endings import Ending, EndingKind
from allot_protocol.jobs.forecasts import LearningSettings
from allot_scheduler.recovery.guard import RecoveringScheduler
from allot_store.tables.budget import ForecastRow, NotificationRow
from tests.scheduler.in_process import in_process_site

HOOK = "https://hooks.example/"
SETTINGS = {"budgets": [{"name": "a"}, {"name": "b"}], "notifications": {"webhooks": [HOOK]}}


@pytest.mark.parametrize(
    ("new_database", "damage"),
    [("sqlite", "no JSON"), ("sqlite", "[1]"), ("postgresql", "{}")],
    indirect=["new_database"],
)
def test_previews_edits_forecasts_and_notifications_leave_it_out(database, tmp_path, damage):
    with in_process_site(database, tmp_path, RecoveringScheduler, SETTINGS) as site:
        site.add_node("n1")
        ended, bad_ended, running, bad_running = (site.submit(budget="a", notify=[HOOK]) for _ in range(4))
        site.settle()
        site.now += MINUTE
        for job in (ended, bad_ended):
            site.agents["n1"].end((job, 1, 0), Ending(EndingKind.EXITED, site.now, 0))
        site.settle()
        with database.writing() as session:
            session.exec(text(f"UPDATE jobs SET spec = '{damage}' WHERE id IN ({bad_ended}, {bad_running})"))

        for share in (2, 3):  # Before the scheduler has set the running one aside, and after.
            assert site.edit({"op": "set_share", "path": "b", "share": share}).version
            effects = compute_effects(database, (), {}, site.now, lambda _: None)
            assert effects.jobs == 2
            assert "The replay leaves out 2 jobs with a damaged record." in effects.assumptions
            (forecaster := Forecaster(database)).learn(LearningSettings(), site.now)
            forecaster.forecast(site.now)
            events.record_job_events(database, site.now)
            with database.reading() as session:
                assert [*ended_jobs(session, 0)] == session.exec(select(NotificationRow.job_id)).all() == [int(ended)]
                assert session.exec(select(ForecastRow.job_id)).all() == [int(running)]
            site.restart()

"""Measures the worker's cost of forecasting, with a synthetic week of 10,000 jobs and 10,000 queued on 128 GPUs."""

import random
import tempfile
import time

from sqlmodel import func, select

from allot_budget.forecasting.forecaster import Forecaster
from allot_core.base.policy import DAY, HOUR, MINUTE, SECOND
from allot_launcher.demo.history import simulate_history
from allot_protocol.base import units
from allot_protocol.jobs.forecasts import LearningSettings
from allot_protocol.settings.site import SiteFile
from allot_sim.scenario.model import JobRequest, SimulatedJob
from allot_store.db.database import Database
from allot_store.repositories.nodes import enrol_node
from allot_store.schema import migrate
from allot_store.seed import seed
from allot_store.tables.budget import ForecastRow
from support.sizes import sized

JOBS, PEOPLE = sized(10_000, 250), [f"person{number}" for number in range(20)]


def job(at, person, gpus, runtime):
    return SimulatedJob(JobRequest("", at, person, "lab", gpus, 1, HOUR, True, 0), "small", round(runtime))


def fill(database, now):
    dice = random.Random(1)
    past = [
        job(number * 50 * SECOND, dice.choice(PEOPLE), gpus, gpus * 5 * MINUTE * dice.lognormvariate(0, 0.5))
        for number, gpus in enumerate(dice.choices([1, 1, 2, 4], k=JOBS))
    ]
    with database.writing() as session:
        seed(session, SiteFile(budgets=[{"name": "lab", "members": PEOPLE}]), None)
        for number in range(16):
            enrol_node(session, f"n{number}", "main", f"token{number}", "admin")
        queue = [job(7 * DAY - MINUTE, PEOPLE[0], 1, DAY)] * JOBS
        simulate_history(session, past + queue, now - 7 * DAY, now, ends_idle=False)


with tempfile.TemporaryDirectory() as folder:
    migrate(database := Database(f"sqlite:///{folder}/allot.db"))
    fill(database, now := units.now())
    forecaster, began = Forecaster(database), time.process_time()
    forecaster.learn(LearningSettings(), now)
    print(f"Training: {time.process_time() - began:.1f} CPU s")
    for at in (now, now + 20 * SECOND):
        began = time.process_time()
        forecaster.learn(LearningSettings(), at)
        forecaster.forecast(at)
        with database.reading() as session:
            written = session.exec(select(func.count()).where(ForecastRow.made_at == at)).one()
        print(f"A round: {time.process_time() - began:.1f} CPU s, {written:,} rows written")

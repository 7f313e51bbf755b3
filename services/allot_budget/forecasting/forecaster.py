"""Keeps a forecast for each live job. The models live only in the worker's memory, so a restart trains them anew."""

import logging
import time
from collections.abc import Mapping
from typing import Any

from sqlmodel import col, delete, select

from allot_budget.forecasting.job_records import LiveJob, ended_jobs, live_jobs
from allot_core.api.scheduling import Site
from allot_core.api.units import DAY, MINUTE, SECOND
from allot_learning.api import Learner, Target, project_schedule, remaining_time
from allot_protocol.base import service_settings
from allot_protocol.base.units import millis
from allot_protocol.jobs.forecasts import LearningSettings
from allot_store import journal
from allot_store.db import Database, batches, upsert
from allot_store.snapshot import load_site
from allot_store.tables import ForecastRow

Details = Mapping[str, Any]
"""A stored forecast has an `Estimate` as a list under each target's name, and the job's `attempts` so far.

It may also have the times `start`, `finish` or `later_than`.
"""

_HORIZON, _LOOKING_SECONDS = 7 * DAY, 3
_LATE = MINUTE
"""An ending may be stored this long after its time. A later one is found at the next training."""
_GROWTH, _CHANGE = 0.25, 0.1
_TIMES = ("start", "finish", "later_than")

_log = logging.getLogger(__name__)


class Forecaster:
    """Trains the models on ended jobs, and writes the forecasts of live jobs to the database."""

    def __init__(self, database: Database) -> None:
        self._database, self._learner = database, Learner([])
        self._known: set[int] = set()
        self._trained_on = self._trained_at = self._read_at = 0

    def learn(self, settings: LearningSettings, now: int) -> None:
        """Takes in the jobs that have ended since the last call, and retrains the models if that is due."""
        if not self._trained_on:
            self._train(now)
        with self._database.reading() as session:
            ended = ended_jobs(session, self._read_at - _LATE)
        self._read_at = now
        new = [record for job_id, record in ended.items() if job_id not in self._known]
        unseen = len(self._known) + len(new) - self._trained_on
        # A young site outgrows its models long before their time is up.
        if unseen > self._trained_on * _GROWTH or (unseen and now >= self._trained_at + millis(settings.retrain)):
            self._train(now)
        else:
            self._known.update(ended)
            for record in new:
                self._learner.add(record)

    def forecast(self, now: int) -> None:
        """Stores the forecasts that have changed, and deletes those of jobs that have ended."""
        with self._database.reading() as session:
            live = live_jobs(session)
            kept = session.exec(select(ForecastRow.job_id, ForecastRow.run_time, ForecastRow.details)).all()
            site = load_site(session, now) if live else None
        # A row may have been emptied while learning was off.
        stored = {key: details for key, run_time, details in kept if run_time == _median(details)}
        live = {key: job for key, job in live.items() if site and str(key) in site.jobs}  # Some may be set aside.
        fresh = self._compute(live, site, now) if site else {}
        # Most of a long queue stays much as it was, and is not written again.
        changed = {key: each for key, each in fresh.items() if key not in stored or _differ(stored[key], each, now)}
        rows = [
            {"job_id": key, "made_at": now, "run_time": _median(each), "details": each} for key, each in changed.items()
        ]
        for some in batches(rows):
            with self._database.writing() as session:
                upsert(session, ForecastRow, some)
                if any(row["run_time"] != _median(stored.get(row["job_id"], {})) for row in some):
                    journal.post(session, journal.Topic.FORECASTS)
        for ids in batches([key for key, _, _ in kept if key not in live]):
            with self._database.writing() as session:
                session.exec(delete(ForecastRow).where(col(ForecastRow.job_id).in_(ids)))

    def _train(self, now: int) -> None:
        with self._database.reading() as session:
            ended = ended_jobs(session, 0)
        self._learner = Learner(list(ended.values()), service_settings.show_health)
        self._known, self._trained_on = set(ended), len(ended)
        self._trained_at = self._read_at = now
        for target, predictor in self._learner.predictors.items():
            if holdout := predictor.holdout:
                used = "model" if predictor.models else "baseline"
                _log.info("%s on %d held-out jobs: model %.3f, baseline %.3f. Using the %s", target, *holdout, used)

    def _compute(self, live: dict[int, LiveJob], site: Site, now: int) -> Mapping[int, Details]:
        distinct = list({job.traits for job in live.values() if job.traits})
        estimates = {target.value: self._learner.estimate(target, distinct, now) for target in Target}
        figures = {traits: {name: each[traits] for name, each in estimates.items() if each} for traits in distinct}
        fresh: dict[int, dict[str, Any]] = {
            key: {**(figures[job.traits] if job.traits else {}), "attempts": job.attempts} for key, job in live.items()
        }
        jobs, needs = [site.jobs[str(key)] for key in live], {}
        for job in jobs:
            if estimate := fresh[job.serial].get(Target.RUN_TIME):
                since = job.attempt.running_at if job.attempt else None
                needs[job.id] = remaining_time(estimate.figures, job.ran_for + (now - since if since else 0))
        if not needs:
            return fresh
        service_settings.show_health()
        deadline = time.process_time() + _LOOKING_SECONDS
        outlook = project_schedule(site, needs, now, now + _HORIZON, lambda: time.process_time() < deadline)
        for job in jobs:
            times = {"start": outlook.starts.get(job.id), "finish": outlook.finishes.get(job.id)}
            if not job.attempts and not any(times.values()):
                times["later_than"] = outlook.until
            fresh[job.serial].update({name: at for name, at in times.items() if at})
        return fresh


def _median(details: Details) -> int | None:
    return estimate[0][1] if (estimate := details.get(Target.RUN_TIME)) else None


def _differ(old: Details, new: Details, now: int) -> bool:
    """Says whether a forecast has changed by enough to be worth storing again."""
    if old.keys() != new.keys() or old["attempts"] != new["attempts"]:
        return True
    for target in filter(new.__contains__, Target):
        (before, source, *_), (after, new_source, *_) = old[target], new[target]
        least = 0.01 if target is Target.EARLY_FAILURE else 0
        if source != new_source or any(abs(a - b) > least + _CHANGE * a for a, b in zip(before, after, strict=True)):
            return True
    # A bound that is only too early stays true, and how far the look got varies from one time to the next.
    if "later_than" in new:
        return not now < old["later_than"] <= new["later_than"] + (new["later_than"] - now)
    return any(abs(old[name] - new[name]) > SECOND + _CHANGE * (new[name] - now) for name in new.keys() & _TIMES)

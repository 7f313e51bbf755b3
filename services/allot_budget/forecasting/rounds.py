"""The worker's rounds of forecasting. The learning library is loaded only once a site has switched it on."""

import time
from typing import TYPE_CHECKING

from sqlmodel import Session, col, delete, select, update

from allot_protocol.base import units
from allot_store.db.database import Database
from allot_store.repositories import journal
from allot_store.repositories.settings import load_settings
from allot_store.tables.budget import ForecastRow

if TYPE_CHECKING:
    from allot_budget.forecasting.forecaster import Forecaster

_REST = 4
"""Times as long as a round took, so that a long queue leaves the worker time for its other tasks."""


def is_any_stored(session: Session) -> bool:
    return session.exec(select(ForecastRow.job_id).limit(1)).first() is not None


def _clear(session: Session) -> None:
    """In two rounds: the scheduler forgets a run time when it reads an empty one, and the rows go after that."""
    if session.exec(update(ForecastRow).where(col(ForecastRow.run_time).is_not(None)).values(run_time=None)).rowcount:
        journal.post(session, journal.Topic.FORECASTS)
    elif not journal.unhandled(session, [journal.Topic.FORECASTS], 1):
        session.exec(delete(ForecastRow))


class Rounds:
    def __init__(self, database: Database) -> None:
        self._database, self._rests_until = database, 0.0
        self._forecaster: Forecaster | None = None

    def make_one(self) -> None:
        """The scheduler finds the news at its next sweep of the outbox, which is soon enough for an estimate."""
        with self._database.reading() as session:
            settings = load_settings(session).learning
        if not settings.enabled:
            self._forecaster = None
            with self._database.writing() as session:
                _clear(session)
        elif time.monotonic() >= self._rests_until:
            from allot_budget.forecasting.forecaster import Forecaster

            self._forecaster = self._forecaster or Forecaster(self._database)
            self._forecaster.learn(settings, units.now())
            began = time.monotonic()
            self._forecaster.forecast(units.now())
            self._rests_until = time.monotonic() + _REST * (time.monotonic() - began)

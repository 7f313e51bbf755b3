"""Runs the worker's rounds of forecasting. It loads the learning library only once a site has switched learning on."""

import time
from typing import TYPE_CHECKING

from sqlmodel import Session, col, delete, select, update

from allot_protocol.base import units
from allot_store import journal
from allot_store.db import Database
from allot_store.repositories import load_settings
from allot_store.tables import ForecastRow

if TYPE_CHECKING:
    from allot_budget.forecasting.forecaster import Forecaster

_PAUSE_FACTOR = 4
"""The pause after a round is this many times the round's length, so that a long queue does not keep a core busy."""


def is_any_stored(session: Session) -> bool:
    return session.exec(select(ForecastRow.job_id).limit(1)).first() is not None


def _clear(session: Session) -> None:
    """Removes the forecasts over two rounds.

    The scheduler forgets a run time when it reads an empty one, so the rows are emptied first and deleted after that.
    """
    if session.exec(update(ForecastRow).where(col(ForecastRow.run_time).is_not(None)).values(run_time=None)).rowcount:
        journal.post(session, journal.Topic.FORECASTS)
    elif not journal.unhandled(session, [journal.Topic.FORECASTS], 1):
        session.exec(delete(ForecastRow))


class ForecastRunner:
    """Keeps the forecaster from one round to the next, and paces the rounds."""

    def __init__(self, database: Database) -> None:
        self._database, self._rests_until = database, 0.0
        self._forecaster: Forecaster | None = None

    def run_round(self) -> None:
        """Updates the forecasts, or clears them if learning is off.

        It does not wake the scheduler, whose next look at the outbox is soon enough for an estimate.
        """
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
            self._rests_until = time.monotonic() + _PAUSE_FACTOR * (time.monotonic() - began)

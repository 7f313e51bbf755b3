"""Holds the budget service's connections and periodic tasks, and finds the user whom the API has authenticated."""

import logging
import secrets
from collections.abc import Callable
from typing import Annotated, TypeVar
from urllib.parse import unquote

import redis
from celery import Celery
from fastapi import Depends, Header, Request
from kombu.exceptions import OperationalError as BrokerError
from sqlmodel import Session

from allot_budget.accounting import ledger, reports
from allot_budget.approvals import time_requests
from allot_budget.approvals.proposals import Mode
from allot_budget.edits import dated_edits
from allot_budget.forecasting import rounds
from allot_budget.notifications import delivery, events
from allot_budget.previews import tasks
from allot_budget.worker.tasks import BUILD_PREVIEW, BUILD_REPORT, DELIVER, FORECAST, QUEUES
from allot_protocol.base import units
from allot_protocol.base.problems import ProblemError
from allot_protocol.models.budget_edits import EditResult
from allot_store import journal
from allot_store.db import Database
from allot_store.repositories import load_settings
from allot_store.tables import UserRow

_Result = TypeVar("_Result", bound=EditResult)

_log = logging.getLogger(__name__)


class BudgetService:
    """Holds the connections that routes share, and has the methods that the service calls periodically."""

    def __init__(self, database: Database, connection: redis.Redis, celery: Celery, token: str) -> None:
        self.database, self.token, self.bell = database, token, journal.SchedulerBell(connection)
        self._redis, self._celery = connection, celery
        self._forecast_at = 0

    def edit(self, mode: Mode, propose: Callable[[Session], _Result]) -> _Result:
        with self.database.reading() if mode is Mode.DRY_RUN else self.database.writing() as session:
            result = propose(session)
        if result.applied:
            self.bell.ring()
        if result.preview:
            self.send(BUILD_PREVIEW, result.preview)
        return result

    def send(self, task: str, subject: str) -> None:
        try:
            self._celery.send_task(task, [subject])
        except BrokerError as error:
            _log.warning("%s %s will be sent to the worker later: %s", task, subject, error)

    def apply_due_changes(self) -> None:
        """Expires requests, and begins or ends the dated edits that are due."""
        time_requests.expire(self.database, units.now())
        if dated_edits.take_due_steps(self.database, units.now()):
            self.bell.ring()

    def notify(self) -> None:
        events.record_job_events(self.database, units.now())
        events.record_alerts(self.database)
        with self.database.reading() as session:
            is_due = delivery.is_any_due(session, units.now())
        if is_due and self._is_queue_empty(DELIVER):
            self.send(DELIVER, "notifications")

    def forecast(self) -> None:
        with self.database.reading() as session:
            settings = load_settings(session).learning
            # Once learning is switched off, further rounds clear the forecasts away.
            is_wanted = settings.enabled or rounds.is_any_stored(session)
        is_due = abs(units.now() - self._forecast_at) >= units.millis(settings.refresh)
        if is_wanted and is_due and self._is_queue_empty(FORECAST):
            self._forecast_at = units.now()
            self.send(FORECAST, "jobs")

    def sweep(self) -> None:
        """Settles the ledger's past days, and sends tasks that may have been lost to the worker again."""
        ledger.settle(self.database, now := units.now())
        with self.database.reading() as session:
            overdue = {BUILD_REPORT: reports.overdue(session, now), BUILD_PREVIEW: tasks.overdue(session, now)}
        # While tasks wait, the worker is away or busy, and more would only pile up.
        for task, subjects in overdue.items():
            if subjects and self._is_queue_empty(task):
                for subject in subjects:
                    self.send(task, subject)

    def _is_queue_empty(self, task: str) -> bool:
        try:
            return not self._redis.llen(QUEUES[task])
        except redis.RedisError:
            return False


async def _service(request: Request, authorization: Annotated[str, Header()] = "") -> BudgetService:
    service: BudgetService = request.app.state.service
    if not secrets.compare_digest(authorization.encode(), f"Bearer {service.token}".encode()):
        raise ProblemError(401, "The service token is wrong.", "Give both services one ALLOT_SERVICE_TOKEN.")
    return service


Service = Annotated[BudgetService, Depends(_service)]


def current_user(service: Service, allot_user: Annotated[str, Header()]) -> UserRow:
    """Returns the user on whose behalf the API calls, whom it names in a header."""
    with service.database.reading() as session:
        return session.get_one(UserRow, unquote(allot_user))


User = Annotated[UserRow, Depends(current_user)]

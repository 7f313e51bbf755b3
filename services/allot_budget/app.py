"""Builds the budget service's web application, and runs its periodic tasks beside it."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable

from celery import Celery
from fastapi import Depends, FastAPI

from allot_budget import routes
from allot_budget.service import BudgetService, current_user
from allot_protocol.wire import streams
from allot_protocol.wire.serving import answer_with_problems
from allot_store.db import Database, DatabaseAwayError

_DATES_SECONDS, _SWEEP_SECONDS = 1, 10

_log = logging.getLogger(__name__)


def create_app(database: Database, redis_url: str, celery: Celery, token: str) -> FastAPI:
    service = BudgetService(database, streams.connect(redis_url), celery, token)

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        periodic = asyncio.gather(
            *(_every(_DATES_SECONDS, task) for task in (service.apply_due_changes, service.notify, service.forecast)),
            _every(_SWEEP_SECONDS, service.sweep),
        )
        yield
        periodic.cancel()
        await asyncio.gather(periodic, return_exceptions=True)

    app = FastAPI(openapi_url=None, lifespan=lifespan)
    app.state.service = service
    app.get("/healthz")(lambda: {"status": "ready"})
    app.include_router(routes.router, dependencies=[Depends(current_user)])
    answer_with_problems(app)
    return app


async def _every(seconds: float, task: Callable[[], None]) -> None:
    while True:
        await asyncio.sleep(seconds)
        try:
            await asyncio.to_thread(task)
        except DatabaseAwayError as error:
            _log.warning("Waiting for the database: %s", error.reason)
            await asyncio.sleep(_SWEEP_SECONDS - seconds)
        except Exception:
            _log.exception("%s failed, and will be tried again", task.__name__)
            await asyncio.sleep(_SWEEP_SECONDS)

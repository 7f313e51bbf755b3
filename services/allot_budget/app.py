import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable

from celery import Celery
from fastapi import Depends, FastAPI

from allot_budget import routes
from allot_budget.service import BudgetService, asker
from allot_protocol.wire import streams
from allot_protocol.wire.serving import answer_with_problems
from allot_store.db.database import Database, DatabaseAwayError

_DATES_SECONDS, _SWEEP_SECONDS = 1, 10

_log = logging.getLogger(__name__)


def create_app(database: Database, redis_url: str, celery: Celery, token: str) -> FastAPI:
    service = BudgetService(database, streams.connect(redis_url), celery, token)

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        chores = asyncio.gather(
            *(_every(_DATES_SECONDS, chore) for chore in (service.keep_dates, service.notify, service.forecast)),
            _every(_SWEEP_SECONDS, service.sweep),
        )
        yield
        chores.cancel()
        await asyncio.gather(chores, return_exceptions=True)

    app = FastAPI(openapi_url=None, lifespan=lifespan)
    app.state.service = service
    app.get("/healthz")(lambda: {"status": "ready"})
    app.include_router(routes.router, dependencies=[Depends(asker)])
    answer_with_problems(app)
    return app


async def _every(seconds: float, chore: Callable[[], None]) -> None:
    while True:
        await asyncio.sleep(seconds)
        try:
            await asyncio.to_thread(chore)
        except DatabaseAwayError as error:
            _log.warning("Waiting for the database: %s", error.reason)
            await asyncio.sleep(_SWEEP_SECONDS - seconds)
        except Exception:
            _log.exception("%s failed, and will be tried again", chore.__name__)
            await asyncio.sleep(_SWEEP_SECONDS)

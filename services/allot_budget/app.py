"""The budget service's routes. The API has checked who is asking, and says so in a header."""

import asyncio
import contextlib
import logging
import secrets
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Annotated, Literal
from urllib.parse import unquote

from celery import Celery
from fastapi import APIRouter, Depends, FastAPI, Header, Query, Request, Response
from kombu.exceptions import OperationalError as BrokerError
from sqlmodel import col, select

from allot_budget import changes, ledger, reports
from allot_budget.edits import edit_tree
from allot_budget.standings import standings
from allot_budget.usage import usage
from allot_budget.worker import BUILD_REPORT
from allot_protocol import budgets as wire
from allot_protocol import streams, units
from allot_protocol.paging import Page, Paging
from allot_protocol.problems import ProblemError
from allot_protocol.serving import answer_with_problems
from allot_protocol.usage import Report, Usage, UsageQuery
from allot_store import journal
from allot_store.budget_tree import Budgets, current_version, load_budgets
from allot_store.database import Database, DatabaseAwayError
from allot_store.paging import page_of
from allot_store.tables.api import UserRow
from allot_store.tables.budget import RevisionRow

_SWEEP_SECONDS = 10

_log = logging.getLogger(__name__)
_router = APIRouter(prefix="/v1")


@dataclass
class _Service:
    database: Database
    bell: journal.Bell
    celery: Celery
    token: str

    def send_report(self, report_id: str) -> None:
        try:
            self.celery.send_task(BUILD_REPORT, [report_id])
        except BrokerError as error:
            _log.warning("Report %s will be sent to the worker later: %s", report_id, error)

    def sweep(self) -> None:
        ledger.settle(self.database, units.now())
        with self.database.reading() as session:
            overdue = reports.overdue(session, units.now())
        for report_id in overdue:
            self.send_report(report_id)


def create_app(database: Database, redis_url: str, celery: Celery, token: str) -> FastAPI:
    service = _Service(database, journal.Bell(streams.connect(redis_url)), celery, token)

    async def sweep_for_ever() -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            try:
                await asyncio.to_thread(service.sweep)
            except DatabaseAwayError as error:
                _log.warning("The sweep will be tried again: %s", error.reason)

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        sweeper = asyncio.create_task(sweep_for_ever())
        yield
        sweeper.cancel()

    app = FastAPI(openapi_url=None, lifespan=lifespan)
    app.state.service = service
    app.get("/healthz")(lambda: {"status": "ready"})
    app.include_router(_router, dependencies=[Depends(_user)])
    answer_with_problems(app)
    return app


async def _service(request: Request, authorization: Annotated[str, Header()] = "") -> _Service:
    service: _Service = request.app.state.service
    if not secrets.compare_digest(authorization.encode(), f"Bearer {service.token}".encode()):
        raise ProblemError(401, "The service token is wrong.", "Give both services one ALLOT_SERVICE_TOKEN.")
    return service


Service = Annotated[_Service, Depends(_service)]


def _user(service: Service, allot_user: Annotated[str, Header()]) -> UserRow:
    with service.database.reading() as session:
        return session.get_one(UserRow, unquote(allot_user))


User = Annotated[UserRow, Depends(_user)]


@_router.get("/budgets")
def list_budgets(service: Service, cluster: str | None = None) -> wire.Budgets:
    with service.database.reading() as session:
        return standings(session, cluster, units.now())


@_router.get("/budgets/tree")
def export_tree(service: Service) -> wire.TreeFile:
    with service.database.reading() as session:
        return wire.TreeFile(version=current_version(session), budgets=changes.as_specs(load_budgets(session)))


@_router.put("/budgets/tree")
def replace_tree(service: Service, user: User, edit: wire.TreeEdit, dry_run: bool) -> wire.EditResult:
    return _edit(service, user, edit, lambda old: changes.after_file(old, edit.budgets), dry_run)


@_router.post("/budgets/edits")
def change_tree(service: Service, user: User, edit: wire.Edit, dry_run: bool) -> wire.EditResult:
    return _edit(service, user, edit, lambda old: changes.after_changes(old, edit.changes), dry_run)


@_router.get("/budgets/edits")
def list_edits(service: Service, paging: Annotated[Paging, Query()]) -> Page[wire.Revision]:
    with service.database.reading() as session:
        rows, cursor = page_of(session, select(RevisionRow), col(RevisionRow.version), paging)
    items = [wire.Revision(**row.model_dump(exclude={"at"}), at=units.to_datetime(row.at)) for row in rows]
    return Page(items=items, next=cursor)


@_router.get("/usage")
def read_usage(service: Service, query: Annotated[UsageQuery, Query()]) -> Usage:
    with service.database.reading() as session:
        return usage(session, query, units.now())


@_router.post("/usage/reports", status_code=202)
def request_report(service: Service, user: User, query: UsageQuery) -> Report:
    with service.database.writing() as session:
        report = reports.request(session, user, query, units.now())
    service.send_report(report.id)
    return reports.shown(report)


@_router.get("/usage/reports/{report_id}")
def read_report(service: Service, user: User, report_id: str) -> Report:
    with service.database.reading() as session:
        return reports.shown(reports.find(session, user, report_id))


@_router.get("/usage/reports/{report_id}/{form}")
def download_report(service: Service, user: User, report_id: str, form: Literal["csv", "json"]) -> Response:
    with service.database.reading() as session:
        report = reports.find(session, user, report_id)
    if report.state != reports.READY:
        raise ProblemError(409, f"The report is {report.state}.", report.message or "Ask again in a moment.")
    if form == "csv":
        return Response(report.as_csv, media_type="text/csv")
    return Response(report.as_json, media_type="application/json")


def _edit(
    service: _Service,
    user: UserRow,
    edit: wire.Edit | wire.TreeEdit,
    change: Callable[[Budgets], Budgets],
    dry_run: bool,
) -> wire.EditResult:
    with service.database.writing() as session:
        result = edit_tree(session, user, edit, change, dry_run)
    if result.applied:
        service.bell.ring()
    return result

"""Defines the budget service's internal routes. The API's routes of the same paths document them for users."""

from collections.abc import Callable
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from sqlmodel import col, select

from allot_budget.accounting import reports, standings
from allot_budget.accounting.usage import usage
from allot_budget.approvals import proposals, time_requests
from allot_budget.approvals.proposals import Mode, propose
from allot_budget.edits import applying, dated_edits, overrides
from allot_budget.edits.differences import could_make
from allot_budget.previews import tasks
from allot_budget.service import BudgetService, Service, User
from allot_budget.worker.tasks import BUILD_REPORT
from allot_protocol.base import units
from allot_protocol.base.fields import BudgetPath
from allot_protocol.base.paging import Page, Paging
from allot_protocol.base.problems import ProblemError
from allot_protocol.models import budget_edits as wire
from allot_protocol.models import budget_files
from allot_protocol.models import budgets as budget_views
from allot_protocol.models.people import Memberships
from allot_protocol.models.previews import Preview
from allot_protocol.models.time_requests import Approval, Decision, NewTimeRequest, TimeRequest, TimeRequestFilter
from allot_protocol.models.usage import Report, Usage, UsageQuery
from allot_store.budget_edits import (
    Budgets,
    after_changes,
    after_file,
    as_specs,
    current_version,
    load_budgets,
    patches,
)
from allot_store.db import page_of
from allot_store.repositories import lock_site
from allot_store.tables import DatedEditRow, RevisionRow, TimeRequestRow, UserRow

router = APIRouter(prefix="/v1")


@router.get("/budgets")
def list_budgets(service: Service, cluster: str | None = None, all_clusters: bool = False) -> budget_views.Budgets:
    with service.database.reading() as session:
        return standings.standings(session, cluster, units.now(), all_clusters=all_clusters)


@router.get("/budgets/curve")
def read_curve(service: Service, budget: BudgetPath, cluster: str | None = None) -> budget_views.StandingCurve:
    with service.database.reading() as session:
        return standings.curve(session, budget, cluster, units.now())


@router.get("/budgets/tree")
def export_tree(service: Service) -> budget_files.TreeFile:
    with service.database.reading() as session:
        return budget_files.TreeFile(version=current_version(session), budgets=as_specs(load_budgets(session)))


@router.put("/budgets/tree")
def replace_tree(
    service: Service, user: User, edit: wire.TreeEdit, dry_run: bool, preview: bool = False
) -> wire.EditResult:
    return _edit(service, user, edit, lambda old: after_file(old, edit.budgets), _mode(dry_run, preview))


@router.post("/budgets/edits")
def change_tree(service: Service, user: User, edit: wire.Edit, dry_run: bool, preview: bool = False) -> wire.EditResult:
    mode = _mode(dry_run, preview)
    return _edit(service, user, edit, lambda old: after_changes(old, edit.changes), mode)


@router.post("/budgets/edits/{version}/revert")
def revert(
    service: Service, user: User, version: int, terms: wire.EditTerms, dry_run: bool, preview: bool
) -> wire.EditResult:
    mode = _mode(dry_run, preview)
    return service.edit(mode, lambda session: proposals.revert(session, user, terms, version, mode, units.now()))


@router.put("/memberships", status_code=204)
def follow_groups(service: Service, user: User, wanted: Memberships) -> None:
    """Makes a person's memberships match their groups at sign-in. The API does not expose this route."""
    changes: list[wire.Change] = [wire.AddMember(op="add_member", path=path, user=user.name) for path in wanted.joins]
    changes += [wire.RemoveMember(op="remove_member", path=path, user=user.name) for path in wanted.leaves]
    with service.database.writing() as session:
        lock_site(session)
        edit = applying.validate_edit(session, None, old := load_budgets(session), after_changes(old, changes), {})
        if edit.differences:
            overrides.make_permanent(session, applying.store(session, edit, "sign-in", f"the groups of {user.name}"))
    service.bell.ring()


@router.get("/budgets/edits")
def list_edits(service: Service, user: User, paging: Annotated[Paging, Query()]) -> Page[wire.Revision]:
    with service.database.reading() as session:
        rows, cursor = page_of(session, select(RevisionRow), col(RevisionRow.version), paging)
        budgets = load_budgets(session)
    items = [
        wire.Revision(
            **row.model_dump(exclude={"at"}),
            at=units.to_datetime(row.at),
            revertible=bool(row.patch),
            yours_to_undo=could_make(user, budgets, patches.stored(row.patch or [])),
        )
        for row in rows
    ]
    return Page(items=items, next=cursor)


@router.get("/budgets/dated-edits")
def list_dated_edits(service: Service, user: User, paging: Annotated[Paging, Query()]) -> Page[wire.DatedEdit]:
    with service.database.reading() as session:
        rows, cursor = page_of(session, select(DatedEditRow), col(DatedEditRow.id), paging)
        budgets = load_budgets(session)
    items = [dated_edits.as_view(row) for row in rows]
    for item, row in zip(items, rows, strict=True):
        item.yours_to_undo = dated_edits.may_cancel(user, budgets, row)
    return Page(items=items, next=cursor)


@router.post("/budgets/dated-edits/{number}/cancel")
def cancel_dated_edit(service: Service, user: User, number: int) -> wire.DatedEdit:
    with service.database.writing() as session:
        cancelled = dated_edits.cancel(session, user, number)
    service.bell.ring()
    return cancelled


@router.patch("/budgets/dated-edits/{number}")
def move_end(service: Service, user: User, number: int, end: wire.NewEnd) -> wire.DatedEdit:
    with service.database.writing() as session:
        return dated_edits.move_end(session, user, number, end, units.now())


@router.get("/budgets/previews/{preview_id}")
def read_preview(service: Service, user: User, preview_id: str) -> Preview:
    with service.database.reading() as session:
        return tasks.find(session, user, preview_id)


@router.get("/budgets/requests")
def list_requests(service: Service, wanted: Annotated[TimeRequestFilter, Query()]) -> Page[TimeRequest]:
    query = select(TimeRequestRow).where(*([TimeRequestRow.state == time_requests.OPEN] if wanted.open else []))
    with service.database.reading() as session:
        rows, cursor = page_of(session, query, col(TimeRequestRow.id), wanted)
        return Page(items=time_requests.as_views(session, rows), next=cursor)


@router.post("/budgets/requests", status_code=201)
def ask_for_time(service: Service, user: User, request: NewTimeRequest) -> TimeRequest:
    with service.database.writing() as session:
        return time_requests.ask(session, user, request, units.now())


@router.get("/budgets/requests/{number}")
def read_request(service: Service, number: int) -> TimeRequest:
    with service.database.reading() as session:
        return time_requests.as_views(session, [time_requests.find(session, number)])[0]


@router.post("/budgets/requests/{number}/approve")
def approve_request(
    service: Service, user: User, number: int, decision: Decision, dry_run: bool, preview: bool
) -> Approval:
    mode = _mode(dry_run, preview)
    return service.edit(mode, lambda session: time_requests.approve(session, user, number, decision, mode, units.now()))


@router.post("/budgets/requests/{number}/decline")
def decline_request(service: Service, user: User, number: int, decision: Decision) -> TimeRequest:
    with service.database.writing() as session:
        return time_requests.decline(session, user, number, decision.note)


@router.get("/usage")
def read_usage(service: Service, query: Annotated[UsageQuery, Query()]) -> Usage:
    with service.database.reading() as session:
        return usage(session, query, units.now())


@router.post("/usage/reports", status_code=202)
def request_report(service: Service, user: User, query: UsageQuery) -> Report:
    with service.database.writing() as session:
        report = reports.request(session, user, query, units.now())
    service.send(BUILD_REPORT, report.id)
    return reports.as_view(report)


@router.get("/usage/reports/{report_id}")
def read_report(service: Service, user: User, report_id: str) -> Report:
    with service.database.reading() as session:
        return reports.as_view(reports.find(session, user, report_id))


@router.get("/usage/reports/{report_id}/{form}")
def download_report(service: Service, user: User, report_id: str, form: Literal["csv", "json"]) -> Response:
    with service.database.reading() as session:
        report = reports.find(session, user, report_id)
    if report.state != reports.READY:
        raise ProblemError(409, f"The report is {report.state}.", report.message or "Ask again in a moment.")
    if form == "csv":
        return Response(report.as_csv, media_type="text/csv")
    return Response(report.as_json, media_type="application/json")


def _mode(dry_run: bool, preview: bool) -> Mode:
    return Mode.PREVIEW if preview else Mode.DRY_RUN if dry_run else Mode.APPLY


def _edit(
    service: BudgetService, user: UserRow, terms: wire.EditTerms, change: Callable[[Budgets], Budgets], mode: Mode
) -> wire.EditResult:
    return service.edit(mode, lambda session: propose(session, user, terms, change, mode, units.now()))

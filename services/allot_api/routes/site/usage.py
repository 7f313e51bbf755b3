"""Defines the routes for usage reports, all of which the budget service answers."""

from typing import Annotated, Literal

from fastapi import APIRouter, Path, Query, Response

from allot_api.context import Person, Services
from allot_protocol.models.usage import Report, Usage, UsageQuery

router = APIRouter(prefix="/usage", tags=["usage"])

_ReportId = Annotated[str, Path(pattern="^[0-9a-z]{1,64}$")]


@router.get("", response_model=Usage)
def read_usage(services: Services, user: Person, query: Annotated[UsageQuery, Query()]) -> Response:
    """Read the GPU time that was used, entitled, owed and delivered. Repeat `by` to group by several things."""
    return services.budgets.ask(user, "GET", "/usage", **query.model_dump(mode="json"))


@router.post("/reports", status_code=202, response_model=Report)
def request_usage_report(services: Services, user: Person, query: UsageQuery) -> Response:
    """Have the worker build a usage report, as CSV and JSON. It is kept for seven days."""
    return services.budgets.ask(user, "POST", "/usage/reports", query)


@router.get("/reports/{report_id}", response_model=Report)
def read_usage_report(services: Services, user: Person, report_id: _ReportId) -> Response:
    """Check whether a usage report is ready."""
    return services.budgets.ask(user, "GET", f"/usage/reports/{report_id}")


@router.get("/reports/{report_id}/{form}", response_model=Usage, responses={200: {"content": {"text/csv": {}}}})
def download_usage_report(
    services: Services, user: Person, report_id: _ReportId, form: Literal["csv", "json"]
) -> Response:
    """Download a usage report. It answers 409 until the report is ready."""
    return services.budgets.ask(user, "GET", f"/usage/reports/{report_id}/{form}")

"""Defines the routes for budgets, their edits and requests for time, all of which the budget service answers."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Response

from allot_api.context import Person, Services
from allot_protocol.base.fields import Name
from allot_protocol.base.paging import Page, Paging
from allot_protocol.models.budget_edits import DatedEdit, Edit, EditResult, EditTerms, NewEnd, Revision, TreeEdit
from allot_protocol.models.budget_files import TreeFile
from allot_protocol.models.budgets import Budgets
from allot_protocol.models.previews import Preview
from allot_protocol.models.time_requests import Approval, Decision, NewTimeRequest, TimeRequest, TimeRequestFilter

router = APIRouter(prefix="/budgets", tags=["budgets"])

_DryRun = Annotated[bool, Query(description="Check the edit and show its differences, but store nothing.")]
_Preview = Annotated[bool, Query(description="A dry run that also has the worker simulate the edit.")]
_AllClusters = Annotated[bool, Query(description="Add the same for every other cluster.")]
_Id = Annotated[str, Path(pattern="^[0-9]{1,18}$")]


@router.get("", response_model=Budgets)
def list_budgets(
    services: Services,
    user: Person,
    cluster: Annotated[Name | None, Query(description="The cluster that the figures are for.")] = None,
    all_clusters: _AllClusters = False,
) -> Response:
    """List the budget tree, depth first, with each budget's share, use and standing in one cluster, the first by
    default."""
    return services.budgets.ask(user, "GET", "/budgets", cluster=cluster, all_clusters=all_clusters)


@router.post("/edits", response_model=EditResult)
def edit_budgets(
    services: Services, user: Person, edit: Edit, dry_run: _DryRun = False, preview: _Preview = False
) -> Response:
    """Apply a list of changes to the budgets.

    It answers 409 if the tree is no longer at the version that the edit names.
    """
    return services.budgets.ask(user, "POST", "/budgets/edits", edit, dry_run=dry_run, preview=preview)


@router.get("/edits", response_model=Page[Revision])
def list_budget_edits(services: Services, user: Person, paging: Annotated[Paging, Query()]) -> Response:
    """List the history of edits to the budgets, newest first."""
    return services.budgets.ask(user, "GET", "/budgets/edits", **paging.model_dump())


@router.post("/edits/{version}/revert", response_model=EditResult)
def revert_budget_edit(
    services: Services,
    user: Person,
    version: Annotated[str, Path(pattern="^[0-9]{1,9}$")],
    terms: EditTerms | None = None,
    dry_run: _DryRun = False,
    preview: _Preview = False,
) -> Response:
    """Undo one edit, and keep the later ones. It answers 409 if one of those changed the same thing."""
    path = f"/budgets/edits/{version}/revert"
    return services.budgets.ask(user, "POST", path, terms or EditTerms(), dry_run=dry_run, preview=preview)


@router.get("/tree", response_model=TreeFile)
def export_budgets(services: Services, user: Person) -> Response:
    """Export the whole budget tree, in the form that replacing it takes."""
    return services.budgets.ask(user, "GET", "/budgets/tree")


@router.put("/tree", response_model=EditResult)
def replace_budgets(
    services: Services, user: Person, edit: TreeEdit, dry_run: _DryRun = False, preview: _Preview = False
) -> Response:
    """Make the budget tree equal to this one. A manager needs rights only for what differs."""
    return services.budgets.ask(user, "PUT", "/budgets/tree", edit, dry_run=dry_run, preview=preview)


@router.get("/previews/{preview_id}", response_model=Preview)
def read_preview(
    services: Services, user: Person, preview_id: Annotated[str, Path(pattern="^[0-9a-z]{1,64}$")]
) -> Response:
    """Read the simulation of an edit. Ask again until it is ready. It is kept for a day."""
    return services.budgets.ask(user, "GET", f"/budgets/previews/{preview_id}")


@router.get("/dated-edits", response_model=Page[DatedEdit])
def list_dated_edits(services: Services, user: Person, paging: Annotated[Paging, Query()]) -> Response:
    """List the edits that were given `since` or `until`."""
    return services.budgets.ask(user, "GET", "/budgets/dated-edits", **paging.model_dump())


@router.patch("/dated-edits/{edit_id}", response_model=DatedEdit)
def move_end_of_dated_edit(services: Services, user: Person, edit_id: _Id, end: NewEnd) -> Response:
    """Change when a dated edit is undone."""
    return services.budgets.ask(user, "PATCH", f"/budgets/dated-edits/{edit_id}", end)


@router.post("/dated-edits/{edit_id}/cancel", response_model=DatedEdit)
def cancel_dated_edit(services: Services, user: Person, edit_id: _Id) -> Response:
    """Cancel a dated edit. One that has begun is undone now. The request may be repeated."""
    return services.budgets.ask(user, "POST", f"/budgets/dated-edits/{edit_id}/cancel")


@router.get("/requests", response_model=Page[TimeRequest])
def list_time_requests(services: Services, user: Person, wanted: Annotated[TimeRequestFilter, Query()]) -> Response:
    """List the requests for more GPU time, newest first."""
    return services.budgets.ask(user, "GET", "/budgets/requests", **wanted.model_dump())


@router.post("/requests", status_code=201, response_model=TimeRequest)
def ask_for_time(services: Services, user: Person, request: NewTimeRequest) -> Response:
    """Ask for more GPU time for a budget that you may charge, or for one above it."""
    return services.budgets.ask(user, "POST", "/budgets/requests", request)


@router.get("/requests/{request_id}", response_model=TimeRequest)
def read_time_request(services: Services, user: Person, request_id: _Id) -> Response:
    """Read one request for more GPU time."""
    return services.budgets.ask(user, "GET", f"/budgets/requests/{request_id}")


@router.post("/requests/{request_id}/approve", response_model=Approval)
def approve_time_request(
    services: Services,
    user: Person,
    request_id: _Id,
    decision: Decision | None = None,
    dry_run: _DryRun = False,
    preview: _Preview = False,
) -> Response:
    """Approve a request, which sets the share that comes to its GPUs at the expense of the budget's siblings.

    It answers 409 if that would leave a grant short at any time, unless `accept_cuts` is set. A dry run lists whom it
    cuts.
    """
    path = f"/budgets/requests/{request_id}/approve"
    return services.budgets.ask(user, "POST", path, decision or Decision(), dry_run=dry_run, preview=preview)


@router.post("/requests/{request_id}/decline", response_model=TimeRequest)
def decline_time_request(
    services: Services, user: Person, request_id: _Id, decision: Decision | None = None
) -> Response:
    """Decline a request for time, or withdraw your own."""
    return services.budgets.ask(user, "POST", f"/budgets/requests/{request_id}/decline", decision or Decision())

from typing import Annotated

from fastapi import APIRouter, Path, Query, Response

from allot_api.context import Person, Services
from allot_protocol.base.fields import Name
from allot_protocol.base.paging import Page, Paging
from allot_protocol.models.budgets import (
    Budgets,
    DatedEdit,
    Edit,
    EditResult,
    EditTerms,
    NewEnd,
    Revision,
    TreeEdit,
    TreeFile,
)
from allot_protocol.models.previews import Preview
from allot_protocol.models.time_requests import Approval, Decision, NewTimeRequest, TimeRequest, TimeRequestFilter

router = APIRouter(prefix="/budgets", tags=["budgets"])

_DryRun = Annotated[bool, Query(description="Check the edit and show its differences, but store nothing.")]
_Preview = Annotated[bool, Query(description="A dry run that also has the worker simulate the edit.")]
_AllClusters = Annotated[bool, Query(description="Add the same for every other cluster.")]
_Id = Annotated[str, Path(pattern="^[0-9]{1,18}$")]


@router.get("", response_model=Budgets)
def list_budgets(
    services: Services, user: Person, cluster: Name | None = None, all_clusters: _AllClusters = False
) -> Response:
    """The tree, depth first, with share, use and standing in one cluster: the first by default."""
    return services.budgets.ask(user, "GET", "/budgets", cluster=cluster, all_clusters=all_clusters)


@router.post("/edits", response_model=EditResult)
def edit_budgets(
    services: Services, user: Person, edit: Edit, dry_run: _DryRun = False, preview: _Preview = False
) -> Response:
    """409 if the tree is no longer at the version that the edit names."""
    return services.budgets.ask(user, "POST", "/budgets/edits", edit, dry_run=dry_run, preview=preview)


@router.get("/edits", response_model=Page[Revision])
def list_budget_edits(services: Services, user: Person, paging: Annotated[Paging, Query()]) -> Response:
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
    """Undo one edit, and keep the later ones. 409 if one of those changed the same thing."""
    path = f"/budgets/edits/{version}/revert"
    return services.budgets.ask(user, "POST", path, terms or EditTerms(), dry_run=dry_run, preview=preview)


@router.get("/tree", response_model=TreeFile)
def export_budgets(services: Services, user: Person) -> Response:
    return services.budgets.ask(user, "GET", "/budgets/tree")


@router.put("/tree", response_model=EditResult)
def replace_budgets(
    services: Services, user: Person, edit: TreeEdit, dry_run: _DryRun = False, preview: _Preview = False
) -> Response:
    """Make the tree equal to this one. A manager needs rights only for what differs."""
    return services.budgets.ask(user, "PUT", "/budgets/tree", edit, dry_run=dry_run, preview=preview)


@router.get("/previews/{preview_id}", response_model=Preview)
def read_preview(
    services: Services, user: Person, preview_id: Annotated[str, Path(pattern="^[0-9a-z]{1,64}$")]
) -> Response:
    """Ask again until it is ready. It is kept for a day."""
    return services.budgets.ask(user, "GET", f"/budgets/previews/{preview_id}")


@router.get("/dated-edits", response_model=Page[DatedEdit])
def list_dated_edits(services: Services, user: Person, paging: Annotated[Paging, Query()]) -> Response:
    """Those that were given `since` or `until`."""
    return services.budgets.ask(user, "GET", "/budgets/dated-edits", **paging.model_dump())


@router.patch("/dated-edits/{edit_id}", response_model=DatedEdit)
def move_end_of_dated_edit(services: Services, user: Person, edit_id: _Id, end: NewEnd) -> Response:
    return services.budgets.ask(user, "PATCH", f"/budgets/dated-edits/{edit_id}", end)


@router.post("/dated-edits/{edit_id}/cancel", response_model=DatedEdit)
def cancel_dated_edit(services: Services, user: Person, edit_id: _Id) -> Response:
    """One that has begun is undone now. May be repeated."""
    return services.budgets.ask(user, "POST", f"/budgets/dated-edits/{edit_id}/cancel")


@router.get("/requests", response_model=Page[TimeRequest])
def list_time_requests(services: Services, user: Person, wanted: Annotated[TimeRequestFilter, Query()]) -> Response:
    return services.budgets.ask(user, "GET", "/budgets/requests", **wanted.model_dump())


@router.post("/requests", status_code=201, response_model=TimeRequest)
def ask_for_time(services: Services, user: Person, request: NewTimeRequest) -> Response:
    """For a budget that one may charge, or one above it."""
    return services.budgets.ask(user, "POST", "/budgets/requests", request)


@router.get("/requests/{request_id}", response_model=TimeRequest)
def read_time_request(services: Services, user: Person, request_id: _Id) -> Response:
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
    """Sets the share that comes to those GPUs, at the expense of the budget's siblings.

    409 if that would leave a grant short at any time, unless `accept_cuts` is set. A dry run lists whom it cuts.
    """
    path = f"/budgets/requests/{request_id}/approve"
    return services.budgets.ask(user, "POST", path, decision or Decision(), dry_run=dry_run, preview=preview)


@router.post("/requests/{request_id}/decline", response_model=TimeRequest)
def decline_time_request(
    services: Services, user: Person, request_id: _Id, decision: Decision | None = None
) -> Response:
    """One's own is withdrawn."""
    return services.budgets.ask(user, "POST", f"/budgets/requests/{request_id}/decline", decision or Decision())

from typing import Annotated

from fastapi import APIRouter, Query, Response

from allot_api.context import Person, Services
from allot_protocol.budgets import Budgets, Edit, EditResult, Revision, TreeEdit, TreeFile
from allot_protocol.fields import Name
from allot_protocol.paging import Page, Paging

router = APIRouter(prefix="/budgets", tags=["budgets"])

_DryRun = Annotated[bool, Query(description="Check the edit and show its differences, but store nothing.")]


@router.get("", response_model=Budgets)
def list_budgets(services: Services, user: Person, cluster: Name | None = None) -> Response:
    """The tree, depth first, with share, use and standing in one cluster: the first by default."""
    return services.budgets.ask(user, "GET", "/budgets", cluster=cluster)


@router.post("/edits", response_model=EditResult)
def edit_budgets(services: Services, user: Person, edit: Edit, dry_run: _DryRun = False) -> Response:
    """Takes effect at once. 409 if the tree is no longer at the version that the edit names."""
    return services.budgets.ask(user, "POST", "/budgets/edits", edit, dry_run=dry_run)


@router.get("/edits", response_model=Page[Revision])
def list_budget_edits(services: Services, user: Person, paging: Annotated[Paging, Query()]) -> Response:
    return services.budgets.ask(user, "GET", "/budgets/edits", **paging.model_dump())


@router.get("/tree", response_model=TreeFile)
def export_budgets(services: Services, user: Person) -> Response:
    return services.budgets.ask(user, "GET", "/budgets/tree")


@router.put("/tree", response_model=EditResult)
def replace_budgets(services: Services, user: Person, edit: TreeEdit, dry_run: _DryRun = False) -> Response:
    """Make the tree equal to this one. A manager needs rights only for what differs."""
    return services.budgets.ask(user, "PUT", "/budgets/tree", edit, dry_run=dry_run)

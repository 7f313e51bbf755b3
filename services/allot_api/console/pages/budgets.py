"""The tree, with the visitor's draft laid over it. Each form adds one change to the draft."""

from functools import partial

from fastapi import Response

from allot_api.console.framework import drafts
from allot_api.console.framework.forms import validated
from allot_api.console.framework.paging import Part
from allot_api.console.framework.visit import Visit, answer
from allot_api.console.parts import budget_forms, budget_rows, dated_shares
from allot_api.routes.site.budgets import edit_budgets, replace_budgets
from allot_protocol.base.problems import ProblemError
from allot_protocol.models import budgets as wire
from allot_store.budget_edits import Budgets, after_changes, as_specs, patches

_ROWS = 150


def show(visit: Visit) -> Response:
    cluster, query, is_laid_over = visit.cluster, visit.query, True
    try:
        tree = patches.applied(visit.budgets, visit.draft)
    except ProblemError:
        tree, is_laid_over = visit.budgets, False
    top = tree.tree.budgets.get(query["under"])
    top = None if top is None or top.archived else top
    rows = (
        budget_rows.rows_matching(tree, query["q"])
        if query["q"]
        else budget_rows.rows_under(tree, top.id if top else None)
    )
    gpus = budget_rows.gpus_of(visit, tree, cluster)
    standings = service = outage = None
    try:
        standings, service = budget_rows.standings(visit, cluster), budget_rows.service(visit, cluster)
    except ProblemError as refusal:
        outage = str(refusal)
    return visit.show(
        "budgets.html",
        tree=tree,
        top=top,
        part=Part(rows, query.page(), _ROWS),
        gpus=gpus,
        gpus_before=budget_rows.gpus_of(visit, visit.budgets, cluster) if visit.draft else gpus,
        altered={each.budget for each in visit.draft},
        has_clashes=not is_laid_over or bool(drafts.clashes(visit.budgets, visit.draft)),
        standings=standings,
        service=service,
        outage=outage,
        managed=[visit.budgets.by_path[path] for path in visit.budgets.paths_of(visit.user.name, "manager")],
        window=visit.settings.core_policy().window / 1000,
        entries=partial(budget_forms.entries, tree),
        dated=dated_shares.of_cluster(visit, cluster),
        manages=lambda budget: visit.user.admin or _manages(visit, tree, budget),
    )


def _manages(visit: Visit, tree: Budgets, budget: str | None) -> bool:
    """Only to choose which controls to offer."""
    return Budgets(tree.tree, visit.budgets.roles).manages(visit.user.name, budget)


def _add_to_the_draft(visit: Visit) -> Response:
    form, key, drafted = visit.form, visit.form["subject"], patches.applied(visit.budgets, visit.draft)
    if key not in drafted.by_path.values() and (key or form["action"] != "create"):
        raise ProblemError(409, "That budget has been archived meanwhile.", "The history says by whom.")
    change = budget_forms.change_of(drafted, key, form)
    seen = budget_forms.as_it_was_seen(drafted, key, form, change) if key else {}
    warning = _check(visit, change, wanted := _after(drafted, change))
    draft = drafts.redrafted(visit.budgets, visit.draft, wanted, {(key, name): old for name, old in seen.items()})
    with visit.services.database.writing() as session:
        drafts.save(session, visit.user.name, draft)
    if isinstance(change, wire.Archive):
        return visit.done(f"Your draft archives {change.path}. {warning}", visit.url(edit=None))
    return visit.done(warning, visit.url(edit=None) if isinstance(change, wire.Create) else None)


def _after(drafted: Budgets, change: wire.Change) -> Budgets:
    try:
        return after_changes(drafted, [change])
    except ProblemError as refusal:
        if refusal.problem.status == 409:
            refusal.problem.field = "parent" if isinstance(change, wire.Move) else "name"
        raise


def _check(visit: Visit, change: wire.Change, wanted: Budgets) -> str:
    """Refuses what is wrong in itself. Returns a warning for what dates or further changes could mend."""
    try:
        if not _passes_alone(visit, change):
            tree = validated(wire.TreeEdit, version=visit.version, budgets=as_specs(wanted))
            answer(wire.EditResult, replace_budgets(visit.services, visit.user, tree, dry_run=True))
    except ProblemError as refusal:
        if refusal.problem.field in ("move_jobs", "version"):
            return ""
        is_misspelt = isinstance(change, wire.SetRegions) and set(change.regions) - set(visit.settings.region_names)
        if refusal.problem.status != 409 and (refusal.problem.field != "regions" or is_misspelt):
            raise
        return f"It is in your draft, which needs dates or another change. {refusal.cause}"
    return ""


def _passes_alone(visit: Visit, change: wire.Change) -> bool:
    """On a large tree that is much quicker to find out."""
    if isinstance(change, wire.RemoveMember) or any(each.is_structural for each in visit.draft):
        return False
    edit = wire.Edit(version=visit.version, changes=[change])
    return edit_budgets(visit.services, visit.user, edit, dry_run=True).status_code < 400


ACTIONS = dict.fromkeys(budget_forms.CHANGES, _add_to_the_draft)

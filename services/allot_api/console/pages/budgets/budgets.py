"""Shows the budget tree with the user's draft applied to it. Each form adds one change to the draft."""

from functools import partial

from fastapi import Response

from allot_api.console.framework import drafts
from allot_api.console.framework.forms import validated
from allot_api.console.framework.page_context import PageContext, parse_response
from allot_api.console.framework.paging import ListPage
from allot_api.console.parts import budget_forms, budget_rows, dated_shares
from allot_api.routes.site.budgets import edit_budgets, replace_budgets
from allot_protocol.base.problems import ProblemError
from allot_protocol.models import budget_edits as wire
from allot_store.budget_edits import Budgets, after_changes, as_specs, patches

_ROWS = 150


def show(ctx: PageContext) -> Response:
    cluster, query, is_laid_over = ctx.cluster, ctx.query, True
    try:
        tree = patches.applied(ctx.budgets, ctx.draft)
    except ProblemError:
        tree, is_laid_over = ctx.budgets, False
    top = tree.tree.budgets.get(query["under"])
    top = None if top is None or top.archived else top
    rows = (
        budget_rows.rows_matching(tree, query["q"])
        if query["q"]
        else budget_rows.rows_under(tree, top.id if top else None)
    )
    gpus = budget_rows.gpus_of(ctx, tree, cluster)
    standings = service = outage = None
    try:
        standings, service = budget_rows.standings(ctx, cluster), budget_rows.service(ctx, cluster)
    except ProblemError as refusal:
        outage = str(refusal)
    return ctx.show(
        "budgets.html",
        tree=tree,
        top=top,
        part=ListPage(rows, query.page(), _ROWS),
        gpus=gpus,
        gpus_before=budget_rows.gpus_of(ctx, ctx.budgets, cluster) if ctx.draft else gpus,
        altered={each.budget for each in ctx.draft},
        has_clashes=not is_laid_over or bool(drafts.conflicts(ctx.budgets, ctx.draft)),
        standings=standings,
        service=service,
        outage=outage,
        managed=[ctx.budgets.by_path[path] for path in ctx.budgets.paths_of(ctx.user.name, "manager")],
        window=ctx.settings.core_policy().window / 1000,
        entries=partial(budget_forms.entries, tree),
        dated=dated_shares.of_cluster(ctx, cluster),
        manages=lambda budget: ctx.user.admin or _manages(ctx, tree, budget),
    )


def _manages(ctx: PageContext, tree: Budgets, budget: str | None) -> bool:
    """Decides which controls to offer. The budget service checks the real rights."""
    return Budgets(tree.tree, ctx.budgets.roles).manages(ctx.user.name, budget)


def _add_to_the_draft(ctx: PageContext) -> Response:
    form, key, drafted = ctx.form, ctx.form["subject"], patches.applied(ctx.budgets, ctx.draft)
    if key not in drafted.by_path.values() and (key or form["action"] != "create"):
        raise ProblemError(409, "That budget has been archived meanwhile.", "The history says by whom.")
    change = budget_forms.change_of(drafted, key, form)
    seen = budget_forms.values_seen(drafted, key, form, change) if key else {}
    warning = _check(ctx, change, wanted := _after(drafted, change))
    draft = drafts.updated(ctx.budgets, ctx.draft, wanted, {(key, name): old for name, old in seen.items()})
    with ctx.services.database.writing() as session:
        drafts.save(session, ctx.user.name, draft)
    if isinstance(change, wire.Archive):
        return ctx.done(f"Your draft archives {change.path}. {warning}", ctx.url(edit=None))
    return ctx.done(warning, ctx.url(edit=None) if isinstance(change, wire.Create) else None)


def _after(drafted: Budgets, change: wire.Change) -> Budgets:
    try:
        return after_changes(drafted, [change])
    except ProblemError as refusal:
        if refusal.problem.status == 409:
            refusal.problem.field = "parent" if isinstance(change, wire.Move) else "name"
        raise


def _check(ctx: PageContext, change: wire.Change, wanted: Budgets) -> str:
    """Refuses a change that is wrong in itself. Returns a warning for one that dates or further changes could mend."""
    try:
        if not _passes_alone(ctx, change):
            tree = validated(wire.TreeEdit, version=ctx.version, budgets=as_specs(wanted))
            parse_response(wire.EditResult, replace_budgets(ctx.services, ctx.user, tree, dry_run=True))
    except ProblemError as refusal:
        if refusal.problem.field in ("move_jobs", "version"):
            return ""
        is_misspelt = isinstance(change, wire.SetRegions) and set(change.regions) - set(ctx.settings.region_names)
        if refusal.problem.status != 409 and (refusal.problem.field != "regions" or is_misspelt):
            raise
        return f"It is in your draft, which needs dates or another change. {refusal.cause}"
    return ""


def _passes_alone(ctx: PageContext, change: wire.Change) -> bool:
    """Says whether the change is valid without the draft, which is much quicker to find out on a large tree."""
    if isinstance(change, wire.RemoveMember) or any(each.is_structural for each in ctx.draft):
        return False
    edit = wire.Edit(version=ctx.version, changes=[change])
    return edit_budgets(ctx.services, ctx.user, edit, dry_run=True).status_code < 400


ACTIONS = dict.fromkeys(budget_forms.CHANGES, _add_to_the_draft)

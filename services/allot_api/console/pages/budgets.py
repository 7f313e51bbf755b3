"""The tree, with the visitor's draft laid over it. Each form adds one change to the draft."""

from collections.abc import Callable

from fastapi import Response

from allot_api.console import budget_rows, drafts
from allot_api.console.forms import given, validated
from allot_api.console.paging import Part
from allot_api.console.serving import Handler
from allot_api.console.visit import Visit, answer
from allot_api.routes.budgets import edit_budgets, replace_budgets
from allot_protocol import budgets as wire
from allot_protocol.calendars import CalendarSpec
from allot_protocol.fields import checked_name
from allot_protocol.problems import ProblemError
from allot_store import budget_changes, budget_patches
from allot_store.budget_rules import rules_of
from allot_store.budget_tree import Budgets

_ROWS = 150


def show(visit: Visit) -> Response:
    cluster, query, is_laid_over = visit.cluster, visit.query, True
    try:
        tree = budget_patches.applied(visit.budgets, visit.draft)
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
        has_clashes=not is_laid_over or bool(budget_patches.clashes(visit.budgets, visit.draft)),
        standings=standings,
        service=service,
        outage=outage,
        managed=[visit.budgets.by_path[path] for path in visit.budgets.paths_of(visit.user.name, "manager")],
        window=visit.settings.core_policy().window / 1000,
        rules_of=rules_of,
        manages=lambda budget: visit.user.admin or _manages(visit, tree, budget),
    )


def _manages(visit: Visit, tree: Budgets, budget: str | None) -> bool:
    """Only to choose which controls to offer."""
    return Budgets(tree.tree, visit.budgets.roles).manages(visit.user.name, budget)


def _drafting(change_of: Callable[[Visit, str], wire.Change]) -> Handler:
    def act(visit: Visit) -> Response:
        subject, drafted = visit.form["subject"], budget_patches.applied(visit.budgets, visit.draft)
        if subject and subject not in drafted.by_path.values():
            raise ProblemError(409, "That budget has been archived meanwhile.", "The history says by whom.")
        change = change_of(visit, subject and drafted.tree.path(subject))
        _check(visit, change, wanted := _after(drafted, change))
        seen = {(subject, _share_aspect(visit)): visit.form.number("was")} if "was" in visit.form else {}
        with visit.services.database.writing() as session:
            drafts.save(session, visit.user.name, drafts.redrafted(visit.budgets, visit.draft, wanted, {**seen}))
        if isinstance(change, wire.Archive):
            return visit.done(f"Your draft archives {change.path}.", visit.url(edit=None))
        return visit.done(to=visit.url(edit=None) if isinstance(change, wire.Create) else None)

    return act


def _after(drafted: Budgets, change: wire.Change) -> Budgets:
    try:
        return budget_changes.after_changes(drafted, [change])
    except ProblemError as refusal:
        if refusal.problem.status == 409:
            refusal.problem.field = "parent" if isinstance(change, wire.Move) else "name"
        raise


def _check(visit: Visit, change: wire.Change, wanted: Budgets) -> None:
    """By a dry run: of the change alone, if it can stand alone. Where jobs should go is asked with the whole draft."""
    try:
        if isinstance(change, wire.RemoveMember) or any(each.is_structural for each in visit.draft):
            tree = validated(wire.TreeEdit, version=visit.version, budgets=budget_changes.as_specs(wanted))
            answer(wire.EditResult, replace_budgets(visit.services, visit.user, tree, dry_run=True))
        else:
            edit = wire.Edit(version=visit.version, changes=[change])
            answer(wire.EditResult, edit_budgets(visit.services, visit.user, edit, dry_run=True))
    except ProblemError as refusal:
        if refusal.problem.field not in ("move_jobs", "version"):
            raise


def _share_aspect(visit: Visit) -> str:
    return budget_patches.SHARE_IN + visit.form["cluster"] if visit.form["cluster"] else budget_patches.SHARE


def _set_share(visit: Visit, path: str) -> wire.Change:
    share, cluster = visit.form.number("share"), visit.form["cluster"] or None
    return validated(wire.SetShare, op="set_share", path=path, share=share, cluster=cluster)


def _set_cap(visit: Visit, path: str) -> wire.Change:
    return validated(wire.SetCap, op="set_cap", path=path, cap=visit.form.number("cap"))


def _set_regions(visit: Visit, path: str) -> wire.Change:
    regions = [name.strip() for name in visit.form["regions"].split(",") if name.strip()]
    return validated(wire.SetRegions, op="set_regions", path=path, regions=regions)


def _set_calendar(visit: Visit, path: str) -> wire.Change:
    form, calendar = visit.form, None
    if form["zone"]:
        week = given(zone=form["zone"], hours=form["hours"], boost=form.number("boost"))
        calendar = validated(CalendarSpec, **week, weekend=form.names("weekend"), holidays=form.names("holidays"))
    return validated(wire.SetCalendar, op="set_calendar", path=path, calendar=calendar)


def _set_order(visit: Visit, path: str) -> wire.Change:
    return validated(wire.SetOrder, op="set_order", path=path, order=visit.form["order"] or None)


def _rename(visit: Visit, path: str) -> wire.Change:
    return validated(wire.Rename, op="rename", path=path, name=visit.form["name"])


def _move(visit: Visit, path: str) -> wire.Change:
    return validated(wire.Move, op="move", path=path, parent=visit.form["parent"] or None)


def _create(visit: Visit, parent: str) -> wire.Change:
    try:
        name, share = checked_name(visit.form["name"]), visit.form.number("share")
    except ValueError as error:
        raise ProblemError(422, f"{error}.", "Choose another.", "name") from None
    return validated(wire.Create, op="create", path=f"{parent}/{name}", share=1 if share is None else share)


def _add_person(visit: Visit, path: str) -> wire.Change:
    return validated(wire.AddMember, op="add_member", path=path, user=visit.form["user"], role=visit.form["role"])


def _remove_person(visit: Visit, path: str) -> wire.Change:
    return validated(wire.RemoveMember, op="remove_member", path=path, user=visit.form["user"])


ACTIONS = {
    "share": _drafting(_set_share),
    "cluster_share": _drafting(_set_share),
    "cap": _drafting(_set_cap),
    "regions": _drafting(_set_regions),
    "calendar": _drafting(_set_calendar),
    "order": _drafting(_set_order),
    "rename": _drafting(_rename),
    "move": _drafting(_move),
    "create": _drafting(_create),
    "add_person": _drafting(_add_person),
    "remove_person": _drafting(_remove_person),
    "archive": _drafting(lambda _, path: validated(wire.Archive, op="archive", path=path)),
}

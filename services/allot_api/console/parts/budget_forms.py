"""Defines the forms that edit a budget: the values that they start with, and the change that each stands for."""

from collections.abc import Callable
from typing import Any

from allot_api.console.framework.filters import exact
from allot_api.console.framework.forms import Form, given, validated
from allot_protocol.base.fields import checked_name
from allot_protocol.base.problems import ProblemError
from allot_protocol.models import budget_edits as wire
from allot_protocol.models.calendars import CalendarSpec
from allot_store.budget_edits import CALENDAR, Budgets, rules_of
from allot_store.budget_edits.patches import CAP, NAME, PARENT, ROLE_OF, SHARE, SHARE_IN, aspects
from allot_store.repositories import digest

ChangeOf = Callable[[Form, str], wire.Change]


def entries(budgets: Budgets, key: str, action: str, cluster: str = "") -> dict[str, str]:
    """Returns the budget's present values as the form for `action` shows them, by field."""
    budget = budgets.tree.budgets[key]
    match action:
        case "share" | "cluster_share":
            return {"share": exact(budget.cluster_shares.get(cluster) if cluster else budget.share)}
        case "rename":
            return {"name": budget.name}
        case "move":
            return {"parent": budgets.tree.path(key).rpartition("/")[0]}
        case "cap":
            return {"cap": exact(budget.cap)}
        case "regions":
            return {"regions": ", ".join(budget.regions)}
        case "order":
            return {"order": str(budget.order or "")}
        case "calendar":
            week = rules_of(budget).get(CALENDAR, {"weekend": ["sat", "sun"]})
            lists = {name: ", ".join(week.get(name, [])) for name in ("weekend", "holidays")}
            return (
                {name: week.get(name, "") for name in ("zone", "hours")} | lists | {"boost": exact(week.get("boost"))}
            )
        case "add_person":
            return {"roles": " ".join(f"{name}:{role}" for name, role in sorted(budgets.roles.get(key, {}).items()))}
        case "archive":
            below = [sorted(aspects(budgets, each).items()) for each in sorted(budgets.below(key))]
            return {"subtree": digest(repr(below))[:12]}
    return {}


def change_of(budgets: Budgets, key: str, form: Form) -> wire.Change:
    """Returns the change that a form asks for. `key` is the budget's id, and is empty for a new budget at the top."""
    now = entries(budgets, key, form["action"], form["cluster"]) if key else {}
    # A share box is sent only when it has been changed, and a calendar that is gone has nothing to keep.
    is_meant_whole = form["action"] == "share" or now.get("zone") == ""
    return CHANGES[form["action"]](
        form if is_meant_whole else form.with_current_values(now), key and budgets.tree.path(key)
    )


def values_seen(budgets: Budgets, key: str, form: Form, change: wire.Change) -> dict[str, Any]:
    """Returns the values that the form showed for what the change sets, where the budget may differ from them now."""
    now = entries(budgets, key, form["action"], form["cluster"])
    if isinstance(change, wire.AddMember | wire.RemoveMember):
        roles = dict(each.partition(":")[::2] for each in form.names("saw-roles"))
        return {ROLE_OF + change.user: roles.get(change.user)} if "saw-roles" in form else {}
    if not form.is_stale(now):
        return {}
    if isinstance(change, wire.Archive):
        cause = f"{change.path}, or a budget below it, was edited after you opened this page."
        raise ProblemError(409, cause, "Look at it, and archive it again if you still mean to.", "expected.subtree")
    if isinstance(change, wire.Move):
        if (above := form["saw-parent"]) and above not in budgets.by_path:
            cause = f"{above} has been renamed, moved or archived, and this budget is now {change.path}."
            raise ProblemError(409, cause, "Move it again if you still mean to.", "expected.parent")
        return {PARENT: budgets.by_path.get(above)}
    seen = CHANGES[form["action"]](form.as_seen(), change.path).model_dump(mode="json")
    if isinstance(change, wire.SetShare):
        return {SHARE_IN + change.cluster if change.cluster else SHARE: seen[SHARE]}
    aspect = NAME if isinstance(change, wire.Rename) else change.op.removeprefix("set_")
    return {aspect: seen[aspect] if aspect == CAP else seen[aspect] or None}


def _set_share(form: Form, path: str) -> wire.Change:
    share, cluster = form.number("share"), form["cluster"] or None
    return validated(wire.SetShare, op="set_share", path=path, share=share, cluster=cluster)


def _set_calendar(form: Form, path: str) -> wire.Change:
    calendar = None
    if form["zone"]:
        week = given(zone=form["zone"], hours=form["hours"], boost=form.number("boost"))
        calendar = validated(CalendarSpec, **week, weekend=form.names("weekend"), holidays=form.names("holidays"))
    elif form.typed("saw-zone", "unknown") == "" and any(
        form[n] and form.is_changed(n) for n in ("hours", "boost", "holidays")
    ):
        raise ProblemError(422, "A calendar needs a time zone.", "Fill it in.", "zone")
    return validated(wire.SetCalendar, op="set_calendar", path=path, calendar=calendar)


def _create(form: Form, parent: str) -> wire.Change:
    try:
        name, share = checked_name(form["name"]), form.number("share")
    except ValueError as error:
        raise ProblemError(422, f"{error}.", "Choose another.", "name") from None
    return validated(wire.Create, op="create", path=f"{parent}/{name}", share=1 if share is None else share)


CHANGES: dict[str, ChangeOf] = {
    "share": _set_share,
    "cluster_share": _set_share,
    "cap": lambda form, path: validated(wire.SetCap, op="set_cap", path=path, cap=form.number("cap")),
    "regions": lambda form, path: validated(
        wire.SetRegions, op="set_regions", path=path, regions=form.phrases("regions")
    ),
    "calendar": _set_calendar,
    "order": lambda form, path: validated(wire.SetOrder, op="set_order", path=path, order=form["order"] or None),
    "rename": lambda form, path: validated(wire.Rename, op="rename", path=path, name=form["name"]),
    "move": lambda form, path: validated(wire.Move, op="move", path=path, parent=form["parent"] or None),
    "create": _create,
    "add_person": lambda form, path: validated(
        wire.AddMember, op="add_member", path=path, user=form["user"], role=form["role"]
    ),
    "remove_person": lambda form, path: validated(wire.RemoveMember, op="remove_member", path=path, user=form["user"]),
    "archive": lambda _, path: validated(wire.Archive, op="archive", path=path),
}

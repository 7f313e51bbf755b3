"""Shows the user's draft with its conflicts and consequences, and previews or applies it."""

import re
from typing import NamedTuple

from fastapi import Response

from allot_api.console.framework import drafts
from allot_api.console.framework.confirmations import Confirmation
from allot_api.console.framework.forms import validated
from allot_api.console.framework.page_context import PageContext, parse_response
from allot_api.console.framework.rendering import link
from allot_api.console.framework.serving import with_confirmation
from allot_api.console.parts import budget_rows
from allot_api.routes.site.budgets import list_budget_edits, read_preview, replace_budgets
from allot_core.api.units import count
from allot_protocol.base.paging import Page, Paging
from allot_protocol.base.problems import ProblemError
from allot_protocol.models.budget_edits import EditResult, Revision, TreeEdit
from allot_protocol.models.previews import Preview
from allot_store.budget_edits import Budgets, as_specs, patches
from allot_store.budget_edits.patches import NAME, PRESENT, Alteration, Patch

_MOST_SHIFTS = 40


class DraftChange(NamedTuple):
    """Describes one change of the draft as a row of the table."""

    key: str
    path: str
    aspect: str
    before: str
    after: str
    theirs: str | None
    """If someone else has changed the same field since, this is their value."""


class GpuChange(NamedTuple):
    """Says how the draft changes a budget's GPUs in one cluster."""

    path: str
    cluster: str
    before: float
    after: float


def _drafted(ctx: PageContext) -> tuple[Budgets, str | None]:
    """Returns the tree with the draft applied. If that fails, it returns the present tree and the reason."""
    try:
        return patches.applied(ctx.budgets, ctx.draft), None
    except ProblemError as refusal:
        return ctx.budgets, str(refusal)


def _back(ctx: PageContext) -> str:
    """Returns the URL of the budgets' page, for the cluster and the part of the tree that the user came from."""
    return link("/budgets", cluster=ctx.query["cluster"], under=ctx.query["under"])


def show(ctx: PageContext) -> Response:
    drafted, obstacle = _drafted(ctx)
    entries = _entries(ctx.budgets, drafted, ctx.draft)
    has_clashes = bool(obstacle or any(entry.theirs for entry in entries))
    shifts = _shifts(ctx, drafted)
    return ctx.show(
        "draft.html",
        entries=entries,
        tree_url=_back(ctx),
        obstacle=obstacle,
        has_clashes=has_clashes,
        revisions=_revisions_about(ctx, {e.path for e in entries if e.theirs}) if has_clashes else [],
        shifts=shifts[:_MOST_SHIFTS],
        more_shifts=len(shifts[_MOST_SHIFTS:]),
        former_leaves=drafts.former_leaves(ctx.budgets, drafted),
        leaves=drafted.leaves,
        preview=preview_in(ctx),
        is_stale=ctx.query["of"] not in ("", _basis(ctx)),
    )


def preview_in(ctx: PageContext) -> Preview | None:
    if not ((preview_id := ctx.query["preview"]).isascii() and preview_id.isalnum()):
        return None
    try:
        return parse_response(Preview, read_preview(ctx.services, ctx.user, preview_id))
    except ProblemError as refusal:
        if refusal.problem.status == 404:
            return None
        raise


def _entries(current: Budgets, drafted: Budgets, draft: Patch) -> list[DraftChange]:
    """Returns the table's rows. A new budget has one row, and one more for each of its terms that was set."""
    clashes, names = drafts.conflicts(current, draft), {e.budget: e.after for e in draft if e.aspect == NAME}

    def entry(each: Alteration) -> DraftChange:
        is_new, now = each.budget not in current.tree.budgets, patches.aspects(current, each.budget)
        tree = drafted.tree if is_new else current.tree
        theirs = patches.in_words(current, each.aspect, now.get(each.aspect)) if now.get(PRESENT) else "archived"
        before = "none" if is_new else patches.in_words(current, each.aspect, each.before)
        if each.aspect == PRESENT and each in clashes:
            edited = [aspect for aspect in each.before | now if each.before.get(aspect) != now.get(aspect)]
            before, theirs = (
                ", ".join(f"{aspect} {patches.in_words(current, aspect, terms.get(aspect))}" for aspect in edited)
                for terms in (each.before, now)
            )
        return DraftChange(
            f"{each.budget} {each.aspect}",
            tree.path(each.budget) if each.budget in tree.budgets else names[each.budget],
            "budget" if each.aspect == PRESENT else each.aspect,
            before,
            "new" if is_new and each.aspect == PRESENT else patches.in_words(drafted, each.aspect, each.after),
            theirs if each in clashes else None,
        )

    return [entry(e) for e in draft if e.budget in current.tree.budgets or e.aspect == PRESENT or not e.is_structural]


def _shifts(ctx: PageContext, drafted: Budgets) -> list[GpuChange]:
    shifts = []
    for cluster in ctx.settings.cluster_names if ctx.draft else []:
        before, after = (budget_rows.gpus_of(ctx, tree, cluster) for tree in (ctx.budgets, drafted))
        changed = (key for key in drafted.tree.lineage if abs(after[key] - before.get(key, 0)) > 1e-6)
        shifts += [GpuChange(drafted.tree.path(key), cluster, before.get(key, 0), after[key]) for key in changed]
    return shifts if len(shifts) <= _MOST_SHIFTS else sorted(shifts, key=lambda each: -abs(each.after - each.before))


def _basis(ctx: PageContext) -> str:
    return f"{ctx.version}-{ctx.draft_hash}"


def _revisions_about(ctx: PageContext, paths: set[str]) -> list[Revision]:
    """Returns the latest revisions that name the paths, or the latest of all if none does."""
    latest = parse_response(Page[Revision], list_budget_edits(ctx.services, ctx.user, Paging(limit=50))).items
    about = [each for each in latest if paths.intersection(re.split(r"[\s:]+", " ".join(each.differences)))]
    return about[: len(paths)] or latest[:3]


def _send(ctx: PageContext, *, preview: bool) -> EditResult:
    if drafts.conflicts(ctx.budgets, ctx.draft):
        raise ProblemError(409, "Someone else has changed the same thing.", "Choose between the two versions first.")
    if ctx.form["seen"] not in ("", ctx.draft_hash):
        raise ProblemError(409, "Your draft changed after you opened this page.", "Read it above, and try again.")
    form, drafted = ctx.form, patches.applied(ctx.budgets, ctx.draft)
    fields = {path: f"move-{key}" for path, key in drafts.former_leaves(ctx.budgets, drafted).items()}
    edit = validated(
        TreeEdit,
        version=ctx.version,
        budgets=as_specs(drafted),
        note=form["note"],
        since=form.moment("since", ctx.zone),
        until=form.moment("until", ctx.zone),
        move_jobs={path: form[field] for path, field in fields.items() if form[field]},
    )
    try:
        return parse_response(EditResult, replace_budgets(ctx.services, ctx.user, edit, preview=preview))
    except ProblemError as refusal:
        if refusal.problem.field != "move_jobs":
            raise
        named = set(re.split(r"[\s',]+", refusal.cause))
        at_fault = next((field for path, field in fields.items() if named & {path, form[field] or path}), None)
        raise ProblemError(refusal.problem.status, refusal.cause, "Name a leaf for its jobs.", at_fault) from None


def _preview(ctx: PageContext) -> Response:
    result = _send(ctx, preview=True)
    typed = {name: value for name, value in ctx.form.pairs if name not in ("csrf", "key", "action", "subject", "seen")}
    typed |= {name: ctx.query[name] for name in ("cluster", "under")}
    typed |= {"preview": result.preview or "", "of": _basis(ctx)}
    notice = "" if result.preview else "The tree is already like that."
    return ctx.done(notice, link("/budgets/draft", **typed) + "#preview")


def _apply(ctx: PageContext) -> Response:
    result = _send(ctx, preview=False)
    _keep(ctx, [])
    if result.dated and not result.applied:
        return ctx.done("The edit is saved, and begins at its date.", "/history")
    notice = f"Applied. The tree is now at version {result.version}." if result.applied else "Nothing had to change."
    return ctx.done(notice, _back(ctx))


def _drop(ctx: PageContext) -> Response:
    """Removes one change from the draft. Removing a new budget also removes its terms and the new budgets in it."""
    budget, _, aspect = ctx.form["subject"].partition(" ")
    if budget in ctx.budgets.tree.budgets or aspect not in (PRESENT, patches.SHARE):
        return _keep(ctx, [each for each in ctx.draft if each.subject != (budget, aspect)])
    gone, parents = {budget}, [each for each in ctx.draft if each.aspect == patches.PARENT]
    for _ in parents:
        gone |= {each.budget for each in parents if each.after in gone and each.budget not in ctx.budgets.tree.budgets}
    return _keep(ctx, [e for e in ctx.draft if e.budget not in gone and not (e in parents and e.after in gone)])


def _keep_mine(ctx: PageContext) -> Response:
    """Resolves a conflict in the draft's favour, but only against the other value that the page showed."""
    entries = _entries(ctx.budgets, _drafted(ctx)[0], ctx.draft)
    if any(e.key == ctx.form["subject"] and ctx.form.is_stale({"theirs": e.theirs or ""}) for e in entries):
        raise ProblemError(409, "It was changed again after you opened this page.", "Choose again.", "expected.theirs")
    subject = ctx.form["subject"].partition(" ")[::2]
    draft = [e._replace(before=drafts.value_now(ctx.budgets, e)) if e.subject == subject else e for e in ctx.draft]
    return _keep(ctx, draft)


def _confirm_discarding(ctx: PageContext) -> Confirmation | None:
    entries = _entries(ctx.budgets, _drafted(ctx)[0], ctx.draft)
    lines = [f"{each.path}: {each.aspect} {each.after}" for each in entries]
    return Confirmation(f"Discard {count(len(lines), 'change')}", "This cannot be undone.", lines) if lines else None


def _discard(ctx: PageContext) -> Response:
    _keep(ctx, [])
    return ctx.done("The draft was discarded.", _back(ctx))


def _keep(ctx: PageContext, draft: Patch) -> Response:
    with ctx.services.database.writing() as session:
        drafts.save(session, ctx.user.name, draft)
    return ctx.done(to=ctx.url(preview=None, of=None))


ACTIONS = {
    "preview": _preview,
    "apply": _apply,
    "drop": _drop,
    "insist": _keep_mine,
    "discard": with_confirmation(_confirm_discarding, _discard),
}

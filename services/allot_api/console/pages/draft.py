"""The draft as a whole: its clashes with others' edits, its consequences, and applying it."""

import re
from typing import NamedTuple

from fastapi import Response

from allot_api.console.framework import drafts
from allot_api.console.framework.effects import Effect
from allot_api.console.framework.forms import validated
from allot_api.console.framework.rendering import link
from allot_api.console.framework.serving import shown_first
from allot_api.console.framework.visit import Visit, answer
from allot_api.console.parts import budget_rows
from allot_api.routes.site.budgets import list_budget_edits, read_preview, replace_budgets
from allot_core.base.formatting import count
from allot_protocol.base.paging import Page, Paging
from allot_protocol.base.problems import ProblemError
from allot_protocol.models.budgets import EditResult, Revision, TreeEdit
from allot_protocol.models.previews import Preview
from allot_store.budget_edits import Budgets, as_specs, patches
from allot_store.budget_edits.patches import NAME, PRESENT, Alteration, Patch

_MOST_SHIFTS = 40


class Entry(NamedTuple):
    key: str
    path: str
    aspect: str
    before: str
    after: str
    theirs: str | None
    """What someone else has made of it since."""


class Shift(NamedTuple):
    path: str
    cluster: str
    before: float
    after: float


def _drafted(visit: Visit) -> tuple[Budgets, str | None]:
    """The tree with the draft, or else without it and with what is in the way."""
    try:
        return patches.applied(visit.budgets, visit.draft), None
    except ProblemError as refusal:
        return visit.budgets, str(refusal)


def _back(visit: Visit) -> str:
    """In the cluster and the part of the tree that the visitor came from."""
    return link("/budgets", cluster=visit.query["cluster"], under=visit.query["under"])


def show(visit: Visit) -> Response:
    drafted, obstacle = _drafted(visit)
    entries = _entries(visit.budgets, drafted, visit.draft)
    has_clashes = bool(obstacle or any(entry.theirs for entry in entries))
    shifts = _shifts(visit, drafted)
    return visit.show(
        "draft.html",
        entries=entries,
        tree_url=_back(visit),
        obstacle=obstacle,
        has_clashes=has_clashes,
        revisions=_revisions_about(visit, {e.path for e in entries if e.theirs}) if has_clashes else [],
        shifts=shifts[:_MOST_SHIFTS],
        more_shifts=len(shifts[_MOST_SHIFTS:]),
        former_leaves=drafts.former_leaves(visit.budgets, drafted),
        leaves=drafted.leaves,
        preview=preview_in(visit),
        is_stale=visit.query["of"] not in ("", _basis(visit)),
    )


def preview_in(visit: Visit) -> Preview | None:
    if not ((preview_id := visit.query["preview"]).isascii() and preview_id.isalnum()):
        return None
    try:
        return answer(Preview, read_preview(visit.services, visit.user, preview_id))
    except ProblemError as refusal:
        if refusal.problem.status == 404:
            return None
        raise


def _entries(current: Budgets, drafted: Budgets, draft: Patch) -> list[Entry]:
    """A new budget is one entry, with those of its terms that were set."""
    clashes, names = drafts.clashes(current, draft), {e.budget: e.after for e in draft if e.aspect == NAME}

    def entry(each: Alteration) -> Entry:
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
        return Entry(
            f"{each.budget} {each.aspect}",
            tree.path(each.budget) if each.budget in tree.budgets else names[each.budget],
            "budget" if each.aspect == PRESENT else each.aspect,
            before,
            "new" if is_new and each.aspect == PRESENT else patches.in_words(drafted, each.aspect, each.after),
            theirs if each in clashes else None,
        )

    return [entry(e) for e in draft if e.budget in current.tree.budgets or e.aspect == PRESENT or not e.is_structural]


def _shifts(visit: Visit, drafted: Budgets) -> list[Shift]:
    shifts = []
    for cluster in visit.settings.cluster_names if visit.draft else []:
        before, after = (budget_rows.gpus_of(visit, tree, cluster) for tree in (visit.budgets, drafted))
        changed = (key for key in drafted.tree.lineage if abs(after[key] - before.get(key, 0)) > 1e-6)
        shifts += [Shift(drafted.tree.path(key), cluster, before.get(key, 0), after[key]) for key in changed]
    return shifts if len(shifts) <= _MOST_SHIFTS else sorted(shifts, key=lambda each: -abs(each.after - each.before))


def _basis(visit: Visit) -> str:
    return f"{visit.version}-{visit.draft_mark}"


def _revisions_about(visit: Visit, paths: set[str]) -> list[Revision]:
    """The latest of all, if none names the paths."""
    latest = answer(Page[Revision], list_budget_edits(visit.services, visit.user, Paging(limit=50))).items
    about = [each for each in latest if paths.intersection(re.split(r"[\s:]+", " ".join(each.differences)))]
    return about[: len(paths)] or latest[:3]


def _send(visit: Visit, *, preview: bool) -> EditResult:
    if drafts.clashes(visit.budgets, visit.draft):
        raise ProblemError(409, "Someone else has changed the same thing.", "Choose between the two versions first.")
    if visit.form["seen"] not in ("", visit.draft_mark):
        raise ProblemError(409, "Your draft changed after you opened this page.", "Read it above, and try again.")
    form, drafted = visit.form, patches.applied(visit.budgets, visit.draft)
    fields = {path: f"move-{key}" for path, key in drafts.former_leaves(visit.budgets, drafted).items()}
    edit = validated(
        TreeEdit,
        version=visit.version,
        budgets=as_specs(drafted),
        note=form["note"],
        since=form.moment("since", visit.zone),
        until=form.moment("until", visit.zone),
        move_jobs={path: form[field] for path, field in fields.items() if form[field]},
    )
    try:
        return answer(EditResult, replace_budgets(visit.services, visit.user, edit, preview=preview))
    except ProblemError as refusal:
        if refusal.problem.field != "move_jobs":
            raise
        named = set(re.split(r"[\s',]+", refusal.cause))
        at_fault = next((field for path, field in fields.items() if named & {path, form[field] or path}), None)
        raise ProblemError(refusal.problem.status, refusal.cause, "Name a leaf for its jobs.", at_fault) from None


def _preview(visit: Visit) -> Response:
    result = _send(visit, preview=True)
    typed = {
        name: value for name, value in visit.form.pairs if name not in ("csrf", "key", "action", "subject", "seen")
    }
    typed |= {name: visit.query[name] for name in ("cluster", "under")}
    typed |= {"preview": result.preview or "", "of": _basis(visit)}
    notice = "" if result.preview else "The tree is already like that."
    return visit.done(notice, link("/budgets/draft", **typed) + "#preview")


def _apply(visit: Visit) -> Response:
    result = _send(visit, preview=False)
    _keep(visit, [])
    if result.dated and not result.applied:
        return visit.done("The edit is saved, and begins at its date.", "/history")
    notice = f"Applied. The tree is now at version {result.version}." if result.applied else "Nothing had to change."
    return visit.done(notice, _back(visit))


def _drop(visit: Visit) -> Response:
    """A new budget takes along all that the draft says of it, or puts in it."""
    budget, _, aspect = visit.form["subject"].partition(" ")
    if budget in visit.budgets.tree.budgets or aspect not in (PRESENT, patches.SHARE):
        return _keep(visit, [each for each in visit.draft if each.subject != (budget, aspect)])
    gone, parents = {budget}, [each for each in visit.draft if each.aspect == patches.PARENT]
    for _ in parents:
        gone |= {
            each.budget for each in parents if each.after in gone and each.budget not in visit.budgets.tree.budgets
        }
    return _keep(visit, [e for e in visit.draft if e.budget not in gone and not (e in parents and e.after in gone)])


def _insist(visit: Visit) -> Response:
    """Only over the value of theirs that the page showed."""
    entries = _entries(visit.budgets, _drafted(visit)[0], visit.draft)
    if any(e.key == visit.form["subject"] and visit.form.is_behind({"theirs": e.theirs or ""}) for e in entries):
        raise ProblemError(409, "It was changed again after you opened this page.", "Choose again.", "expected.theirs")
    subject = visit.form["subject"].partition(" ")[::2]
    draft = [e._replace(before=drafts.value_now(visit.budgets, e)) if e.subject == subject else e for e in visit.draft]
    return _keep(visit, draft)


def _effect_of_discarding(visit: Visit) -> Effect | None:
    entries = _entries(visit.budgets, _drafted(visit)[0], visit.draft)
    lines = [f"{each.path}: {each.aspect} {each.after}" for each in entries]
    return Effect(f"Discard {count(len(lines), 'change')}", "This cannot be undone.", lines) if lines else None


def _discard(visit: Visit) -> Response:
    _keep(visit, [])
    return visit.done("The draft was discarded.", _back(visit))


def _keep(visit: Visit, draft: Patch) -> Response:
    with visit.services.database.writing() as session:
        drafts.save(session, visit.user.name, draft)
    return visit.done(to=visit.url(preview=None, of=None))


ACTIONS = {
    "preview": _preview,
    "apply": _apply,
    "drop": _drop,
    "insist": _insist,
    "discard": shown_first(_effect_of_discarding, _discard),
}

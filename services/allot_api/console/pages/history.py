from contextlib import suppress

from fastapi import Response

from allot_api.console.framework import drafts
from allot_api.console.framework.effects import Choice, Effect
from allot_api.console.framework.forms import given, validated
from allot_api.console.framework.serving import shown_first
from allot_api.console.framework.visit import Visit, answer
from allot_api.routes.site.budgets import (
    cancel_dated_edit,
    list_budget_edits,
    list_dated_edits,
    move_end_of_dated_edit,
    revert_budget_edit,
)
from allot_core.base.formatting import count
from allot_core.base.policy import DAY
from allot_protocol.base.paging import Page, Paging
from allot_protocol.base.problems import ProblemError
from allot_protocol.base.units import from_datetime
from allot_protocol.models.budgets import DatedEdit, EditResult, EditTerms, End, NewEnd, Revision
from allot_store.budget_edits import Budgets, patches
from allot_store.repositories import live_jobs_by_budget
from allot_store.tables import RevisionRow


def show(visit: Visit) -> Response:
    paging = validated(Paging, limit=25, **given(cursor=visit.query["cursor"]))
    return visit.show(
        "history.html",
        revisions=answer(Page[Revision], list_budget_edits(visit.services, visit.user, paging)),
        dated=[
            each
            for each in _dated(visit)
            if each.state in ("pending", "active")
            or (each.message and from_datetime(each.until or each.since) > visit.now - 7 * DAY)
        ],
    )


def _dated(visit: Visit) -> list[DatedEdit]:
    return answer(Page[DatedEdit], list_dated_edits(visit.services, visit.user, Paging())).items


def _subject(visit: Visit, digits: int = 18) -> str:
    if not ((number := visit.form["subject"]).isascii() and number.isdecimal() and len(number) <= digits):
        raise ProblemError(404, "There is no such edit.", "Reload the page.")
    return number


def _reverted(visit: Visit, *, dry_run: bool) -> EditResult:
    version, fields = _subject(visit, digits=9), _fields_for_jobs(visit)
    moves = {path: visit.form[field] for path, field in fields.items() if visit.form[field]}
    terms = validated(EditTerms, version=visit.version, move_jobs=moves)
    return answer(EditResult, revert_budget_edit(visit.services, visit.user, version, terms, dry_run))


def _without_the_edit(visit: Visit) -> Budgets:
    """The tree as it is, if the edit cannot be undone. The budget service then says why."""
    with visit.services.database.reading() as session, suppress(ProblemError):
        revision = session.get(RevisionRow, int(_subject(visit, digits=9)))
        patch = patches.stored(revision.patch or []) if revision else []
        return patches.applied(visit.budgets, patches.undoing(patch))
    return visit.budgets


def _fields_for_jobs(visit: Visit) -> dict[str, str]:
    """By path, for each leaf with jobs that would no longer be one."""
    if not (leaves := drafts.former_leaves(visit.budgets, _without_the_edit(visit))):
        return {}
    with visit.services.database.reading() as session:
        busy = live_jobs_by_budget(session)
    return {path: f"move-{key}" for path, key in leaves.items() if key in busy}


def _effect_of_reverting(visit: Visit) -> Effect | None:
    button, fields = f"Revert version {visit.form['subject']}", _fields_for_jobs(visit)
    try:
        differences = _reverted(visit, dry_run=True).differences
    except ProblemError as refusal:
        if refusal.problem.field != "move_jobs" or not fields:
            raise
        leaves = _without_the_edit(visit).leaves
        own = [
            (path, path)
            for path, key in leaves.items()
            if visit.user.admin or visit.budgets.manages(visit.user.name, key)
        ]
        if not own:
            raise ProblemError(409, refusal.cause, "Wait for them, or cancel them.") from None
        choices = {field: Choice(f"The jobs of {path} go to", own) for path, field in fields.items()}
        return Effect(button, f"{refusal.cause} Say where they go, and you see the whole effect.", choices=choices)
    if not differences:
        return None
    archived = sum(line.startswith("-") for line in differences)
    loss = f" That archives {count(archived, 'budget')}, whatever was edited there since." if archived else ""
    summary = f"The tree changes as follows.{loss}"
    return Effect(button, summary, differences=differences)


def _revert(visit: Visit) -> Response:
    is_applied, version = _reverted(visit, dry_run=False).applied, visit.form["subject"]
    return visit.done(f"Version {version} is reverted." if is_applied else "That has been undone already.", "/history")


def _effect_of_cancelling(visit: Visit) -> Effect | None:
    for edit in _dated(visit):
        if edit.id == _subject(visit) and edit.yours_to_undo and edit.state == "active":
            summary = "These changes are undone now, except where a later edit has set the same thing."
            return Effect(f"End dated edit {edit.id}", summary, differences=edit.differences)
        if edit.id == _subject(visit) and edit.yours_to_undo and edit.state == "pending":
            return Effect(
                f"Cancel dated edit {edit.id}", "These changes will not be made.", differences=edit.differences
            )
    return None


def _cancel(visit: Visit) -> Response:
    cancelled = answer(DatedEdit, cancel_dated_edit(visit.services, visit.user, _subject(visit)))
    return visit.done(f"Dated edit {cancelled.id} is {cancelled.state}.")


def _prolong(visit: Visit) -> Response:
    if not (form := visit.form).is_touched("until"):
        return visit.done("Nothing was changed.")
    end = validated(NewEnd, until=form.moment("until", visit.zone))
    if "saw-until" in form:
        # The form has the end only to the minute, and without its offset.
        ends = (edit.until for edit in _dated(visit) if edit.id == _subject(visit) and edit.until)
        same = next(
            (each for each in ends if f"{each.astimezone(visit.zone):%Y-%m-%dT%H:%M}" == form["saw-until"]), None
        )
        end.expected = validated(End, until=same or form.as_seen().moment("until", visit.zone))
    edit = answer(DatedEdit, move_end_of_dated_edit(visit.services, visit.user, _subject(visit), end))
    return visit.done(f"Dated edit {edit.id} {'has a new end' if edit.until else 'will not be undone'}.")


ACTIONS = {
    "prolong": _prolong,
    "revert": shown_first(_effect_of_reverting, _revert),
    "cancel": shown_first(_effect_of_cancelling, _cancel),
}

"""Lists the revisions and dated edits of the budget tree, and reverts, prolongs or cancels them."""

from contextlib import suppress

from fastapi import Response

from allot_api.console.framework import drafts
from allot_api.console.framework.confirmations import Choice, Confirmation
from allot_api.console.framework.forms import given, validated
from allot_api.console.framework.page_context import PageContext, parse_response
from allot_api.console.framework.serving import with_confirmation
from allot_api.routes.site.budgets import (
    cancel_dated_edit,
    list_budget_edits,
    list_dated_edits,
    move_end_of_dated_edit,
    revert_budget_edit,
)
from allot_core.api.units import DAY, count
from allot_protocol.base.paging import Page, Paging
from allot_protocol.base.problems import ProblemError
from allot_protocol.base.units import from_datetime
from allot_protocol.models.budget_edits import DatedEdit, EditResult, EditTerms, End, NewEnd, Revision
from allot_store.budget_edits import Budgets, patches
from allot_store.repositories import live_jobs_by_budget
from allot_store.tables import RevisionRow


def show(ctx: PageContext) -> Response:
    paging = validated(Paging, limit=25, **given(cursor=ctx.query["cursor"]))
    return ctx.show(
        "history.html",
        revisions=parse_response(Page[Revision], list_budget_edits(ctx.services, ctx.user, paging)),
        dated=[
            each
            for each in _dated(ctx)
            if each.state in ("pending", "active")
            or (each.message and from_datetime(each.until or each.since) > ctx.now - 7 * DAY)
        ],
    )


def _dated(ctx: PageContext) -> list[DatedEdit]:
    return parse_response(Page[DatedEdit], list_dated_edits(ctx.services, ctx.user, Paging())).items


def _subject(ctx: PageContext, digits: int = 18) -> str:
    if not ((number := ctx.form["subject"]).isascii() and number.isdecimal() and len(number) <= digits):
        raise ProblemError(404, "There is no such edit.", "Reload the page.")
    return number


def _reverted(ctx: PageContext, *, dry_run: bool) -> EditResult:
    version, fields = _subject(ctx, digits=9), _fields_for_jobs(ctx)
    moves = {path: ctx.form[field] for path, field in fields.items() if ctx.form[field]}
    terms = validated(EditTerms, version=ctx.version, move_jobs=moves)
    return parse_response(EditResult, revert_budget_edit(ctx.services, ctx.user, version, terms, dry_run))


def _without_the_edit(ctx: PageContext) -> Budgets:
    """Returns the tree with the edit undone.

    If it cannot be, it returns the present tree, and the budget service then says why.
    """
    with ctx.services.database.reading() as session, suppress(ProblemError):
        revision = session.get(RevisionRow, int(_subject(ctx, digits=9)))
        patch = patches.stored(revision.patch or []) if revision else []
        return patches.applied(ctx.budgets, patches.undoing(patch))
    return ctx.budgets


def _fields_for_jobs(ctx: PageContext) -> dict[str, str]:
    """Returns a form field's name, by path, for each leaf with jobs that the revert would turn into no leaf."""
    if not (leaves := drafts.former_leaves(ctx.budgets, _without_the_edit(ctx))):
        return {}
    with ctx.services.database.reading() as session:
        busy = live_jobs_by_budget(session)
    return {path: f"move-{key}" for path, key in leaves.items() if key in busy}


def _confirm_reverting(ctx: PageContext) -> Confirmation | None:
    button, fields = f"Revert version {ctx.form['subject']}", _fields_for_jobs(ctx)
    try:
        differences = _reverted(ctx, dry_run=True).differences
    except ProblemError as refusal:
        if refusal.problem.field != "move_jobs" or not fields:
            raise
        leaves = _without_the_edit(ctx).leaves
        own = [
            (path, path) for path, key in leaves.items() if ctx.user.admin or ctx.budgets.manages(ctx.user.name, key)
        ]
        if not own:
            raise ProblemError(409, refusal.cause, "Wait for them, or cancel them.") from None
        choices = {field: Choice(f"The jobs of {path} go to", own) for path, field in fields.items()}
        return Confirmation(
            button, f"{refusal.cause} Say where they go, and you see the whole effect.", choices=choices
        )
    if not differences:
        return None
    archived = sum(line.startswith("-") for line in differences)
    loss = f" That archives {count(archived, 'budget')}, whatever was edited there since." if archived else ""
    summary = f"The tree changes as follows.{loss}"
    return Confirmation(button, summary, differences=differences)


def _revert(ctx: PageContext) -> Response:
    is_applied, version = _reverted(ctx, dry_run=False).applied, ctx.form["subject"]
    return ctx.done(f"Version {version} is reverted." if is_applied else "That has been undone already.", "/history")


def _confirm_cancelling(ctx: PageContext) -> Confirmation | None:
    for edit in _dated(ctx):
        if edit.id == _subject(ctx) and edit.yours_to_undo and edit.state == "active":
            summary = "These changes are undone now, except where a later edit has set the same thing."
            return Confirmation(f"End dated edit {edit.id}", summary, differences=edit.differences)
        if edit.id == _subject(ctx) and edit.yours_to_undo and edit.state == "pending":
            return Confirmation(
                f"Cancel dated edit {edit.id}", "These changes will not be made.", differences=edit.differences
            )
    return None


def _cancel(ctx: PageContext) -> Response:
    cancelled = parse_response(DatedEdit, cancel_dated_edit(ctx.services, ctx.user, _subject(ctx)))
    return ctx.done(f"Dated edit {cancelled.id} is {cancelled.state}.")


def _prolong(ctx: PageContext) -> Response:
    if not (form := ctx.form).is_changed("until"):
        return ctx.done("Nothing was changed.")
    end = validated(NewEnd, until=form.moment("until", ctx.zone))
    if "saw-until" in form:
        # The form has the end only to the minute, and without its offset.
        ends = (edit.until for edit in _dated(ctx) if edit.id == _subject(ctx) and edit.until)
        same = next((each for each in ends if f"{each.astimezone(ctx.zone):%Y-%m-%dT%H:%M}" == form["saw-until"]), None)
        end.expected = validated(End, until=same or form.as_seen().moment("until", ctx.zone))
    edit = parse_response(DatedEdit, move_end_of_dated_edit(ctx.services, ctx.user, _subject(ctx), end))
    return ctx.done(f"Dated edit {edit.id} {'has a new end' if edit.until else 'will not be undone'}.")


ACTIONS = {
    "prolong": _prolong,
    "revert": with_confirmation(_confirm_reverting, _revert),
    "cancel": with_confirmation(_confirm_cancelling, _cancel),
}

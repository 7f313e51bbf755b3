"""Defines the actions that plan and cancel maintenance windows, for every page that shows them."""

from datetime import datetime

from fastapi import Response

from allot_api.console.framework.confirmations import Choice, Confirmation
from allot_api.console.framework.forms import given, validated
from allot_api.console.framework.page_context import PageContext
from allot_api.console.framework.serving import Action, with_confirmation
from allot_api.context import as_admin
from allot_api.routes.site import maintenance as api
from allot_core.api.units import listed, moment
from allot_protocol.base.fields import Input, Moment
from allot_protocol.base.node_ranges import fold
from allot_protocol.base.problems import ProblemError
from allot_protocol.base.units import from_datetime
from allot_protocol.models.maintenance import NewWindow, Occurrence

_OCCURRENCES_OFFERED = 60


class _Chosen(Input):
    opens_at: Moment


def _new(ctx: PageContext) -> NewWindow:
    as_admin(ctx.user)
    form = ctx.form
    # Without names, it is for the cluster that the form names.
    where = {"nodes": form["nodes"].split()} if form["nodes"] else given(cluster=form["cluster"])
    when = given(at=form.moment("at", ctx.zone), repeat=form["repeat"], zone=form["repeat"] and form["zone"])
    if bool(form["at"]) == bool(form["repeat"]):
        raise ProblemError(422, "A window either opens once or repeats.", "Fill in one of the two.", "at")
    return validated(NewWindow, length=form.measure("length"), reason=form["reason"], **where, **when)


def _confirm_adding(ctx: PageContext) -> Confirmation:
    new = _new(ctx)
    first, late_jobs = api.preview_window(ctx.services, ctx.user, new)
    where = fold(new.nodes)[:200] or f"all of {new.cluster}"
    summary = f"No job runs on {where} at these times{', and at each further repeat' if new.repeat else ''}."
    summary += " Before each, a job starts there only if its protection ends in time."
    if late_jobs:
        summary += f" Protected beyond the first opening, and so not stopped for it: job {listed(late_jobs)}."
    lines = [f"From {_in_words(each.opens_at)} to {_in_words(each.closes_at)}" for each in first]
    return Confirmation(f"Plan a window on {where}", summary, lines)


def _in_words(time: datetime) -> str:
    return moment(from_datetime(time))


def _add(ctx: PageContext) -> Response:
    window = api.add_window(ctx.services, ctx.user, _new(ctx))
    return ctx.done(f"Window {window.id} is planned.", ctx.url(plan=None))


def _window(ctx: PageContext) -> str:
    """Returns the id of the window that the form is about, and refuses anyone but an admin."""
    as_admin(ctx.user)
    return ctx.form["subject"]


def _confirm_cancelling(ctx: PageContext) -> Confirmation:
    effect = api.preview_cancelling(ctx.services, window := _window(ctx), None)
    if effect.ends_repeats:
        return Confirmation(f"Cancel window {window} with all its repeats", effect.summary)
    return Confirmation(f"{'Close' if effect.closes_early else 'Cancel'} window {window}", effect.summary)


def _cancel(ctx: PageContext) -> Response:
    api.cancel_window(ctx.services, ctx.user, window := _window(ctx))
    return ctx.done(f"Window {window} is cancelled.")


def _choice_of_occurrence(ctx: PageContext) -> Confirmation:
    ahead = api.list_occurrences(ctx.services, ctx.user, window := _window(ctx), _OCCURRENCES_OFFERED).items
    options = [(each.opens_at.isoformat(), _label(ctx, each)) for each in ahead if not each.is_cancelled]
    if not (options or ctx.form["opens_at"]):
        raise ProblemError(409, f"None of the next occurrences of window {window} is left to cancel.", "")
    summary = "Its nodes go on working through that one. The others stay as they are."
    return Confirmation(
        f"Cancel one occurrence of window {window}", summary, choices={"opens_at": Choice("Opens", options)}
    )


def _label(ctx: PageContext, occurrence: Occurrence) -> str:
    is_open = from_datetime(occurrence.opens_at) <= ctx.now
    return f"{occurrence.opens_at.astimezone(ctx.zone):%a %Y-%m-%d %H:%M}{' (open, and closes at once)' * is_open}"


def _cancel_occurrence(ctx: PageContext) -> Response:
    opens_at = validated(_Chosen, opens_at=ctx.form["opens_at"]).opens_at
    api.cancel_occurrence(ctx.services, ctx.user, window := _window(ctx), opens_at)
    return ctx.done(f"Window {window} is cancelled for {opens_at.astimezone(ctx.zone):%a %Y-%m-%d %H:%M} alone.")


ACTIONS: dict[str, Action] = {
    "add_window": with_confirmation(_confirm_adding, _add),
    "cancel_window": with_confirmation(_confirm_cancelling, _cancel),
    "cancel_occurrence": with_confirmation(_choice_of_occurrence, _cancel_occurrence),
}

"""Planning and cancelling maintenance windows, from whichever page shows them."""

from datetime import datetime

from fastapi import Response

from allot_api.console.framework.effects import Choice, Effect
from allot_api.console.framework.forms import given, validated
from allot_api.console.framework.serving import Action, shown_first
from allot_api.console.framework.visit import Visit
from allot_api.context import as_admin
from allot_api.routes.site import maintenance as api
from allot_core.base.formatting import listed, moment
from allot_protocol.base.fields import Input, Moment
from allot_protocol.base.node_ranges import fold
from allot_protocol.base.problems import ProblemError
from allot_protocol.base.units import from_datetime
from allot_protocol.models.planned_work import NewWindow, Occurrence

_OCCURRENCES_OFFERED = 60


class _Chosen(Input):
    opens_at: Moment


def _new(visit: Visit) -> NewWindow:
    as_admin(visit.user)
    form = visit.form
    # Without names, it is for the cluster that the form names.
    where = {"nodes": form["nodes"].split()} if form["nodes"] else given(cluster=form["cluster"])
    when = given(at=form.moment("at", visit.zone), repeat=form["repeat"], zone=form["repeat"] and form["zone"])
    if bool(form["at"]) == bool(form["repeat"]):
        raise ProblemError(422, "A window either opens once or repeats.", "Fill in one of the two.", "at")
    return validated(NewWindow, length=form.measure("length"), reason=form["reason"], **where, **when)


def _effect_of_adding(visit: Visit) -> Effect:
    new = _new(visit)
    first, late_jobs = api.preview_window(visit.services, visit.user, new)
    where = fold(new.nodes)[:200] or f"all of {new.cluster}"
    summary = f"No job runs on {where} at these times{', and at each further repeat' if new.repeat else ''}."
    summary += " Before each, a job starts there only if its protection ends in time."
    if late_jobs:
        summary += f" Protected beyond the first opening, and so not stopped for it: job {listed(late_jobs)}."
    lines = [f"From {_in_words(each.opens_at)} to {_in_words(each.closes_at)}" for each in first]
    return Effect(f"Plan a window on {where}", summary, lines)


def _in_words(time: datetime) -> str:
    return moment(from_datetime(time))


def _add(visit: Visit) -> Response:
    window = api.add_window(visit.services, visit.user, _new(visit))
    return visit.done(f"Window {window.id} is planned.", visit.url(plan=None))


def _window(visit: Visit) -> str:
    """The id of the one that an admin's form is about."""
    as_admin(visit.user)
    return visit.form["subject"]


def _effect_of_cancelling(visit: Visit) -> Effect:
    effect = api.preview_cancelling(visit.services, window := _window(visit), None)
    if effect.ends_repeats:
        return Effect(f"Cancel window {window} with all its repeats", effect.summary)
    return Effect(f"{'Close' if effect.closes_early else 'Cancel'} window {window}", effect.summary)


def _cancel(visit: Visit) -> Response:
    api.cancel_window(visit.services, visit.user, window := _window(visit))
    return visit.done(f"Window {window} is cancelled.")


def _choice_of_occurrence(visit: Visit) -> Effect:
    ahead = api.list_occurrences(visit.services, visit.user, window := _window(visit), _OCCURRENCES_OFFERED).items
    options = [(each.opens_at.isoformat(), _label(visit, each)) for each in ahead if not each.is_cancelled]
    if not (options or visit.form["opens_at"]):
        raise ProblemError(409, f"None of the next occurrences of window {window} is left to cancel.", "")
    summary = "Its nodes go on working through that one. The others stay as they are."
    return Effect(f"Cancel one occurrence of window {window}", summary, choices={"opens_at": Choice("Opens", options)})


def _label(visit: Visit, occurrence: Occurrence) -> str:
    is_open = from_datetime(occurrence.opens_at) <= visit.now
    return f"{occurrence.opens_at.astimezone(visit.zone):%a %Y-%m-%d %H:%M}{' (open, and closes at once)' * is_open}"


def _cancel_occurrence(visit: Visit) -> Response:
    opens_at = validated(_Chosen, opens_at=visit.form["opens_at"]).opens_at
    api.cancel_occurrence(visit.services, visit.user, window := _window(visit), opens_at)
    return visit.done(f"Window {window} is cancelled for {opens_at.astimezone(visit.zone):%a %Y-%m-%d %H:%M} alone.")


ACTIONS: dict[str, Action] = {
    "add_window": shown_first(_effect_of_adding, _add),
    "cancel_window": shown_first(_effect_of_cancelling, _cancel),
    "cancel_occurrence": shown_first(_choice_of_occurrence, _cancel_occurrence),
}

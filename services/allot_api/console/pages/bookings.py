from fastapi import Response

from allot_api.admission.bookings import check_manages
from allot_api.console.framework.effects import Effect
from allot_api.console.framework.forms import given, validated
from allot_api.console.framework.serving import shown_first
from allot_api.console.framework.visit import Visit
from allot_api.routes.jobs import bookings as api
from allot_core.base.formatting import count, moment
from allot_protocol.base.units import from_datetime
from allot_protocol.jobs.bookings import BookingFilter, NewBooking
from allot_protocol.jobs.control import Cancel

_ROWS = 200


def show(visit: Visit) -> Response:
    services, user, budgets = visit.services, visit.user, visit.budgets

    def page_of(name: str) -> BookingFilter:
        return validated(BookingFilter, limit=_ROWS, live=not visit.query["ended"], **given(cursor=visit.query[name]))

    return visit.show(
        "bookings.html",
        bookings=api.list_bookings(services, user, page_of("cursor")),
        services=api.list_services(services, user, page_of("services")),
        managed=[path for path, key in budgets.leaves.items() if user.admin or budgets.manages(user.name, key)],
    )


def _add(visit: Visit) -> Response:
    form = visit.form
    period = {name: form.moment(name, visit.zone) for name in ("since", "until")}
    fields = given(gpus=form.number("gpus"), cluster=form["cluster"], **period)
    new = validated(NewBooking, budget=form["budget"], reason=form["reason"], **fields)
    booking = api.add_booking(visit.services, visit.user, new, form.idempotency_key)
    return visit.done(f"Booking {booking.id} is made. {booking.warning or ''}")


def _effect_of_cancelling(visit: Visit) -> Effect:
    booking = api.read_booking(visit.services, visit.user, visit.form["subject"])
    if booking.budget in visit.budgets.by_path:
        check_manages(visit.budgets, visit.user, visit.budgets.by_path[booking.budget])
    period = f"from {moment(from_datetime(booking.since))} until {moment(from_datetime(booking.until))}"
    summary = "Its GPUs go back to everyone. Jobs that run on them go on as any others."
    return Effect(
        f"Cancel booking {booking.id}", summary, [f"{count(booking.gpus, 'GPU')} for {booking.budget}, {period}"]
    )


def _cancel(visit: Visit) -> Response:
    booking = api.cancel_booking(visit.services, visit.user, visit.form["subject"])
    return visit.done(f"Booking {booking.id} is {booking.state}.")


def _effect_of_stopping(visit: Visit) -> Effect | None:
    service = api.read_service(visit.services, visit.user, visit.form["subject"])
    if not (visit.user.admin or visit.user.name == service.author):
        return None
    line = f"{service.name or 'unnamed'}: {count(service.replicas, 'replica')} for {service.budget}"
    ticks = (
        {} if service.author == visit.user.name else {"force": f"Break the protection of {service.author}'s replicas"}
    )
    return Effect(
        f"Stop service {service.id}", "Its replicas are stopped, and it cannot be resumed.", [line], ticks=ticks
    )


def _stop(visit: Visit) -> Response:
    service = api.stop_service(visit.services, visit.user, visit.form["subject"], Cancel(force="force" in visit.form))
    return visit.done(f"Service {service.id} is stopped.")


ACTIONS = {
    "add": _add,
    "cancel": shown_first(_effect_of_cancelling, _cancel),
    "stop": shown_first(_effect_of_stopping, _stop),
}

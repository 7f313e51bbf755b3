"""Lists bookings and services, and lets managers make and end them."""

from fastapi import Response

from allot_api.admission.bookings import check_manages
from allot_api.console.framework.confirmations import Confirmation
from allot_api.console.framework.forms import given, validated
from allot_api.console.framework.page_context import PageContext
from allot_api.console.framework.serving import with_confirmation
from allot_api.routes.jobs import bookings as api
from allot_core.api.units import count, moment
from allot_protocol.base.units import from_datetime
from allot_protocol.jobs.bookings import BookingFilter, NewBooking
from allot_protocol.jobs.control import Cancel

_ROWS = 200


def show(ctx: PageContext) -> Response:
    services, user, budgets = ctx.services, ctx.user, ctx.budgets

    def page_of(name: str) -> BookingFilter:
        return validated(BookingFilter, limit=_ROWS, live=not ctx.query["ended"], **given(cursor=ctx.query[name]))

    return ctx.show(
        "bookings.html",
        bookings=api.list_bookings(services, user, page_of("cursor")),
        services=api.list_services(services, user, page_of("services")),
        managed=[path for path, key in budgets.leaves.items() if user.admin or budgets.manages(user.name, key)],
    )


def _add(ctx: PageContext) -> Response:
    form = ctx.form
    period = {name: form.moment(name, ctx.zone) for name in ("since", "until")}
    fields = given(gpus=form.number("gpus"), cluster=form["cluster"], **period)
    new = validated(NewBooking, budget=form["budget"], reason=form["reason"], **fields)
    booking = api.add_booking(ctx.services, ctx.user, new, form.idempotency_key)
    return ctx.done(f"Booking {booking.id} is made. {booking.warning or ''}")


def _confirm_cancelling(ctx: PageContext) -> Confirmation:
    booking = api.read_booking(ctx.services, ctx.user, ctx.form["subject"])
    if booking.budget in ctx.budgets.by_path:
        check_manages(ctx.budgets, ctx.user, ctx.budgets.by_path[booking.budget])
    period = f"from {moment(from_datetime(booking.since))} until {moment(from_datetime(booking.until))}"
    summary = "Its GPUs go back to everyone. Jobs that run on them go on as any others."
    return Confirmation(
        f"Cancel booking {booking.id}", summary, [f"{count(booking.gpus, 'GPU')} for {booking.budget}, {period}"]
    )


def _cancel(ctx: PageContext) -> Response:
    booking = api.cancel_booking(ctx.services, ctx.user, ctx.form["subject"])
    return ctx.done(f"Booking {booking.id} is {booking.state}.")


def _confirm_stopping(ctx: PageContext) -> Confirmation | None:
    service = api.read_service(ctx.services, ctx.user, ctx.form["subject"])
    if not (ctx.user.admin or ctx.user.name == service.author):
        return None
    line = f"{service.name or 'unnamed'}: {count(service.replicas, 'replica')} for {service.budget}"
    ticks = {} if service.author == ctx.user.name else {"force": f"Break the protection of {service.author}'s replicas"}
    return Confirmation(
        f"Stop service {service.id}", "Its replicas are stopped, and it cannot be resumed.", [line], ticks=ticks
    )


def _stop(ctx: PageContext) -> Response:
    service = api.stop_service(ctx.services, ctx.user, ctx.form["subject"], Cancel(force="force" in ctx.form))
    return ctx.done(f"Service {service.id} is stopped.")


ACTIONS = {
    "add": _add,
    "cancel": with_confirmation(_confirm_cancelling, _cancel),
    "stop": with_confirmation(_confirm_stopping, _stop),
}

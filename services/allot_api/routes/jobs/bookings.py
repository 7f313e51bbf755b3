"""Defines the routes for guaranteed GPUs: bookings for a period, and services."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Header, Query
from sqlmodel import Session, col, select

from allot_api.admission import bookings
from allot_api.context import Person, Services
from allot_api.jobs import services as replica_sets
from allot_api.views.bookings import booking_views, service_views
from allot_protocol.base import units
from allot_protocol.base.fields import Label
from allot_protocol.base.paging import Page
from allot_protocol.jobs.bookings import Booking, BookingFilter, NewBooking, NewService, Service
from allot_protocol.jobs.control import Cancel
from allot_store import journal
from allot_store.budget_edits import is_live_booking
from allot_store.db import page_of
from allot_store.repositories import lock_site
from allot_store.tables import BookingRow

router = APIRouter(tags=["bookings"])

_Key = Annotated[Label | None, Header(description="Repeating it gives the same booking or service.")]


@router.post("/bookings", status_code=201)
def add_booking(services: Services, user: Person, new: NewBooking, idempotency_key: _Key = None) -> Booking:
    """Book GPUs for a leaf budget that you manage.

    It answers 409 if the budget would at any moment have more booked than its share.
    """
    with services.writing_with_outbox() as session:
        settings, budgets, now = lock_site(session), services.site_cache.budgets(session), units.now()
        store = partial(bookings.store_booking, session, settings, budgets, user, new, now)
        row = bookings.once(session, user, idempotency_key, new, store)
        (booking,) = booking_views(session, budgets.tree, [row], now)
    booking.warning = bookings.short_notice(settings.core_policy(), row, now)
    return booking


@router.get("/bookings")
def list_bookings(services: Services, _: Person, wanted: Annotated[BookingFilter, Query()]) -> Page[Booking]:
    """List everybody's bookings, newest first."""
    with services.database.reading() as session:
        rows, cursor = _page(session, wanted, of_services=False)
        tree = services.site_cache.budgets(session).tree
        return Page(items=booking_views(session, tree, rows, units.now()), next=cursor)


@router.get("/bookings/{booking_id}")
def read_booking(services: Services, _: Person, booking_id: str) -> Booking:
    """Read one booking."""
    with services.database.reading() as session:
        row = bookings.find(session, booking_id, is_service=False)
        return booking_views(session, services.site_cache.budgets(session).tree, [row], units.now())[0]


@router.post("/bookings/{booking_id}/cancel", status_code=202)
def cancel_booking(services: Services, user: Person, booking_id: str) -> Booking:
    """Cancel a booking. Jobs that run on its GPUs go on like any others. The request may be repeated."""
    with services.writing_with_outbox() as session:
        row, now = bookings.find(session, booking_id, is_service=False), units.now()
        bookings.check_manages(budgets := services.site_cache.budgets(session), user, row.budget_id)
        if row.cancelled_by is None and now < (row.until or 0):
            row.cancelled_by = user.name
            bookings.announce(session, row)
            journal.audit(session, user.name, "booking.cancel", f"bookings/{row.id}")
        return booking_views(session, budgets.tree, [row], now)[0]


@router.post("/services", status_code=201)
def start_service(services: Services, user: Person, new: NewService, idempotency_key: _Key = None) -> Service:
    """Start a service in a leaf budget that you manage. It books its replicas' GPUs until it is stopped."""
    with services.writing_with_outbox() as session:
        settings, now = lock_site(session), units.now()
        start = partial(replica_sets.start, services, session, user, new, now)
        row = bookings.once(session, user, idempotency_key, new, start)
        (service,) = service_views(session, services.site_cache.budgets(session).tree, [row], now)
        service.warning = bookings.short_notice(settings.core_policy(), row, now)
        return service


@router.get("/services")
def list_services(services: Services, _: Person, wanted: Annotated[BookingFilter, Query()]) -> Page[Service]:
    """List everybody's services, newest first."""
    with services.database.reading() as session:
        rows, cursor = _page(session, wanted, of_services=True)
        tree = services.site_cache.budgets(session).tree
        return Page(items=service_views(session, tree, rows, units.now()), next=cursor)


@router.get("/services/{service_id}")
def read_service(services: Services, _: Person, service_id: str) -> Service:
    """Read one service. A load balancer can follow the replicas in `running` that are `ready`."""
    with services.database.reading() as session:
        row = bookings.find(session, service_id, is_service=True)
        return service_views(session, services.site_cache.budgets(session).tree, [row], units.now())[0]


@router.post("/services/{service_id}/stop", status_code=202)
def stop_service(services: Services, user: Person, service_id: str, request: Cancel | None = None) -> Service:
    """Stop a service. Its booking is cancelled, and its jobs get their grace. The request may be repeated."""
    with services.writing_with_outbox() as session:
        row = bookings.find(session, service_id, is_service=True)
        replica_sets.stop(session, user, row, force=request is not None and request.force)
        return service_views(session, services.site_cache.budgets(session).tree, [row], units.now())[0]


def _page(session: Session, wanted: BookingFilter, *, of_services: bool) -> tuple[Sequence[BookingRow], str | None]:
    is_service = col(BookingRow.group_id).is_not(None)
    query = select(BookingRow).where(is_service if of_services else ~is_service)
    return page_of(
        session, query.where(is_live_booking(units.now())) if wanted.live else query, col(BookingRow.id), wanted
    )

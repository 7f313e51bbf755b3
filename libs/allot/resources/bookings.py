"""`client.bookings`, which books GPUs for a budget, for a period."""

from allot.resources.base import AsyncResource, Resource, Time
from allot.transport.blocking import blocking
from allot.transport.encoding import segment
from allot.transport.listing import Listing
from allot_protocol.jobs.bookings import Booking


class AsyncBookings(AsyncResource):
    """Books GPUs for a budget, for a period."""

    async def list(self, limit: int = 100, *, ended: bool = False) -> Listing[Booking]:
        """Return the newest bookings, and with `ended` also those that are over."""
        return await self._link.first(Booking, "/bookings", limit, live=not ended)

    async def add(
        self,
        budget: str,
        gpus: int,
        *,
        until: Time,
        since: Time | None = None,
        cluster: str | None = None,
        reason: str = "",
    ) -> Booking:
        """Book GPUs for a leaf budget, which pays for all of them whether it uses them or not."""
        body = {"budget": budget, "gpus": gpus, "cluster": cluster, "reason": reason, "since": since, "until": until}
        return await self._link.call(Booking, "POST", "/bookings", body)

    async def cancel(self, booking_id: str) -> Booking:
        """Give a booking's GPUs back. Jobs that run on them go on as any others."""
        return await self._link.call(Booking, "POST", f"/bookings/{segment(booking_id)}/cancel")


class Bookings(Resource):
    """Books GPUs for a budget, for a period."""

    list = blocking(AsyncBookings.list)
    add = blocking(AsyncBookings.add)
    cancel = blocking(AsyncBookings.cancel)

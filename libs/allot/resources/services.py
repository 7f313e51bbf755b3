"""`client.services`, which starts and stops services, whose replicas stay up on booked GPUs."""

from collections.abc import Mapping
from typing import Any

from allot.resources.base import AsyncResource, Duration, Resource
from allot.transport.blocking import blocking
from allot.transport.encoding import not_none, segment
from allot.transport.listing import Listing
from allot_protocol.jobs.bookings import Service


class AsyncServices(AsyncResource):
    """Starts and stops services, whose replicas stay up on booked GPUs."""

    async def list(self, limit: int = 100, *, ended: bool = False) -> Listing[Service]:
        """Return the newest services, and with `ended` also those that have stopped."""
        return await self._link.first(Service, "/services", limit, live=not ended)

    async def get(self, service_id: str) -> Service:
        """Return a service, with the addresses of its running replicas."""
        return await self._link.call(Service, "GET", f"/services/{segment(service_id)}")

    async def start(
        self, job: Mapping[str, Any], *, replicas: int | str | None = None, warm_up: Duration | None = None
    ) -> Service:
        """Keep copies of a job up until they are stopped. `job` has the fields that `submit_spec` takes."""
        body = not_none({"job": job, "replicas": replicas, "warm_up": warm_up})
        return await self._link.call(Service, "POST", "/services", body)

    async def stop(self, service_id: str, *, force: bool = False) -> Service:
        """Stop a service's replicas, and give its GPUs back. `force` lets an admin stop someone else's."""
        return await self._link.call(Service, "POST", f"/services/{segment(service_id)}/stop", {"force": force})


class Services(Resource):
    """Starts and stops services, whose replicas stay up on booked GPUs."""

    list = blocking(AsyncServices.list)
    get = blocking(AsyncServices.get)
    start = blocking(AsyncServices.start)
    stop = blocking(AsyncServices.stop)

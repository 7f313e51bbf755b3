"""`client.time_requests`, which asks managers for more GPU time, and answers such requests."""

from allot.resources.base import AsyncResource, Resource, Time
from allot.transport.blocking import blocking
from allot.transport.encoding import not_none, segment
from allot.transport.listing import Listing
from allot_protocol.models.time_requests import Approval, TimeRequest


class AsyncTimeRequests(AsyncResource):
    """Asks managers for more GPU time, and answers such requests."""

    async def ask(
        self, budget: str, gpus: float, reason: str, *, cluster: str | None = None, until: Time | None = None
    ) -> TimeRequest:
        """Ask that a budget's share come to this many GPUs in all."""
        body = not_none({"budget": budget, "gpus": gpus, "reason": reason, "cluster": cluster, "until": until})
        return await self._link.call(TimeRequest, "POST", "/budgets/requests", body)

    async def list(self, limit: int = 50, *, answered: bool = False) -> Listing[TimeRequest]:
        """Return the open requests, and with `answered` the others too."""
        return await self._link.first(TimeRequest, "/budgets/requests", limit, open=not answered)

    async def approve(
        self,
        request_id: str | int,
        *,
        note: str = "",
        accept_cuts: bool = False,
        version: int | None = None,
        dry_run: bool = False,
        preview: bool = False,
    ) -> Approval:
        """Grant a request, at the expense of its budget's siblings.

        If that leaves an earlier grant short, it needs `accept_cuts` and the `version` of a dry run that showed this.
        """
        path = f"/budgets/requests/{segment(request_id)}/approve"
        body = not_none({"note": note, "accept_cuts": accept_cuts, "version": version})
        return await self._link.call(Approval, "POST", path, body, dry_run=dry_run, preview=preview)

    async def decline(self, request_id: str | int, *, note: str = "") -> TimeRequest:
        """Turn a request down, or withdraw your own."""
        path = f"/budgets/requests/{segment(request_id)}/decline"
        return await self._link.call(TimeRequest, "POST", path, {"note": note})


class TimeRequests(Resource):
    """Asks managers for more GPU time, and answers such requests."""

    ask = blocking(AsyncTimeRequests.ask)
    list = blocking(AsyncTimeRequests.list)
    approve = blocking(AsyncTimeRequests.approve)
    decline = blocking(AsyncTimeRequests.decline)

"""`client.usage`, which reads how much GPU time was used, by whom, and at what cost."""

from collections.abc import Sequence
from datetime import date
from typing import Literal, TypedDict, Unpack

from allot.errors import AllotError
from allot.resources.base import AsyncResource, Resource
from allot.transport.blocking import blocking
from allot.transport.encoding import as_json, segment
from allot.transport.polling import last_of, poll
from allot_protocol.models.usage import Report, Usage


class UsageOptions(TypedDict, total=False):
    """Which use to add up, and how to split it."""

    by: Sequence[str]
    """Any of budget, person, cluster, day and month."""
    since: str | date | None
    """The first day, in UTC."""
    until: str | date | None
    budget: str | None
    """Only this budget and those below it."""
    person: str | None
    cluster: str | None
    totals: bool
    """Also add up each parent budget, and all rows."""


class AsyncUsageReports(AsyncResource):
    """Reads how much GPU time was used, by whom, and at what cost."""

    async def query(self, **query: Unpack[UsageOptions]) -> Usage:
        """Return used, entitled, owed and delivered GPU time, with its cost, energy and CO2."""
        return await self._link.call(Usage, "GET", "/usage", **as_json(query))

    async def report(
        self, form: Literal["csv", "json"], *, timeout: float = 300, **query: Unpack[UsageOptions]
    ) -> bytes:
        """Have the site's worker build the same figures as a file, and return its content."""
        report = await self._link.call(Report, "POST", "/usage/reports", query)
        path = f"/usage/reports/{report.id}"
        readings = poll(
            self._link, lambda: self._link.call(Report, "GET", path), lambda each: each.state != "pending", timeout, 0.2
        )
        if (await last_of(readings)).state == "pending":
            raise AllotError(f"Report {report.id} was not built in {timeout:g} s. Check that the worker runs.")
        return (await self._link.request("GET", f"{path}/{segment(form)}")).content


class UsageReports(Resource):
    """Reads how much GPU time was used, by whom, and at what cost."""

    query = blocking(AsyncUsageReports.query)
    report = blocking(AsyncUsageReports.report)

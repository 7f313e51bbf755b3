"""`client.site`, which reads and changes the site's settings, and checks its health."""

import time
from email.utils import parsedate_to_datetime

from allot.resources.base import AsyncResource, Resource
from allot.transport.blocking import blocking
from allot.transport.listing import Listing
from allot_protocol.models.clusters import Cluster
from allot_protocol.models.doctor import Finding
from allot_protocol.models.nodes import Pruned
from allot_protocol.models.people import AuditEntry
from allot_protocol.settings.site import SiteSettings

_CLOCK_ERROR_SECONDS = 30


class AsyncSite(AsyncResource):
    """Reads and changes the site's settings, and checks its health."""

    async def settings(self) -> SiteSettings:
        """Return the settings that are in effect."""
        return await self._link.call(SiteSettings, "GET", "/site")

    async def apply(self, settings: SiteSettings) -> None:
        """Replace all settings. Budgets are not among them."""
        await self._link.request("PUT", "/site", settings.as_written())

    async def clusters(self) -> Listing[Cluster]:
        """Return where each cluster is, what it has, and what it costs now."""
        return await self._link.page(Cluster, "/clusters")

    async def audit(
        self, limit: int = 50, *, actor: str | None = None, subject: str | None = None
    ) -> Listing[AuditEntry]:
        """Return who changed what, the newest first. A `subject` is like `jobs/812` or `nodes/gpu01`."""
        return await self._link.first(AuditEntry, "/audit", limit, actor=actor, subject=subject)

    async def doctor(self) -> Listing[Finding]:
        """Run the site's checks of itself, and compare this machine's clock with the API's."""
        response = await self._link.request("GET", "/site/doctor")
        findings, sent_at = self._link.read_page(Finding, response), response.headers.get("date")
        if sent_at and abs(off := time.time() - parsedate_to_datetime(sent_at).timestamp()) > _CLOCK_ERROR_SECONDS:
            detail = f"This machine's is {off:+,.0f} s from the API's."
            findings.items.append(Finding(check="clocks", verdict="warning", detail=detail, remedy="Run NTP on both."))
        return findings

    async def prune(self, *, dry_run: bool = False) -> Pruned:
        """Remove the stored files that the `retention` settings no longer keep, and return their sizes in bytes."""
        return await self._link.call(Pruned, "POST", "/site/prune", dry_run=dry_run)


class Site(Resource):
    """Reads and changes the site's settings, and checks its health."""

    settings = blocking(AsyncSite.settings)
    apply = blocking(AsyncSite.apply)
    clusters = blocking(AsyncSite.clusters)
    audit = blocking(AsyncSite.audit)
    doctor = blocking(AsyncSite.doctor)
    prune = blocking(AsyncSite.prune)

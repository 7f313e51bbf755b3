"""The Python client for asyncio, which is also the implementation of the blocking one."""

from typing import TYPE_CHECKING, Self

from allot.methods.control import ControlMethods
from allot.methods.groups import GroupMethods
from allot.methods.logs import LogMethods
from allot.methods.secrets import SecretMethods
from allot.methods.slurm import SlurmMethods
from allot.methods.slurm_reports import SlurmReportMethods
from allot.methods.steps import StepMethods
from allot.methods.workspace import WorkspaceMethods
from allot.transport.credentials import Credentials
from allot.transport.link import Link

if TYPE_CHECKING:
    from allot.resources.bookings import AsyncBookings
    from allot.resources.budgets import AsyncBudgetTree
    from allot.resources.maintenance import AsyncMaintenance
    from allot.resources.nodes import AsyncNodes
    from allot.resources.rollouts import AsyncRollouts
    from allot.resources.services import AsyncServices
    from allot.resources.site import AsyncSite
    from allot.resources.time_requests import AsyncTimeRequests
    from allot.resources.tokens import AsyncTokens
    from allot.resources.usage import AsyncUsageReports
    from allot.resources.users import AsyncUsers


class AsyncClient(
    ControlMethods,
    LogMethods,
    WorkspaceMethods,
    GroupMethods,
    SecretMethods,
    SlurmMethods,
    SlurmReportMethods,
    StepMethods,
):
    """A client of one Allot site, whose methods are awaited."""

    def _link_class(self) -> type[Link]:
        from allot.transport.async_link import AsyncLink  # The blocking client needs neither asyncio nor httpx.

        return AsyncLink

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Close the connections to the site."""
        await self._link.close()

    @property
    def credentials(self) -> Credentials:
        """The site's address, the token, and the file of any certificate authority that is trusted for it."""
        return self._link.credentials

    # Each part is imported when it is first used, since its models need pydantic.

    @property
    def budgets(self) -> "AsyncBudgetTree":
        """The budget tree, its edits and their previews."""
        from allot.resources.budgets import AsyncBudgetTree

        return AsyncBudgetTree(self._link)

    @property
    def time_requests(self) -> "AsyncTimeRequests":
        """Requests for more GPU time."""
        from allot.resources.time_requests import AsyncTimeRequests

        return AsyncTimeRequests(self._link)

    @property
    def usage(self) -> "AsyncUsageReports":
        """Reports of GPU time."""
        from allot.resources.usage import AsyncUsageReports

        return AsyncUsageReports(self._link)

    @property
    def bookings(self) -> "AsyncBookings":
        """Bookings of GPUs."""
        from allot.resources.bookings import AsyncBookings

        return AsyncBookings(self._link)

    @property
    def services(self) -> "AsyncServices":
        """Services that stay up on booked GPUs."""
        from allot.resources.services import AsyncServices

        return AsyncServices(self._link)

    @property
    def nodes(self) -> "AsyncNodes":
        """The site's nodes."""
        from allot.resources.nodes import AsyncNodes

        return AsyncNodes(self._link)

    @property
    def maintenance(self) -> "AsyncMaintenance":
        """Maintenance windows."""
        from allot.resources.maintenance import AsyncMaintenance

        return AsyncMaintenance(self._link)

    @property
    def rollouts(self) -> "AsyncRollouts":
        """Commands and reboots that go through many nodes."""
        from allot.resources.rollouts import AsyncRollouts

        return AsyncRollouts(self._link)

    @property
    def users(self) -> "AsyncUsers":
        """The site's users."""
        from allot.resources.users import AsyncUsers

        return AsyncUsers(self._link)

    @property
    def tokens(self) -> "AsyncTokens":
        """Tokens for signing in."""
        from allot.resources.tokens import AsyncTokens

        return AsyncTokens(self._link)

    @property
    def site(self) -> "AsyncSite":
        """The site's settings, clusters, audit log and health."""
        from allot.resources.site import AsyncSite

        return AsyncSite(self._link)

"""The Python client whose methods block. The command line uses it too."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Self

from allot.async_client import AsyncClient
from allot.errors import AllotError
from allot.transport.blocking import blocking, iterating
from allot.transport.blocking_link import BlockingLink
from allot.transport.credentials import Credentials
from allot.transport.link import Link
from allot_protocol.views.groups import Group
from allot_protocol.views.jobs import DryRun, Job

if TYPE_CHECKING:
    from allot.resources.bookings import Bookings
    from allot.resources.budgets import BudgetTree
    from allot.resources.maintenance import Maintenance
    from allot.resources.nodes import Nodes
    from allot.resources.rollouts import Rollouts
    from allot.resources.services import Services
    from allot.resources.site import Site
    from allot.resources.time_requests import TimeRequests
    from allot.resources.tokens import Tokens
    from allot.resources.usage import UsageReports
    from allot.resources.users import Users

__all__ = ["AsyncClient", "Client", "DryRun", "Group", "Job"]


class _NeverSuspending(AsyncClient):
    """The asynchronous client over a link that blocks, so that its methods need no event loop."""

    def _link_class(self) -> type[Link]:
        return BlockingLink


class Client:
    """A client of one Allot site. Threads and forked processes may share it."""

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        patience: float | None = None,
        on_retry: Callable[[AllotError], None] | None = None,
        on_warning: Callable[[str], None] | None = None,
    ) -> None:
        """Find the site and sign in as `AsyncClient` does, whose arguments these are."""
        self._inner = _NeverSuspending(url, token, patience=patience, on_retry=on_retry, on_warning=on_warning)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    close = blocking(AsyncClient.close)

    me = blocking(AsyncClient.me)
    prepare_spec = blocking(AsyncClient.prepare_spec)

    submit = blocking(AsyncClient.submit)
    dry_run = blocking(AsyncClient.dry_run)
    submit_spec = blocking(AsyncClient.submit_spec)
    dry_run_spec = blocking(AsyncClient.dry_run_spec)
    job = blocking(AsyncClient.job)
    jobs = iterating(AsyncClient.jobs)
    newest_jobs = blocking(AsyncClient.newest_jobs)
    watch = iterating(AsyncClient.watch)
    wait = blocking(AsyncClient.wait)
    gpu_use = blocking(AsyncClient.gpu_use)
    forecast = blocking(AsyncClient.forecast)
    notifications = blocking(AsyncClient.notifications)
    idle_clusters = blocking(AsyncClient.idle_clusters)

    retry = blocking(AsyncClient.retry)
    cancel = blocking(AsyncClient.cancel)
    cancel_jobs = blocking(AsyncClient.cancel_jobs)
    extend = blocking(AsyncClient.extend)
    requeue = blocking(AsyncClient.requeue)
    signal = blocking(AsyncClient.signal)
    hold = blocking(AsyncClient.hold)
    release = blocking(AsyncClient.release)
    change = blocking(AsyncClient.change)
    dry_run_change = blocking(AsyncClient.dry_run_change)
    park = blocking(AsyncClient.park)
    wake = blocking(AsyncClient.wake)

    logs = blocking(AsyncClient.logs)
    log_bytes = blocking(AsyncClient.log_bytes)
    stream_logs = iterating(AsyncClient.stream_logs)
    follow_logs = iterating(AsyncClient.follow_logs)
    follow_log_bytes = iterating(AsyncClient.follow_log_bytes)
    log_pages = iterating(AsyncClient.log_pages)

    files = blocking(AsyncClient.files)
    download = blocking(AsyncClient.download)
    fetch = blocking(AsyncClient.fetch)
    exec = blocking(AsyncClient.exec)
    ensemble_progress = blocking(AsyncClient.ensemble_progress)
    report_ensemble_progress = blocking(AsyncClient.report_ensemble_progress)

    steps = blocking(AsyncClient.steps)
    report_steps = blocking(AsyncClient.report_steps)

    sweep = blocking(AsyncClient.sweep)
    submit_sweep = blocking(AsyncClient.submit_sweep)
    group = blocking(AsyncClient.group)
    groups = iterating(AsyncClient.groups)
    newest_groups = blocking(AsyncClient.newest_groups)
    watch_group = iterating(AsyncClient.watch_group)
    wait_for_group = blocking(AsyncClient.wait_for_group)
    set_group_limit = blocking(AsyncClient.set_group_limit)
    hold_group = blocking(AsyncClient.hold_group)
    release_group = blocking(AsyncClient.release_group)
    cancel_group = blocking(AsyncClient.cancel_group)
    retry_group = blocking(AsyncClient.retry_group)

    submit_slurm = blocking(AsyncClient.submit_slurm)
    dry_run_slurm = blocking(AsyncClient.dry_run_slurm)
    change_slurm = blocking(AsyncClient.change_slurm)
    slurm_script = blocking(AsyncClient.slurm_script)
    slurm_names = blocking(AsyncClient.slurm_names)
    slurm_jobs = iterating(AsyncClient.slurm_jobs)
    slurm_nodes = blocking(AsyncClient.slurm_nodes)
    slurm_associations = blocking(AsyncClient.slurm_associations)

    set_secret = blocking(AsyncClient.set_secret)
    remove_secret = blocking(AsyncClient.remove_secret)
    secrets = blocking(AsyncClient.secrets)
    secret_details = blocking(AsyncClient.secret_details)

    @property
    def credentials(self) -> Credentials:
        """The site's address, the token, and the file of any certificate authority that is trusted for it."""
        return self._inner.credentials

    @property
    def budgets(self) -> "BudgetTree":
        """The budget tree, its edits and their previews."""
        from allot.resources.budgets import BudgetTree

        return BudgetTree(self._inner.budgets)

    @property
    def time_requests(self) -> "TimeRequests":
        """Requests for more GPU time."""
        from allot.resources.time_requests import TimeRequests

        return TimeRequests(self._inner.time_requests)

    @property
    def usage(self) -> "UsageReports":
        """Reports of GPU time."""
        from allot.resources.usage import UsageReports

        return UsageReports(self._inner.usage)

    @property
    def bookings(self) -> "Bookings":
        """Bookings of GPUs."""
        from allot.resources.bookings import Bookings

        return Bookings(self._inner.bookings)

    @property
    def services(self) -> "Services":
        """Services that stay up on booked GPUs."""
        from allot.resources.services import Services

        return Services(self._inner.services)

    @property
    def nodes(self) -> "Nodes":
        """The site's nodes."""
        from allot.resources.nodes import Nodes

        return Nodes(self._inner.nodes)

    @property
    def maintenance(self) -> "Maintenance":
        """Maintenance windows."""
        from allot.resources.maintenance import Maintenance

        return Maintenance(self._inner.maintenance)

    @property
    def rollouts(self) -> "Rollouts":
        """Commands and reboots that go through many nodes."""
        from allot.resources.rollouts import Rollouts

        return Rollouts(self._inner.rollouts)

    @property
    def users(self) -> "Users":
        """The site's users."""
        from allot.resources.users import Users

        return Users(self._inner.users)

    @property
    def tokens(self) -> "Tokens":
        """Tokens for signing in."""
        from allot.resources.tokens import Tokens

        return Tokens(self._inner.tokens)

    @property
    def site(self) -> "Site":
        """The site's settings, clusters, audit log and health."""
        from allot.resources.site import Site

        return Site(self._inner.site)

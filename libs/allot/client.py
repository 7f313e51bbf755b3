from typing import Self

from allot.async_client import AsyncClient
from allot.option_types import JobOptions
from allot.transport.blocking import blocking, iterating
from allot.transport.connection import Connection
from allot_protocol.views.groups import Group
from allot_protocol.views.jobs import DryRun, Job

__all__ = ["AsyncClient", "Client", "DryRun", "Group", "Job", "JobOptions"]


class Client:
    """Without arguments it uses ALLOT_URL and ALLOT_TOKEN, or else the credentials that `allot login` saved.

    While the site is busy or away, a request is tried again for `patience` seconds: ALLOT_PATIENCE, or else 30.
    """

    def __init__(self, url: str | None = None, token: str | None = None, *, patience: float | None = None) -> None:
        self._inner = AsyncClient._over(Connection(url, token, patience).link)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    close = blocking(AsyncClient.close)
    submit = blocking(AsyncClient.submit)
    dry_run = blocking(AsyncClient.dry_run)
    job = blocking(AsyncClient.job)
    jobs = iterating(AsyncClient.jobs)
    wait = blocking(AsyncClient.wait)
    logs = blocking(AsyncClient.logs)
    log_bytes = blocking(AsyncClient.log_bytes)
    follow_logs = iterating(AsyncClient.follow_logs)
    follow_log_bytes = iterating(AsyncClient.follow_log_bytes)
    retry = blocking(AsyncClient.retry)
    cancel = blocking(AsyncClient.cancel)
    cancel_jobs = blocking(AsyncClient.cancel_jobs)
    extend = blocking(AsyncClient.extend)
    hold = blocking(AsyncClient.hold)
    release = blocking(AsyncClient.release)
    change = blocking(AsyncClient.change)
    dry_run_change = blocking(AsyncClient.dry_run_change)
    fetch = blocking(AsyncClient.fetch)
    exec = blocking(AsyncClient.exec)
    park = blocking(AsyncClient.park)
    wake = blocking(AsyncClient.wake)
    gpu_use = blocking(AsyncClient.gpu_use)
    forecast = blocking(AsyncClient.forecast)
    sweep = blocking(AsyncClient.sweep)
    group = blocking(AsyncClient.group)
    groups = iterating(AsyncClient.groups)
    wait_for_group = blocking(AsyncClient.wait_for_group)
    cancel_group = blocking(AsyncClient.cancel_group)
    retry_group = blocking(AsyncClient.retry_group)
    set_secret = blocking(AsyncClient.set_secret)
    remove_secret = blocking(AsyncClient.remove_secret)
    secrets = blocking(AsyncClient.secrets)

"""The client's methods that read what a job prints."""

from collections.abc import AsyncIterator

from allot.methods.jobs import JobMethods, job_path
from allot.transport.polling import OutageTolerance
from allot_protocol.views.logs import LogPage, labelled


class LogMethods(JobMethods):
    """Reads and follows logs. Attempts are counted from 1, and replicas from 0."""

    async def logs(
        self, job_id: str, *, attempt: int | None = None, replica: int | None = None, tail: int | None = None
    ) -> str:
        """Return all that the job has printed so far, or the last `tail` lines of that."""
        return (await self.log_bytes(job_id, attempt=attempt, replica=replica, tail=tail)).decode(errors="replace")

    async def log_bytes(
        self, job_id: str, *, attempt: int | None = None, replica: int | None = None, tail: int | None = None
    ) -> bytes:
        """Return the job's log exactly as it was printed, without decoding it."""
        path = f"{job_path(job_id)}/logs"
        return (await self._link.request("GET", path, attempt=attempt, replica=replica, tail=tail)).content

    def stream_logs(
        self,
        job_id: str,
        *,
        attempt: int | None = None,
        replica: int | None = None,
        tail: int | None = None,
        follow: bool = False,
    ) -> AsyncIterator[bytes]:
        """Yield a log of any size in pieces, over one connection. With `follow` it goes on while the job prints."""
        return self._link.stream(f"{job_path(job_id)}/logs", attempt=attempt, replica=replica, tail=tail, follow=follow)

    async def follow_logs(self, job_id: str, *, tail: int | None = None) -> AsyncIterator[str]:
        """Yield all that the job prints, across its attempts and any restart of the site, until it ends."""
        async for data in self.follow_log_bytes(job_id, tail=tail):
            yield data.decode(errors="replace")

    async def follow_log_bytes(self, job_id: str, *, tail: int | None = None) -> AsyncIterator[bytes]:
        """Follow the job's log as `follow_logs` does, without decoding it."""
        is_gang = (await self.job(job_id)).replicas > 1
        async for page in self.log_pages(job_id, tail=tail):
            for chunk in page.items:
                yield labelled(chunk.replica, chunk.data) if is_gang else chunk.data

    async def log_pages(self, job_id: str, *, wait: float = 20, tail: int | None = None) -> AsyncIterator[LogPage]:
        """Follow the log in chunks that name their attempt and replica.

        A page comes at least every `wait` seconds, and may be empty.
        """
        cursor, tolerance, path = None, OutageTolerance(), f"{job_path(job_id)}/log-chunks"
        while True:
            page = None
            with tolerance:
                page = await self._link.call(
                    LogPage, "GET", path, cursor=cursor, wait=wait, tail=None if cursor else tail
                )
            if page is None:
                await self._link.sleep(1)
                continue
            yield page
            if page.complete:
                return
            cursor = page.next

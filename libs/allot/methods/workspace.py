"""The client's methods that reach into a job: its files, a command inside it, and an ensemble's progress."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from allot.errors import AllotError
from allot.methods.jobs import JobMethods, job_path
from allot.transport.encoding import as_json
from allot.transport.link import Link
from allot.transport.polling import last_of, poll
from allot_protocol.views.jobs import Files

if TYPE_CHECKING:
    import subprocess

    from allot.snapshots.taking import Progress
    from allot_protocol.runtime import ensembles


class WorkspaceMethods(JobMethods):
    """Fetches a job's outputs or checkpoint, and runs commands inside it."""

    async def files(self, job_id: str, *, checkpoint: bool = False, wait: bool = False) -> Files:
        """Describe the stored copy of a job's outputs or checkpoint. With `wait`, first let any upload finish."""
        path = _files_path(job_id, checkpoint)
        readings = poll(
            self._link, lambda: self._link.call(Files, "GET", path), lambda files: files.complete or not wait
        )
        return await last_of(readings)

    async def download(
        self, job_id: str, files: Files, into: Path, *, checkpoint: bool = False, progress: "Progress | None" = None
    ) -> list[Path]:
        """Unpack the copy that `files` describes into a folder, over whatever is there, and return what was written."""
        from allot.fetching import unpack_parts

        async def work(link: Link) -> list[Path]:
            return unpack_parts(link, _files_path(job_id, checkpoint), files, into, progress or (lambda *_: None))

        return await self._link.run_blocking(work)

    async def fetch(
        self, job_id: str, into: str | Path, *, checkpoint: bool = False, force: bool = False
    ) -> list[Path]:
        """Bring back what the job wrote in its own folder, or its checkpoint. `force` allows a folder in use."""
        from allot.fetching import check_is_empty

        if not force:
            check_is_empty(Path(into))
        if (files := await self.files(job_id, checkpoint=checkpoint, wait=True)).message and files.attempt is None:
            raise AllotError(files.message)
        return await self.download(job_id, files, Path(into), checkpoint=checkpoint)

    async def exec(
        self, job_id: str, command: Sequence[str], *, replica: int = 0, input: bytes = b""
    ) -> "subprocess.CompletedProcess[bytes]":
        """Run a command inside a running job of your own, and wait for it."""
        import subprocess

        from allot.transport.tunnel import run_in_job

        if isinstance(command, str):
            raise AllotError(f"The command is one string. Give a list of words, as in {command.split()}.")
        words = as_json(command)

        async def work(link: Link) -> "subprocess.CompletedProcess[bytes]":
            return subprocess.CompletedProcess(words, *run_in_job(link.credentials, job_id, replica, words, input))

        return await self._link.run_blocking(work)

    async def ensemble_progress(self, job_id: str) -> "ensembles.Progress":
        """Return how far the ensemble that a job runs has come."""
        from allot_protocol.runtime import ensembles

        return await self._link.call(ensembles.Progress, "GET", f"{job_path(job_id)}/progress")

    async def report_ensemble_progress(self, job_id: str, attempt: int, progress: "ensembles.Progress") -> None:
        """Store an ensemble's progress for its job's page. The token must be that job's ALLOT_ENSEMBLE_KEY."""
        await self._link.request("PUT", f"{job_path(job_id)}/progress", dataclasses.asdict(progress), attempt=attempt)


def _files_path(job_id: str, checkpoint: bool) -> str:
    return f"{job_path(job_id)}/files/{'checkpoint' if checkpoint else 'outputs'}"

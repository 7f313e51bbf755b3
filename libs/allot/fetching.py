"""Brings a job's outputs or checkpoint to this machine."""

import time
from collections.abc import Iterator
from pathlib import Path

from allot.errors import AllotError
from allot.snapshots.taking import Progress
from allot.transport.connection import Connection
from allot.transport.link import segment
from allot_protocol.files.archives import ArchiveError, unpack
from allot_protocol.views.jobs import Files, Job
from allot_protocol.wire.replicas import Kind


def stored_files(api: Connection, job_id: str, kind: Kind) -> Files:
    """Once nothing more is on its way."""
    pause = 0.05
    while not (files := api.call(Files, "GET", f"/jobs/{segment(job_id)}/files/{kind}")).complete:
        time.sleep(pause := min(pause * 1.3, 2))
    return files


def fetch(
    api: Connection, job_id: str, kind: Kind, files: Files, into: Path, progress: Progress = lambda *_: None
) -> list[Path]:
    done, written = 0, dict[str, None]()

    def counted(pieces: Iterator[bytes]) -> Iterator[bytes]:
        nonlocal done
        for piece in pieces:
            progress("Fetching", done := done + len(piece), files.size)
            yield piece

    try:
        for replica in files.replicas if files.size else ():
            part = api.stream(
                f"/jobs/{segment(job_id)}/files/{kind}/{files.attempt}/{replica}", copy_number=files.copy_number
            )
            written |= dict.fromkeys(unpack(counted(part), into, may_remove=False).written)
    except (ArchiveError, OSError) as error:
        raise AllotError(f"Cannot unpack into {into}: {error}. Choose another folder.") from None
    return [into / path for path in written]


def check_is_free(into: Path) -> None:
    if into.exists() and not (into.is_dir() and not any(into.iterdir())):
        raise AllotError(
            f"{into} is not empty. Name another folder, or allow files there to be overwritten with force."
        )


def why_nothing(job: Job, kind: Kind) -> str:
    if kind is Kind.OUTPUTS and job.workdir:
        return f"Job {job.id} ran in place, so its outputs are in {job.workdir}."
    if not any(attempt.ended_at for attempt in job.attempts):
        return f"Job {job.id} has {'never run' if job.ended else 'stored nothing yet: it does when an attempt ends'}."
    if kind is Kind.OUTPUTS:
        return f"Job {job.id} wrote nothing in its folder."
    return (
        f"No checkpoint of job {job.id} is stored. Where nodes share storage, it stays in $ALLOT_CHECKPOINT_DIR there."
    )

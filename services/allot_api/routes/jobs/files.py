"""Defines the routes that upload snapshots, and that download outputs and checkpoints."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import IO, Annotated, Any

from fastapi import APIRouter, Path, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from allot_api.context import Context, Person, Services
from allot_api.jobs import handover
from allot_api.storage import uploads
from allot_api.storage.joined_archives import joined
from allot_api.views.jobs import find_own_job
from allot_protocol.base.problems import ProblemError
from allot_protocol.files.archives import MOST_FILES_IN_A_SNAPSHOT, ArchiveError, check_snapshot, digest_of
from allot_protocol.jobs.snapshots import DIGEST
from allot_protocol.views.jobs import Files, SnapshotState
from allot_protocol.wire.replicas import Kind
from allot_store.blobs import BlobStore
from allot_store.tables import UserRow

router = APIRouter(tags=["files"])

ARCHIVE: dict[int | str, dict[str, Any]] = {200: {"content": {"application/x-tar": {}}}}
_Digest = Annotated[str, Path(pattern=DIGEST, description="The SHA-256 of the archive.")]
CopyNumber = Annotated[int | None, Query(ge=0, le=10**12, description="The number of a copy made while a gang ran.")]
_Index = Annotated[int, Path(ge=0, lt=10**9)]


@router.get("/snapshots/{digest}")
def read_snapshot(services: Services, user: Person, digest: _Digest) -> SnapshotState:
    """Check whether you have already uploaded a snapshot."""
    return SnapshotState(stored=services.blobs.entry(uploads.snapshot_key(user.name, digest)) is not None)


@router.put("/snapshots/{digest}")
async def upload_snapshot(services: Services, user: Person, digest: _Digest, request: Request) -> SnapshotState:
    """Upload a snapshot. The body is a tar archive, gzipped or not, of plain files, folders and symbolic links."""
    limit = await run_in_threadpool(_snapshot_limit, services)

    def check(file: IO[bytes]) -> None:
        if digest_of(file) != digest:
            raise ProblemError(422, "The archive has another SHA-256.", "Send it again.", "digest")
        try:
            check_snapshot(file, limit)
        except ArchiveError as error:
            raise ProblemError(
                422, f"The snapshot is refused: {error}.", "Pack it anew without that.", "body"
            ) from None

    key = uploads.snapshot_key(user.name, digest)
    await uploads.receive(request.stream(), services.blobs, key, limit + 2048 * MOST_FILES_IN_A_SNAPSHOT, check)
    return SnapshotState(stored=True)


@router.get("/jobs/{job_id}/files/{kind}")
def read_files(services: Services, user: Person, job_id: str, kind: Kind) -> Files:
    """Describe a job's stored outputs or checkpoint.

    Outputs are what it wrote in its own folder, and a checkpoint is stored only where nodes share no storage.
    """
    with services.database.reading() as session:
        return handover.files_of(services, session, find_own_job(session, user, job_id), kind)


@router.get("/jobs/{job_id}/files/{kind}/{attempt}/{replica}", response_class=StreamingResponse, responses=ARCHIVE)
def read_part(
    services: Services,
    user: Person,
    job_id: str,
    kind: Kind,
    attempt: _Index,
    replica: _Index,
    copy_number: CopyNumber = None,
) -> StreamingResponse:
    """Download one replica's part of the outputs or the checkpoint.

    It is a tar archive, or empty if the replica had nothing to add.
    """
    with services.database.reading() as session:
        parts = handover.parts_of(services, session, find_own_job(session, user, job_id).id)
    return archive_at(parts.stores_of(attempt), parts.key(kind, attempt, replica, copy_number), "That part")


def all_parts(services: Context, user: UserRow, job_id: str, kind: Kind) -> StreamingResponse:
    """Returns the newest whole copy of a job's outputs or checkpoint, as one tar archive."""
    with services.database.reading() as session:
        parts = handover.parts_of(services, session, (job := find_own_job(session, user, job_id)).id)
        stored = handover.files_of(services, session, job, kind, parts)
    if (attempt := stored.attempt) is None:
        remedy = stored.message or "A job stores its files when an attempt ends."
        raise ProblemError(404, f"Job {job.id} has no {kind} in store.", remedy)
    keys = (parts.key(kind, attempt, replica, stored.copy_number) for replica in stored.replicas)
    archive = joined(_opened(parts.stores_of(attempt), key, "That part") for key in keys)
    headers = {"Content-Disposition": f'attachment; filename="job-{job.id}-{kind}.tar"'}
    return StreamingResponse(archive, headers=headers, media_type="application/x-tar")


def _opened(stores: Sequence[BlobStore], key: str, what: str) -> IO[bytes]:
    for store in stores:
        with contextlib.suppress(FileNotFoundError):
            return store.open(key)
    raise ProblemError(404, f"{what} is not stored.", "A newer one may have replaced it: ask again.")


def archive_at(stores: Sequence[BlobStore], key: str, what: str) -> StreamingResponse:
    file = _opened(stores, key, what)
    size, _ = file.seek(0, os.SEEK_END), file.seek(0)

    def pieces() -> Iterator[bytes]:
        with file:
            yield from iter(lambda: file.read(2**20), b"")

    headers = {"Content-Length": str(size), "Content-Disposition": f'attachment; filename="{key.rpartition("/")[2]}"'}
    return StreamingResponse(pieces(), headers=headers, media_type="application/x-tar")


def _snapshot_limit(services: Context) -> int:
    with services.database.reading() as session:
        return services.site_cache.inventory(session).settings.limits.snapshot_size

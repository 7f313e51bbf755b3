"""Defines the routes by which a node gets a replica's secrets and files, and uploads what the replica leaves."""

from typing import Annotated, NamedTuple

from fastapi import APIRouter, Depends, Path, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from sqlmodel import Session, col, func, select

from allot_api.admission import environments
from allot_api.admission.slurm import scripts
from allot_api.context import Agent, Context, Services
from allot_api.infra.scopes import PROGRESS, scope_of_job
from allot_api.infra.site_cache import Inventory
from allot_api.jobs import handover
from allot_api.routes.jobs.files import ARCHIVE, CopyNumber, archive_at
from allot_api.storage import uploads
from allot_api.storage.stores import is_shared
from allot_api.storage.uploaded_files import Parts
from allot_api.views.jobs import find_job
from allot_core.api.model import EndingKind
from allot_protocol.base import images
from allot_protocol.base.problems import ProblemError
from allot_protocol.runtime.ensembles import KEY
from allot_protocol.runtime.inherited_env import values_to_mask
from allot_protocol.slurm import step_sockets
from allot_protocol.wire.replicas import (
    FolderDigests,
    HandoverReceipt,
    HandoverReport,
    ImageAccess,
    Inheritance,
    Kind,
    Notices,
    UploadLimits,
    Variables,
)
from allot_store.blobs import StoreUnavailableError
from allot_store.repositories import StoredSpec, add_token, digest, load_attempt_floor
from allot_store.tables import AttemptRow, JobRow, JobStatusRow, NoticeRow, SecretRow, TokenRow, UserRow

router = APIRouter(prefix="/agent/replicas/{job_id}/{attempt}/{replica}", tags=["agents"])

Index = Annotated[int, Path(ge=0, lt=10**9)]
_ROOM_FOR_HEADERS = 2**30
_MOST_NOTICES = 20


class _Replica(NamedTuple):
    job: JobRow
    spec: StoredSpec
    attempt: AttemptRow
    number: int
    inventory: Inventory

    @property
    def is_shared(self) -> bool:
        return is_shared(self.inventory, self.spec.clusters)


def _of_this_node(services: Services, agent: Agent, job_id: str, attempt: Index, replica: Index) -> _Replica:
    with services.database.reading() as session:
        job = find_job(session, job_id)
        row, inventory = session.get(AttemptRow, (job.id, attempt)), services.site_cache.inventory(session)
    if row is None or replica >= len(row.replicas) or row.replicas[replica]["node"] != agent.name:
        raise ProblemError(403, f"That replica did not run on {agent.name}.", "Drop it.")
    if (row.replicas[replica]["ending"] or {}).get("kind") == EndingKind.LOST:
        raise ProblemError(410, "That attempt was given up as lost.", "Drop it.")
    return _Replica(job, StoredSpec.model_validate(job.spec), row, replica, inventory)


_Own = Annotated[_Replica, Depends(_of_this_node)]


def _parts(services: Context, own: _Replica) -> Parts:
    with services.database.reading() as session:
        return handover.parts_of(services, session, own.job.id, own.attempt.number)


def _still_running(own: _Own) -> _Replica:
    if own.attempt.replicas[own.number]["ending"]:
        raise ProblemError(410, "That replica has ended.", "Drop it.")
    return own


def _not_finished(services: Services, own: _Own) -> _Replica:
    if _parts(services, own).trouble_of(own.attempt.number, own.number) is not None:
        raise ProblemError(410, "That replica has handed over its files.", "Drop it.")
    return own


_Running = Annotated[_Replica, Depends(_still_running)]
_Unfinished = Annotated[_Replica, Depends(_not_finished)]


@router.get("/variables")
def read_variables(services: Services, own: _Running) -> Variables:
    """Read the replica's secrets, inherited environment and batch script.

    This is refused if its owner, image or mounts are no longer allowed.
    """
    job, spec = own.job, own.spec
    if spec.image and own.inventory.settings.containers.settle(spec.image, spec.mounts, None) != spec.mounts:
        raise ProblemError(403, "One of its mounts may now only be read.", "Submit it again.")
    gets_a_token = spec.signed_in or spec.ensemble or spec.slurm
    with services.database.writing() if gets_a_token else services.database.reading() as session:
        if session.get_one(UserRow, job.owner).disabled:
            raise ProblemError(403, "Its owner was disabled while it started.", "Retry it once they are enabled.")
        named = select(SecretRow).where(SecretRow.owner == job.owner, col(SecretRow.name).in_(spec.secrets))
        env = {row.name: services.vault.unseal(row) for row in session.exec(named)}
        if missing := set(spec.secrets) - env.keys():
            raise ProblemError(409, f"Its secret {min(missing)} has been removed.", "Set it, and run the job again.")
        if spec.signed_in:
            env["ALLOT_TOKEN"] = _token(services, session, job, scope_of_job(spec.slurm))
        if spec.ensemble or spec.slurm:
            env[step_sockets.KEY if spec.slurm else KEY] = _token(services, session, job, PROGRESS)
        inherited = environments.of_job(session, services.vault, job)
        script = None if own.number else scripts.of_job(session, job)
        access = _image_access(services, session, own, spec.image) if spec.image else None
    masked = values_to_mask(env.values(), inherited)
    env |= {"ALLOT_NODE": own.attempt.replicas[own.number]["node"]} if spec.ensemble else {}
    inherited = {name: inherited[name] for name in inherited.keys() - spec.env}
    return Variables(env=env, inherited=inherited, masked=masked, image_access=access, script=script)


def _image_access(services: Context, session: Session, own: _Replica, image: str) -> ImageAccess:
    owner, is_shared = own.job.owner, own.inventory.settings.containers.is_shared(image)
    secret = session.exec(select(SecretRow).filter_by(owner=owner, name=images.secret_for(image))).first()
    credentials = services.vault.unseal(secret) if secret and not is_shared else None
    return ImageAccess(owner=owner, is_shared=is_shared, credentials=credentials)


def _token(services: Context, session: Session, job: JobRow, scope: str | None) -> str:
    session.get(JobRow, job.id, with_for_update=True)
    its_own = select(func.count()).where(TokenRow.owner == job.owner, TokenRow.job_id == job.id)
    revoked = session.exec(its_own.where(TokenRow.scope == scope, col(TokenRow.revoked_at).is_not(None))).one()
    # After a restore it differs from any that was issued, and perhaps revoked, since the backup.
    skipped = 0 if scope == PROGRESS else load_attempt_floor(session).of(job.id)
    secret = services.vault.token_of(job.id, scope, skipped + revoked)
    if not session.exec(select(TokenRow).where(TokenRow.digest == digest(secret))).first():
        token = add_token(session, job.owner, f"job {job.id}, until it ends", secret)
        token.job_id, token.scope = job.id, scope
    return secret


@router.get("/snapshot", response_class=StreamingResponse, responses=ARCHIVE)
def read_snapshot_of_job(services: Services, own: _Running) -> StreamingResponse:
    """Download the snapshot that the replica runs in."""
    key = uploads.snapshot_key(own.job.owner, own.spec.snapshot.digest if own.spec.snapshot else "none")
    return archive_at([services.blobs], key, "The snapshot")


@router.get("/inheritance")
def read_inheritance(services: Services, own: _Running) -> Inheritance:
    """Read which checkpoint and outputs earlier attempts have left. It answers 425 while some of that is on its way."""
    with services.database.reading() as session:
        return handover.inheritance(services, session, own.job)


@router.get("/inheritance/{kind}/{of_attempt}/{of_replica}", response_class=StreamingResponse, responses=ARCHIVE)
def read_inherited(
    services: Services,
    own: _Running,
    kind: Kind,
    of_attempt: Index,
    of_replica: Index,
    copy_number: CopyNumber = None,
    of_job: Annotated[str | None, Query(description="The id of a job that this one resumes from.")] = None,
) -> StreamingResponse:
    """Download one part of what an earlier attempt left: of the replica's own job or, with `of_job`, of one that it
    resumes from."""
    if of_job is None:
        parts = _parts(services, own)
    else:
        with services.database.reading() as session:
            if not any(str(each.id) == of_job for each in handover.predecessors_of(session, own.job)):
                raise ProblemError(403, "It does not resume from that job.", "Drop it.")
            parts = handover.parts_of(services, session, int(of_job))
    return archive_at(parts.stores_of(of_attempt), parts.key(kind, of_attempt, of_replica, copy_number), "That part")


@router.put("/notices", status_code=204)
def put_notices(services: Services, own: _Running, notices: Notices) -> None:
    """Add notices for the job's owner to those of the attempt's other replicas."""
    with services.database.writing() as session:
        session.get(JobRow, own.job.id, with_for_update=True)
        known = session.get(NoticeRow, (own.job.id, own.attempt.number))
        merged = [*dict.fromkeys([*(known.notices if known else ()), *notices.items])][:_MOST_NOTICES]
        session.merge(NoticeRow(job_id=own.job.id, attempt=own.attempt.number, notices=merged))


@router.get("/handover")
def read_what_is_wanted(
    own: _Unfinished,
    while_running: Annotated[bool, Query(description="Ask for a copy of a replica that still runs.")] = False,
) -> UploadLimits:
    """Read which folders the replica is to upload.

    A gang gets 425 until all of it has ended, since others may still write there.
    """
    if len(own.attempt.replicas) > 1 and own.attempt.ended_at is None:
        raise ProblemError(425, "Other replicas have not ended.", "Ask again.")
    if handover.siblings(own.inventory, own.attempt, own.number)[0] != own.number or (while_running and own.is_shared):
        return UploadLimits(limits={})
    return _wanted(own, set(Kind))


@router.get("/copies")
def read_whether_to_copy(own: _Running) -> UploadLimits:
    """Read which folders a gang's replica is to list for a copy while it runs.

    There are none if another copies them.
    """
    copies = not own.is_shared and own.number in handover.first_of_each_folder(own.inventory, own.attempt)
    return _wanted(own, set(Kind) if copies else set())


@router.put("/copies/{copy_number}")
def join_copy(services: Services, own: _Running, copy_number: Index, listed: FolderDigests) -> UploadLimits:
    """Report the replica's listing for a copy.

    It answers 425 until all have listed their folders, and then with those that have changed anywhere.
    """
    copiers, parts = handover.first_of_each_folder(own.inventory, own.attempt), _parts(services, own)
    if (changed := parts.changed_since_last_copy(own.attempt.number, copy_number, own.number, listed, copiers)) is None:
        raise ProblemError(425, "Other replicas have not listed their folders.", "Ask again.")
    return _wanted(own, changed)


def _wanted(own: _Replica, kinds: set[Kind]) -> UploadLimits:
    limits = {kind: _limit(own, kind) for kind in Kind if kind in kinds}
    return UploadLimits(limits={kind: limit for kind, limit in limits.items() if limit is not None})


@router.post("/outputs", status_code=204)
def announce_outputs(services: Services, own: _Unfinished) -> None:
    """Announce that the replica has written outputs, which may take long to upload."""
    _parts(services, own).announce_outputs(own.attempt.number, own.number)


@router.put("/handover/{kind}", status_code=204)
async def upload_part(
    services: Services, own: _Unfinished, kind: Kind, request: Request, copy_number: CopyNumber = None
) -> None:
    """Upload the replica's part of the checkpoint or the outputs, as a tar archive."""
    parts, number = await run_in_threadpool(_parts, services, own), own.attempt.number

    def check_is_still_wanted(_: object) -> None:
        with services.database.reading() as session:
            ending = session.get_one(AttemptRow, (own.job.id, number)).replicas[own.number]["ending"]
        if ending and ending["kind"] == EndingKind.LOST:
            raise ProblemError(410, "That attempt was given up as lost.", "Drop it.")

    limit = (_limit(own, kind) or 0) + _ROOM_FOR_HEADERS
    key = parts.key(kind, number, own.number, copy_number)
    await uploads.receive(request.stream(), parts.stores_of(number)[0], key, limit, check_is_still_wanted)
    siblings = handover.siblings(own.inventory, own.attempt, own.number, while_running=copy_number is not None)
    await run_in_threadpool(parts.cover, kind, number, siblings[1:], copy_number)


@router.post("/handover")
def finish_handover(services: Services, own: _Own, said: HandoverReport) -> HandoverReceipt:
    """Report that the replica has uploaded all that it will."""
    (parts := _parts(services, own)).finish(own.attempt.number, own.number, said.trouble)
    with services.database.reading() as session:
        has_ended = session.get_one(JobStatusRow, own.job.id).ended_at is not None
        try:
            outputs = handover.files_of(services, session, own.job, Kind.OUTPUTS, parts)
        except StoreUnavailableError:
            return HandoverReceipt(may_clear=False)
    is_final = outputs.attempt == own.attempt.number and outputs.copy_number is None
    is_safe = is_final and own.number in outputs.replicas and not outputs.message
    return HandoverReceipt(may_clear=has_ended and is_safe)


def _limit(own: _Replica, kind: Kind) -> int | None:
    """Returns the largest size of a folder, or None if the folder is not to be uploaded."""
    limits = own.inventory.settings.limits
    if kind is Kind.OUTPUTS:
        return None if own.spec.workdir else limits.output_size
    return None if own.is_shared else limits.checkpoint_size

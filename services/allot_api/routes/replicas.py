"""What a node may ask and tell about a replica that it runs."""

from typing import Annotated, NamedTuple

from fastapi import APIRouter, Depends, Path, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from sqlmodel import Session, col, select

from allot_api import blobs, handover
from allot_api.blobs import Parts
from allot_api.catalogue import Premises
from allot_api.context import Agent, Context, Services
from allot_api.job_views import find_job
from allot_api.routes.files import ARCHIVE, archive_at
from allot_api.scopes import PROGRESS
from allot_core.jobs import EndingKind
from allot_protocol.ensembles import KEY
from allot_protocol.problems import ProblemError
from allot_protocol.replicas import HandedOver, Inheritance, Kind, Receipt, Variables, Wanted
from allot_store.blobs import StoreUnavailableError
from allot_store.identity import add_token, digest
from allot_store.job_specs import StoredSpec
from allot_store.tables.api import JobRow, SecretRow, TokenRow
from allot_store.tables.scheduler import AttemptRow, JobStatusRow

router = APIRouter(prefix="/agent/replicas/{job_id}/{attempt}/{replica}", tags=["agents"])

Index = Annotated[int, Path(ge=0, le=10**8)]
_ROOM_FOR_HEADERS = 2**30


class _Replica(NamedTuple):
    job: JobRow
    spec: StoredSpec
    attempt: AttemptRow
    number: int
    premises: Premises

    @property
    def is_shared(self) -> bool:
        return handover.is_shared(self.premises, self.spec.clusters)


def _of_this_node(services: Services, agent: Agent, job_id: str, attempt: Index, replica: Index) -> _Replica:
    with services.database.reading() as session:
        job = find_job(session, job_id)
        row, premises = session.get(AttemptRow, (job.id, attempt)), services.catalogue.premises(session)
    if row is None or replica >= len(row.replicas) or row.replicas[replica]["node"] != agent.name:
        raise ProblemError(403, f"That replica did not run on {agent.name}.", "Drop it.")
    if (row.replicas[replica]["ending"] or {}).get("kind") == EndingKind.LOST:
        raise ProblemError(410, "That attempt was given up as lost.", "Drop it.")
    return _Replica(job, StoredSpec.model_validate(job.spec), row, replica, premises)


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
    """Its secrets. Refused too if the site has ceased to allow its image or its mounts."""
    job, spec = own.job, own.spec
    if spec.image and own.premises.settings.containers.settle(spec.image, spec.mounts, None) != spec.mounts:
        raise ProblemError(403, "One of its mounts may now only be read.", "Submit it again.")
    with services.database.writing() if spec.signed_in or spec.ensemble else services.database.reading() as session:
        named = select(SecretRow).where(SecretRow.owner == job.owner, col(SecretRow.name).in_(spec.secrets))
        env = {row.name: services.vault.unseal(row) for row in session.exec(named)}
        if missing := set(spec.secrets) - env.keys():
            raise ProblemError(409, f"Its secret {min(missing)} has been removed.", "Set it, and run the job again.")
        if spec.signed_in:
            env["ALLOT_TOKEN"] = _token(services, session, job)
        if spec.ensemble:
            env |= {
                KEY: _token(services, session, job, PROGRESS),
                "ALLOT_NODE": own.attempt.replicas[own.number]["node"],
            }
        return Variables(env=env)


def _token(services: Context, session: Session, job: JobRow, scope: str | None = None) -> str:
    secret = services.vault.token_of(job.id, scope)
    session.get(JobRow, job.id, with_for_update=True)
    if not session.exec(select(TokenRow).where(TokenRow.digest == digest(secret))).first():
        token = add_token(session, job.owner, f"job {job.id}, until it ends", secret)
        token.job_id, token.scope = job.id, scope
    return secret


@router.get("/snapshot", response_class=StreamingResponse, responses=ARCHIVE)
def read_snapshot_of_job(services: Services, own: _Running) -> StreamingResponse:
    key = blobs.snapshot_key(own.job.owner, own.spec.snapshot.digest if own.spec.snapshot else "none")
    return archive_at([services.blobs], key, "The snapshot")


@router.get("/inheritance")
def read_inheritance(services: Services, own: _Running) -> Inheritance:
    """What earlier attempts left. Answers 425 while some of it is on its way."""
    with services.database.reading() as session:
        return handover.inheritance(services, session, own.job, is_shared=own.is_shared)


@router.get("/inheritance/{kind}/{of_attempt}/{of_replica}", response_class=StreamingResponse, responses=ARCHIVE)
def read_inherited(
    services: Services, own: _Running, kind: Kind, of_attempt: Index, of_replica: Index
) -> StreamingResponse:
    parts = _parts(services, own)
    return archive_at(parts.stores_of(of_attempt), parts.key(kind, of_attempt, of_replica), "That part")


@router.get("/handover")
def read_what_is_wanted(own: _Unfinished, while_running: bool = False) -> Wanted:
    """Answers 425 to a gang until all of it has ended, since others may still write to the folder."""
    if len(own.attempt.replicas) > 1 and own.attempt.ended_at is None:
        raise ProblemError(425, "Other replicas have not ended.", "Ask again.")
    if handover.siblings(own.premises, own.attempt, own.number)[0] != own.number or (while_running and own.is_shared):
        return Wanted(limits={})
    limits = {kind: _limit(own, kind) for kind in Kind}
    return Wanted(limits={kind: limit for kind, limit in limits.items() if limit is not None})


@router.put("/handover/{kind}", status_code=204)
async def upload_part(services: Services, own: _Unfinished, kind: Kind, request: Request) -> None:
    """A tar archive."""
    parts, number = await run_in_threadpool(_parts, services, own), own.attempt.number

    def check_is_still_wanted(_: object) -> None:
        with services.database.reading() as session:
            ending = session.get_one(AttemptRow, (own.job.id, number)).replicas[own.number]["ending"]
        if ending and ending["kind"] == EndingKind.LOST:
            raise ProblemError(410, "That attempt was given up as lost.", "Drop it.")

    limit = (_limit(own, kind) or 0) + _ROOM_FOR_HEADERS
    await blobs.receive(
        request.stream(), parts.stores_of(number)[0], parts.key(kind, number, own.number), limit, check_is_still_wanted
    )
    await run_in_threadpool(parts.cover, kind, number, handover.siblings(own.premises, own.attempt, own.number)[1:])


@router.post("/handover")
def finish_handover(services: Services, own: _Own, said: HandedOver) -> Receipt:
    (parts := _parts(services, own)).finish(own.attempt.number, own.number, said.trouble)
    with services.database.reading() as session:
        has_ended = session.get_one(JobStatusRow, own.job.id).ended_at is not None
        try:
            outputs = handover.files_of(services, session, own.job, Kind.OUTPUTS, parts)
        except StoreUnavailableError:
            return Receipt(may_clear=False)
    is_safe = outputs.attempt == own.attempt.number and own.number in outputs.replicas and not outputs.message
    return Receipt(may_clear=has_ended and is_safe)


def _limit(own: _Replica, kind: Kind) -> int | None:
    """None if it is not to be uploaded."""
    limits = own.premises.settings.limits
    if kind is Kind.OUTPUTS:
        return None if own.spec.workdir else limits.output_size
    return None if own.is_shared else limits.checkpoint_size

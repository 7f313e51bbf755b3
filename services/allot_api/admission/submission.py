"""Stores submissions, any number of them in one transaction."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel
from sqlalchemy import Connection, bindparam
from sqlmodel import Session, col, func, insert, select

from allot_api.admission.admit import admit
from allot_api.admission.limits import Limiter
from allot_api.admission.references import References
from allot_api.admission.slurm import scripts
from allot_api.infra.scopes import check_may_sign_a_job_in, check_scope
from allot_api.infra.site_cache import SiteCache
from allot_api.views.jobs import NewJob, view, views
from allot_protocol.base.problems import ProblemError
from allot_protocol.jobs.specs import JobSpec
from allot_protocol.views.jobs import Job
from allot_store import journal
from allot_store.db import AnyRow, Prepared
from allot_store.repositories import IS_VALID, count_live, unknown_token
from allot_store.tables import JobRow, TokenRow, UserRow

_RETRY_AT_THE_LIMIT_SECONDS = 5

# Locked, so that neither a person's keys nor their limit can be raced through two APIs.
_SUBMITTERS = (
    select(UserRow.name, UserRow.admin, UserRow.account, TokenRow.digest)
    .add_columns(col(TokenRow.scope))
    .join(TokenRow)
    .where(IS_VALID)
    .order_by(UserRow.name)
    .with_for_update(of=UserRow, key_share=True)
)
_SUBMITTER = Prepared(_SUBMITTERS.where(col(TokenRow.digest) == bindparam("digest")))
_EARLIER = Prepared(
    select(JobRow.id, JobRow.request_digest).where(
        JobRow.owner == bindparam("owner"), JobRow.idempotency_key == bindparam("key")
    )
)
_LAST_ID = Prepared(select(func.coalesce(func.max(JobRow.id), 0)))
_LATER = Prepared(select(func.count()).where(JobRow.owner == bindparam("owner"), JobRow.id > bindparam("after")))
_COLUMNS = ["owner", "name", "budget_id", "free", "spec", "submitted_at", "wanted_attempts", "job_class"]
_INSERT = Prepared(
    insert(JobRow).returning(col(JobRow.id)),
    [*_COLUMNS, "environment_id", "held_by", "idempotency_key", "request_digest"],
)


class Submission(NamedTuple):
    """One request to submit a job."""

    token_digest: str
    spec: JobSpec
    idempotency_key: str | None
    script: bytes | None = None
    """The script of a Slurm batch job, unless it is stored already."""


class _Count(NamedTuple):
    """How many live jobs a user had when they were last counted."""

    live: int
    """An upper bound on their number."""
    last_id: int
    """The highest id of anyone's jobs at that time."""


class SubmissionWriter:
    """Admits a batch of submissions, and writes their rows."""

    def __init__(self, site_cache: SiteCache, references: References) -> None:
        self._site_cache, self._references = site_cache, references
        self._counts: dict[str, _Count] = {}

    def record(self, session: Session, batch: Sequence[Submission], now: int) -> list[Job | ProblemError]:
        """Returns for each submission its job, new or earlier, or its refusal."""
        inventory, budgets = self._site_cache.inventory(session, lock=True), self._site_cache.budgets(session)
        connection = session.connection()
        users = {row.digest: row for row in _submitters(connection, {each.token_digest for each in batch}, now)}
        added: list[NewJob] = []
        limiter = Limiter(session, inventory, budgets, now)
        limit = inventory.settings.limits.jobs_per_person
        room = self._room(
            session, Counter(users[each.token_digest].name for each in batch if each.token_digest in users), limit
        )

        def record_one(token_digest: str, spec: JobSpec, key: str | None, script: bytes | None) -> Job:
            if (user := users.get(token_digest)) is None:
                raise unknown_token()
            check_scope(user.scope, "POST /v1/slurm/jobs" if spec.slurm else "POST /v1/jobs")
            if spec.signed_in:
                check_may_sign_a_job_in(user.scope, spec.slurm)
            digest = request_digest(spec) if key else None
            if key and (earlier := self._earlier(session, user, key, digest)):
                return earlier
            job = admit(inventory, budgets, user, spec, now)
            job = self._references.settle(session, inventory, budgets, user, spec, job)
            if room[user.name] <= 0:
                cause = f"You have {limit:,} jobs queued or running, which is this site's limit for one person."
                remedy = "Wait for some to end, or cancel some."
                raise ProblemError(429, cause, remedy, retry_after=_RETRY_AT_THE_LIMIT_SECONDS)
            scripts.check_is_at_hand(session, job, script)
            limiter.take([job])
            scripts.store(session, user.name, script)
            room[user.name] -= 1
            row = job._asdict() | {"idempotency_key": key, "request_digest": digest}
            added.append(job := job._replace(id=_INSERT.value(connection, row)))
            return view(user, job, job.spec["budget"])

        answers: list[Job | ProblemError] = []
        for submission in batch:
            try:
                answers.append(record_one(*submission))
            except ProblemError as refusal:
                answers.append(refusal)
        if added:
            journal.post_jobs(session, [job.id for job in added])
            journal.audit_all(session, [_audit_entry(job) for job in added])
        return answers

    def _room(self, session: Session, wanted: Counter[str], limit: int) -> dict[str, int]:
        """Returns how many more jobs each user may have, or a lower bound that suffices.

        Counting live jobs is slow, so it is done only if the submissions since the last count could have brought the
        user near the limit.
        """
        connection, room = session.connection(), {}
        last_id = _LAST_ID.value(connection)
        for person, jobs in wanted.items():
            count = self._counts.get(person)
            if count is None or count.last_id > last_id:
                count = _Count(0, 0)
            if (at_most := count.live + last_id - count.last_id) + jobs > limit:
                at_most = count.live + _LATER.value(connection, {"owner": person, "after": count.last_id})
                if at_most + jobs > limit:
                    at_most = count_live(session, person)
                self._counts[person] = _Count(at_most, last_id)
            room[person] = limit - at_most
        return room

    def _earlier(self, session: Session, user: AnyRow, key: str, digest: str | None) -> Job | None:
        if not (found := _EARLIER.rows(session.connection(), {"owner": user.name, "key": key})):
            return None
        (row,) = found
        if row.request_digest != digest:
            cause = f"This Idempotency-Key was used for job {row.id}, which is a different job."
            raise ProblemError(422, cause, "Use a new key for each job.", "Idempotency-Key")
        return views(session, self._site_cache, user, [session.get_one(JobRow, row.id)])[0]


def _submitters(connection: Connection, digests: set[str], now: int) -> Sequence[AnyRow]:
    """Returns and locks the tokens' users. Several are locked by one statement, in the same order by every API."""
    if len(digests) == 1:
        return _SUBMITTER.rows(connection, {"digest": min(digests), "now": now})
    return connection.execute(_SUBMITTERS.where(col(TokenRow.digest).in_(digests)), {"now": now}).all()


def request_digest(spec: BaseModel) -> str:
    """Returns the digest by which a repeated request is told from a different one with the same idempotency key."""
    written = json.dumps(spec.model_dump(mode="json", exclude_defaults=True), sort_keys=True)
    return hashlib.sha256(written.encode()).hexdigest()


def _audit_entry(job: NewJob) -> dict[str, Any]:
    details = {"budget": job.spec["budget"], "name": job.name}
    return {
        "at": job.submitted_at,
        "actor": job.owner,
        "action": "job.submit",
        "subject": f"jobs/{job.id}",
        "details": details,
    }

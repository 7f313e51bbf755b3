"""Checks that what a spec names exists: its snapshot, its secrets, and the jobs and groups that it waits for."""

from collections.abc import Iterable, Mapping
from typing import Any

from sqlmodel import Session, col, select

from allot_api.admission import environments
from allot_api.admission.resuming import check_can_resume
from allot_api.infra.site_cache import Inventory
from allot_api.infra.vault import Vault
from allot_api.storage.uploads import snapshot_key
from allot_api.views.jobs import NewJob, User
from allot_protocol.base.fields import did_you_mean
from allot_protocol.base.problems import ProblemError
from allot_protocol.jobs.specs import JobSpec
from allot_store.blobs import BlobStore
from allot_store.budget_edits import Budgets
from allot_store.db import batches
from allot_store.repositories import SharedLists, dependencies_in, group_id, group_number, lists_key
from allot_store.tables import GroupRow, JobRow, JobStatusRow, SecretRow

DEPENDENCY_FIELDS = ("after", "after_failure", "after_end", "depends_on")


class References:
    """Checks a spec's references against the blob store, the secrets and the database."""

    def __init__(self, blobs: BlobStore, vault: Vault) -> None:
        self._blobs, self._vault = blobs, vault

    def check_snapshot(self, owner: str, snapshot: str) -> None:
        if self._blobs.entry(snapshot_key(owner, snapshot)) is None:
            cause = "That snapshot was never uploaded, or its time to be kept is over."
            raise ProblemError(422, cause, "Submit the job anew, or PUT it to /v1/snapshots first.", "snapshot")

    def check(self, session: Session, owner: str, spec: JobSpec) -> None:
        if spec.snapshot:
            self.check_snapshot(owner, spec.snapshot.digest)
        if spec.signed_in or spec.ensemble:
            self._vault.check_is_open("signed_in" if spec.signed_in else "ensemble")
        if spec.secrets:
            known = session.exec(select(SecretRow.name).where(SecretRow.owner == owner)).all()
            for name in sorted(set(spec.secrets).difference(known)):
                remedy = f"{did_you_mean(name, known)}`allot secrets set {name}` stores one."
                raise ProblemError(422, f"You have no secret {name}.", remedy, "secrets")
        for field in DEPENDENCY_FIELDS:
            check_exist(session, ids_in(field, getattr(spec, field)), field)

    def settle(
        self, session: Session, inventory: Inventory, budgets: Budgets, owner: User, spec: JobSpec, job: NewJob
    ) -> NewJob:
        """Checks what an admitted job names, and stores the environment that it inherits."""
        self.check(session, owner.name, spec)
        check_can_resume(session, inventory, budgets.tree, job)
        return job._replace(environment_id=environments.store(session, self._vault, owner, spec.inherited_env))


def ids_in(field: str, entries: list[str]) -> list[str]:
    """Returns the ids of the jobs and groups that one of the `DEPENDENCY_FIELDS` names."""
    return [each.id for each in dependencies_in({field: entries}) if each.id] if entries else []


def check_exist(session: Session, ids: Iterable[str], field: str) -> None:
    for each in ids:
        number = group_number(each)
        if (session.get(JobRow, int(each)) if number is None else session.get(GroupRow, number)) is None:
            what = "job" if number is None else "group"
            raise ProblemError(422, f"There is no {what} {each} to wait for.", f"`allot {what}s` lists them.", field)


def check_no_cycle(session: Session, job: JobRow, ids: Iterable[str], field: str) -> None:
    """Refuses dependencies by which a job would wait for itself.

    Only a change can cause that, since nothing waits for a new job.
    """
    ours = {str(job.id), *([] if job.group_id is None else [group_id(job.group_id)])}
    reached_by = {each: each for each in ids}
    front = list(reached_by)
    while front:
        if closing := ours.intersection(front):
            cause = f"Job {job.id} would wait for itself, through {reached_by[min(closing)]}."
            raise ProblemError(422, cause, "Leave that one out.", field)
        behind = (
            (each, awaited.id) for each, spec in _waiting_among(session, front) for awaited in dependencies_in(spec)
        )
        found = {awaited: reached_by[each] for each, awaited in behind if awaited not in reached_by}
        reached_by |= found
        front = list(found)


def _waiting_among(session: Session, ids: list[str]) -> Iterable[tuple[str, Mapping[str, Any]]]:
    """Yields the specs of these jobs, and of these groups' members, that have not ended.

    Members with shared lists come once.
    """
    lists = SharedLists(session)
    live = select(JobRow.id, JobRow.group_id, JobRow.spec).outerjoin(JobStatusRow)
    live = live.where(col(JobStatusRow.ended_at).is_(None))
    for some in batches(ids):
        jobs, groups = [int(each) for each in some if each.isdecimal()], [*filter(None, map(group_number, some))]
        yield from (
            (str(job), lists.whole(spec)) for job, _, spec in session.exec(live.where(col(JobRow.id).in_(jobs)))
        )
        members = session.exec(live.where(col(JobRow.group_id).in_(groups)))
        distinct = {lists_key(job, spec): (group, spec) for job, group, spec in members}
        yield from ((group_id(group), lists.whole(spec)) for group, spec in distinct.values() if group)

"""Runs ended jobs again as new ones, together with the jobs that were cancelled because they depended on them."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import bindparam
from sqlmodel import Session, col, func, insert, select, update

from allot_api.admission import environments
from allot_api.admission.admit import admit_again
from allot_api.admission.limits import Limiter
from allot_api.admission.resuming import check_can_resume
from allot_api.admission.slurm import scripts
from allot_api.context import Context
from allot_api.infra.scopes import check_may_sign_a_job_in
from allot_api.jobs import handover
from allot_api.jobs.groups import check_room, lock_owner
from allot_api.storage.stores import is_shared
from allot_api.views.jobs import NewJob
from allot_core.api.model import JobState, When
from allot_protocol.base.problems import ProblemError
from allot_protocol.base.units import millis
from allot_protocol.job_fields.conditions import Condition, with_ids_replaced
from allot_protocol.jobs.control import JobRetry
from allot_store import journal
from allot_store.db import Prepared, batches
from allot_store.repositories import (
    CURRENT_BUDGET,
    IS_CURRENT,
    SharedLists,
    dependencies_in,
    group_id,
    lists_key,
    load_results,
    with_lists_stored_once,
)
from allot_store.tables import AttemptRow, GroupRow, JobMoveRow, JobRow, JobStatusRow

_COLUMNS = ["owner", "name", "budget_id", "free", "spec", "submitted_at", "group_id", "member", "job_class"]
_INSERT = Prepared(insert(JobRow).inline(), [*_COLUMNS, "wanted_attempts", "environment_id"])
_ATTEMPTS = select(AttemptRow.job_id, AttemptRow.replicas)
_REPLACE = Prepared(update(JobRow).where(col(JobRow.id) == bindparam("old")).values(replaced_by=bindparam("new")))


class _Ended(NamedTuple):
    id: int
    spec: dict[str, Any]
    budget: str | None
    environment_id: str | None
    group_id: int | None
    member: int | None
    ended_at: int

    @property
    def is_an_allocation(self) -> bool:
        return bool(self.spec.get("slurm", {}).get("kind", "batch") != "batch")

    def resuming_from(self, job: str | None) -> "_Ended":
        return self._replace(spec=self.spec | {"resume_from": job})


def _from_scratch(old: list[_Ended]) -> list[_Ended]:
    return [each.resuming_from(None) for each in old]


def _successes_needed(spec: dict[str, Any]) -> list[str]:
    return [each.id for each in dependencies_in(spec) if each.when is When.SUCCESS and not each.clause]


def _followed_across_retries(spec: dict[str, Any]) -> set[str]:
    """Returns the ids that stand for their newest retries when this job runs again. A failure stays the one it was."""
    return {each.id for each in dependencies_in(spec) if each.id and each.when not in (When.FAILURE, When.NO_SUCCESS)}


class Retry:
    """One request to run jobs of one owner again. Each gets a new job, on the terms that the old one had last."""

    def __init__(self, services: Context, session: Session, owner: str, scope: str | None, now: int) -> None:
        """`scope` is that of the token that asks."""
        self._services, self._session, self._scope, self._now = services, session, scope, now
        self._inventory = services.site_cache.inventory(session, lock=True)
        self._budgets, self._owner = services.site_cache.budgets(session), lock_owner(session, owner)
        self._lists = SharedLists(session)
        self._new_snapshots: dict[str, dict[str, Any]] = {}
        """By the digest of the snapshot that each replaces."""
        self._new_environments: dict[str | None, str | None] = {}
        self.replaced: dict[int, int] = {}
        """The new id for each old one, in the order in which they were submitted."""

    def job(self, row: JobRow, asked: JobRetry) -> None:
        self._session.refresh(row)
        if row.replaced_by:
            cause = f"Job {row.id} was already retried as job {row.replaced_by}."
            raise ProblemError(409, cause, "Retry that one once it has ended.")
        if not (found := self._ended(JobRow.id == row.id)):
            raise ProblemError(409, f"Job {row.id} has not ended.", "Wait until it has, or cancel it.")
        (old,) = found
        if old.is_an_allocation:
            cause = f"Job {row.id} was an allocation, which is of no use without the command that asked for it."
            raise ProblemError(409, cause, f"Run {old.spec['slurm']['kind']} again.")
        if asked.snapshot:
            if not old.spec.get("snapshot"):
                raise ProblemError(422, f"Job {row.id} ran in no snapshot.", "Leave it out.", "snapshot")
            self._new_snapshots[old.spec["snapshot"]["digest"]] = asked.snapshot.model_dump(exclude={"folder"})
        if asked.inherited_env is not None and not old.spec.get("image"):
            stored = environments.store(self._session, self._services.vault, self._owner, asked.inherited_env)
            self._new_environments[old.environment_id] = stored
        has_succeeded = self._session.get_one(JobStatusRow, row.id).state == JobState.SUCCEEDED
        self._run_with_dependents(
            _from_scratch([old]) if asked.from_scratch or has_succeeded else self._resuming([old])
        )

    def members(self, group: GroupRow, states: Sequence[JobState], *, from_scratch: bool) -> int:
        """Runs a group's members again that are in one of these states, and returns how many they are."""
        old = self._ended(JobRow.group_id == group.id, col(JobStatusRow.state).in_(states))
        self._run_with_dependents(_from_scratch(old) if from_scratch else self._resuming(old))
        return len(old)

    def _resuming(self, old: list[_Ended]) -> list[_Ended]:
        """Makes each job resume from its own files if it may have left any, and otherwise from where it began."""
        with_files = self._with_files(old)
        return [each.resuming_from(str(each.id)) if each.id in with_files else each for each in old]

    def _with_files(self, old: list[_Ended]) -> set[int]:
        """Returns the ids of the jobs that may have left a checkpoint which retention still keeps."""
        kept = self._inventory.settings.retention.checkpoints
        since = 0 if kept is None else self._now - millis(kept)
        return {
            job
            for some in batches([each.id for each in old if each.spec["resumable"] and each.ended_at >= since])
            for job, replicas in self._session.exec(_ATTEMPTS.where(col(AttemptRow.job_id).in_(some)))
            if handover.may_have_left_files(replicas)
        }

    def _run_with_dependents(self, old: list[_Ended]) -> None:
        if not old:
            return
        has_run = select(AttemptRow.job_id).where(AttemptRow.job_id == JobRow.id).exists()
        was_given_up = (JobStatusRow.state == JobState.CANCELLED, col(JobRow.cancelled_by).is_(None), ~has_run)
        waiting = self._ended(*was_given_up, col(JobStatusRow.ended_at) >= min(each.ended_at for each in old))
        again: set[str] = set()
        while old:
            self._submit(old)
            again |= {str(each.id) for each in old} | {group_id(each.group_id) for each in old if each.group_id}
            waiting = [each for each in waiting if each.id not in self.replaced and not each.is_an_allocation]
            old = self._able_to_run(waiting, again)

    def _able_to_run(self, jobs: list[_Ended], again: set[str]) -> list[_Ended]:
        """Returns the jobs that need one which runs again, unless they also need one which has failed and was not
        retried."""
        named = {key: _successes_needed(spec) for key, spec in self._one_for_each_lists(jobs).items()}
        needs = {key: after for key, after in named.items() if again.intersection(after)}
        latest = self._latest({each for after in needs.values() for each in after})
        results = load_results(self._session, latest.values())
        failed = {old for old, new in latest.items() if results.get(new, JobState.SUCCEEDED) != JobState.SUCCEEDED}
        hopeful = {key for key, after in needs.items() if failed.isdisjoint(after)}
        return [job for job in jobs if lists_key(job.id, job.spec) in hopeful]

    def _one_for_each_lists(self, jobs: list[_Ended]) -> dict[Hashable, dict[str, Any]]:
        """Returns one whole spec for each set of jobs that share their stored lists."""
        specs = {lists_key(job.id, job.spec): job.spec for job in jobs}
        return {key: self._lists.whole(spec) for key, spec in specs.items()}

    def _latest(self, ids: set[str]) -> dict[str, str]:
        """Maps each job's id to that of its last retry, or to itself. A group keeps its id."""
        later: dict[str, str] = {}
        front = [int(each) for each in ids if each.isdecimal()]
        while front:
            retried = select(JobRow.id, JobRow.replaced_by).where(~IS_CURRENT)
            found = [
                row for some in batches(front) for row in self._session.exec(retried.where(col(JobRow.id).in_(some)))
            ]
            later |= {str(old): str(new) for old, new in found}
            front = [new for _, new in found if new]

        def last(job: str) -> str:
            while job in later:
                job = later[job]
            return job

        return {each: last(each) for each in ids}

    def _submit(self, old: list[_Ended]) -> None:
        session, owner = self._session, self._owner.name
        if any(each.spec.get("signed_in") for each in old):
            check_may_sign_a_job_in(self._scope)
        check_room(session, owner, len(old), self._inventory.settings.limits.jobs_per_person)
        specs = self._one_for_each_lists(old).values()
        latest = self._latest({job for spec in specs for job in _followed_across_retries(spec)})
        jobs = list(self._all_admitted(old, latest))
        for snapshot in {job.spec["snapshot"]["digest"] for job in jobs if job.spec.get("snapshot")}:
            self._services.references.check_snapshot(owner, snapshot)
        for key in {job.environment_id for job in jobs}:
            if key and not environments.is_stored(session, key):
                remedy = "Retry it with --new-env, or submit it anew."
                raise ProblemError(409, "The time to keep its environment is over.", remedy, "inherited_env")
        Limiter(session, self._inventory, self._budgets, self._now).take(jobs)

        before = session.exec(select(func.max(JobRow.id)).where(JobRow.owner == owner)).one() or 0
        places = ({"group_id": each.group_id, "member": each.member} for each in old)
        _INSERT.for_each(session.connection(), [job._asdict() | at for job, at in zip(jobs, places, strict=True)])
        new = session.exec(
            select(JobRow.id).where(JobRow.owner == owner, JobRow.id > before).order_by(col(JobRow.id))
        ).all()
        pairs = dict(zip((each.id for each in old), new, strict=True))
        _REPLACE.for_each(session.connection(), [{"old": each, "new": pairs[each]} for each in pairs])
        journal.post_jobs(session, new)
        self.replaced |= pairs

    def _all_admitted(self, old: list[_Ended], latest: dict[str, str]) -> Iterator[NewJob]:
        """Admits the jobs again.

        Members that differ only in their parameters are admitted as one, as they were at first.
        """
        admitted: dict[str, NewJob] = {}
        for each in old:
            own = {field: each.spec.get(field) for field in ("command", "env", "name")}
            own |= {"slurm": each.spec["slurm"]} if "slurm" in each.spec else {}
            own |= {"resume_from": str(each.id)} if each.spec.get("resume_from") == str(each.id) else {}
            if (rest := repr((each.spec | dict.fromkeys(own, ...), each.budget, each.environment_id))) not in admitted:
                job = self._admitted(each, latest)
                spec = with_lists_stored_once(self._session, job.spec) if each.group_id else job.spec
                admitted[rest] = job._replace(spec=spec)
            yield admitted[rest]._replace(name=own["name"], spec=admitted[rest].spec | own)

    def _admitted(self, old: _Ended, latest: dict[str, str]) -> NewJob:
        spec = self._lists.whole(old.spec)
        awaited = {each.id for each in dependencies_in(spec) if each.id}
        spec |= {field: [latest[job] for job in spec[field]] for field in ("after", "after_end") if field in spec}

        def newest(condition: Condition) -> str:
            is_of_a_failure = condition.kind in ("failed", "unsuccessful")
            return condition.id if is_of_a_failure else latest.get(condition.id, condition.id)

        if "depends_on" in spec:
            spec["depends_on"] = with_ids_replaced(spec["depends_on"], newest)
        if (source := spec.get("resume_from", "")) in awaited:
            spec["resume_from"] = latest.get(source, source)
        if snapshot := spec.get("snapshot"):
            spec["snapshot"] = snapshot | self._new_snapshots.get(snapshot["digest"], {})
        if source == str(old.id) and is_shared(self._inventory, spec["clusters"]):
            spec.pop("clusters_derived", None)  # It stays where its checkpoint is.
        job = admit_again(self._inventory, self._budgets, self._owner, spec, old.budget, None, self._now)
        check_can_resume(self._session, self._inventory, self._budgets.tree, job)
        scripts.check_is_at_hand(self._session, job)
        return job._replace(environment_id=self._new_environments.get(old.environment_id, old.environment_id))

    def _ended(self, *conditions: Any) -> list[_Ended]:
        """Returns the owner's jobs that have ended and were not retried."""
        columns: list[Any] = [JobRow.spec, CURRENT_BUDGET, JobRow.environment_id, JobRow.group_id]
        jobs = (
            select(JobRow.id)
            .add_columns(*columns, col(JobRow.member), col(JobStatusRow.ended_at))
            .join(JobStatusRow)
            .outerjoin(JobMoveRow)
        )
        own = (col(JobRow.owner) == self._owner.name, IS_CURRENT, col(JobStatusRow.ended_at).is_not(None))
        wanted = jobs.where(*own, *conditions).order_by(col(JobRow.id))
        return [_Ended(*row) for row in self._session.connection().execute(wanted)]

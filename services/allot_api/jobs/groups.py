"""Stores, finds, shows and cancels groups of jobs, such as the members of a sweep."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sqlmodel import Session, col, func, insert, select, update

from allot_api.admission.admit import admit
from allot_api.admission.limits import Limiter
from allot_api.admission.slurm import scripts
from allot_api.admission.submission import request_digest
from allot_api.context import Context
from allot_api.infra.site_cache import Inventory
from allot_api.jobs.counterparts import Counterparts
from allot_api.views.jobs import NewJob
from allot_core.api.model import JobState
from allot_protocol.base.problems import ProblemError
from allot_protocol.base.units import to_datetime
from allot_protocol.jobs.field_types import LONGEST_ARGUMENT
from allot_protocol.jobs.groups import LARGEST_SWEEP, Sweep
from allot_protocol.jobs.specs import JobSpec
from allot_protocol.runtime.templates import filled_in
from allot_protocol.views.groups import Group
from allot_store import journal
from allot_store.budget_edits import Budgets
from allot_store.db import Prepared, batches
from allot_store.repositories import (
    count_live,
    count_states,
    group_id,
    group_number,
    lock_enabled,
    result_if_ended,
    with_lists_stored_once,
)
from allot_store.tables import GroupRow, JobRow, JobStatusRow, UserRow

_ROWS_AT_ONCE = 500
_COLUMNS = ["owner", "name", "budget_id", "free", "spec", "submitted_at", "group_id", "member", "job_class"]
_INSERT = Prepared(insert(JobRow).inline(), [*_COLUMNS, "environment_id", "held_by"])


def find_group(session: Session, written: str) -> GroupRow:
    if (number := group_number(written)) is None or (row := session.get(GroupRow, number)) is None:
        raise ProblemError(404, f"There is no group {written[:40]!r}.", "`allot groups` lists yours.")
    return row


def find_own_group(session: Session, user: UserRow, written: str) -> GroupRow:
    row = find_group(session, written)
    if not (user.admin or row.owner == user.name):
        raise ProblemError(403, f"Group {written} belongs to {row.owner}.", "Ask them, or an admin.")
    return row


def group_views(session: Session, rows: Sequence[GroupRow]) -> list[Group]:
    counts = count_states(session, [row.id for row in rows])

    def view(row: GroupRow) -> Group:
        states = counts[row.id]
        is_going = any(states[state] for state in (JobState.STARTING, JobState.RUNNING, JobState.STOPPING))
        return Group(
            **row.model_dump(include={"name", "owner", "limit"}),
            id=group_id(row.id),
            state=result_if_ended(states) or (JobState.RUNNING if is_going else JobState.QUEUED),
            size=states.total(),
            states={state: states[state] for state in JobState if states[state]},
            submitted_at=to_datetime(row.submitted_at),
        )

    return [view(row) for row in rows]


class GroupRequest(NamedTuple):
    """A request for a group whose members all derive from one job."""

    spec: JobSpec
    size: int
    limit: int | None
    idempotency_key: str | None
    digest: str | None
    script: bytes | None = None


def open_group(
    services: Context, session: Session, user: UserRow, request: GroupRequest, now: int
) -> tuple[GroupRow, NewJob | None]:
    """Admits a group and stores it empty. Returns it with the job for its members, or with None if it is a repeat."""
    spec, size, limit, key, digest, script = request
    inventory = services.site_cache.inventory(session, lock=True)
    lock_owner(session, user.name)
    same_key = select(GroupRow).where(GroupRow.owner == user.name, GroupRow.idempotency_key == key)
    if key and (earlier := session.exec(same_key).first()):
        if earlier.request_digest != digest:
            cause = f"This Idempotency-Key was used for group {group_id(earlier.id)}, which is a different sweep."
            raise ProblemError(422, cause, "Use a new key for each sweep.", "Idempotency-Key")
        return earlier, None
    job = admit(inventory, budgets := services.site_cache.budgets(session), user, spec, now, "sweep")
    job = services.references.settle(session, inventory, budgets, user, spec, job)
    check_room(session, user.name, size, inventory.settings.limits.jobs_per_person)
    Limiter(session, inventory, budgets, now).take([job] * size)
    scripts.store(session, user.name, script)
    named: dict[str, Any] = {"owner": user.name, "name": job.name, "idempotency_key": key, "request_digest": digest}
    session.add(group := GroupRow(**named, limit=limit, submitted_at=now))
    session.flush()
    journal.audit(session, user.name, "group.submit", f"groups/{group_id(group.id)}", size=size, name=job.name)
    return group, job._replace(spec=with_lists_stored_once(session, job.spec))


def store_sweep(
    services: Context, session: Session, user: UserRow, sweep: Sweep, key: str | None, now: int
) -> GroupRow:
    request = GroupRequest(sweep.job, sweep.size, sweep.limit, key, key and request_digest(sweep))
    group, job = open_group(services, session, user, request, now)
    if job:
        common, specs = job._asdict() | {"group_id": group.id}, enumerate(_member_specs(sweep, job.spec))
        add_members(session, group, (common | {"member": i, "name": each["name"], "spec": each} for i, each in specs))
    return group


def store_copies(
    session: Session, inventory: Inventory, budgets: Budgets, job: NewJob, copies: int, now: int
) -> GroupRow:
    """Stores copies of an admitted job as a group without a limit."""
    owner = lock_owner(session, job.owner).name
    check_room(session, owner, copies, inventory.settings.limits.jobs_per_person)
    Limiter(session, inventory, budgets, now).take([job] * copies)
    session.add(group := GroupRow(owner=owner, name=job.name, limit=None, submitted_at=now))
    session.flush()
    common = job._asdict() | {"group_id": group.id, "spec": with_lists_stored_once(session, job.spec)}
    add_members(session, group, (common | {"member": member} for member in range(copies)))
    return group


def cancel_members(session: Session, user: UserRow, group: GroupRow) -> int:
    """Cancels the members that have not ended, and returns how many they are."""
    members = select(JobRow.id).outerjoin(JobStatusRow).where(JobRow.group_id == group.id)
    live = members.where(col(JobStatusRow.ended_at).is_(None), col(JobRow.cancelled_by).is_(None))
    # The last first, so that the scheduler starts none in the place of one that it has just cancelled.
    if ids := session.exec(live.order_by(col(JobRow.id).desc())).all():
        for some in batches(ids):
            session.exec(update(JobRow).where(col(JobRow.id).in_(some)).values(cancelled_by=user.name))
        journal.post_jobs(session, ids)
    return len(ids)


def _member_specs(sweep: Sweep, template: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yields each member's spec, and checks their size again, since `Sweep` measured them without their class's
    variables."""
    total = 0
    for number, member in enumerate(sweep.members()):
        command = [filled_in(word, member) for word in template["command"]]
        env = {name: filled_in(value, member) for name, value in template["env"].items()} | member
        name = filled_in(template["name"] or "", member)
        if name == (template["name"] or ""):
            name = " ".join([name, *(f"{n}={value}" for n, value in zip(sweep.names, member.values(), strict=True))])
        total += (size := sum(map(len, (*command, *env, *env.values()))))
        if 4 * size > LONGEST_ARGUMENT:
            sweep.job.with_program(command, env, f"Member {number}")
        if total > LARGEST_SWEEP:
            cause = f"The members' commands and variables take over {LARGEST_SWEEP // 2**20} MiB."
            raise ProblemError(413, cause, "Put the data in a file, or split the sweep.", "job")
        label = name if name.isprintable() else repr(name)[1:-1]
        yield template | {"command": command, "env": env, "name": label.strip()[:500]}


def add_members(session: Session, group: GroupRow, rows: Iterator[dict[str, Any]]) -> Sequence[int]:
    members = select(JobRow.id).where(JobRow.group_id == group.id)
    before = session.exec(select(func.max(JobRow.id)).where(JobRow.group_id == group.id)).one() or 0
    paired = Counterparts(session).paired
    while some := list(itertools.islice(rows, _ROWS_AT_ONCE)):
        _INSERT.for_each(session.connection(), [row | {"spec": paired(row["spec"], row["member"])} for row in some])
    journal.post_jobs(session, ids := session.exec(members.where(JobRow.id > before).order_by(col(JobRow.id))).all())
    return ids


def lock_owner(session: Session, owner: str) -> UserRow:
    """Locks a user's row as a submission does, so that neither idempotency keys, their limit nor their being disabled
    can be raced."""
    return lock_enabled(session, owner)


def check_room(session: Session, owner: str, jobs: int, limit: int) -> None:
    if jobs and (live := count_live(session, owner)) + jobs > limit:
        cause = (
            f"{jobs:,} more jobs beside the {live:,} that wait or run would pass the limit of {limit:,} for one person."
        )
        raise ProblemError(409, cause, "Nothing was submitted. Ask for fewer, or wait for some to end.")

"""Reads a job's stored spec, and makes the core's `Job` from it."""

from collections.abc import Iterator, Mapping
from typing import Any

from allot_core.api.model import BATCH, Dependency, Job, Shape, Terms, When, node_lists_for
from allot_core.api.scheduling import ServiceController, SessionController
from allot_core.api.units import SECOND
from allot_protocol.base.fields import Answer
from allot_protocol.base.units import millis
from allot_protocol.job_fields.conditions import parse_entry
from allot_protocol.jobs.specs import shape_of
from allot_protocol.jobs.stored import StoredFields, wishes_of
from allot_store.repositories.groups import group_id

_OUTCOMES = {"after": When.SUCCESS, "after_failure": When.FAILURE, "after_end": When.END}
_EVENTS = {
    "started": When.START,
    "succeeded": When.SUCCESS,
    "corresponding": When.SUCCESS,  # The API has narrowed its id to the member in question.
    "failed": When.FAILURE,
    "unsuccessful": When.NO_SUCCESS,
    "ended": When.END,
    "singleton": When.SINGLETON,
}


class StoredSpec(StoredFields, Answer):
    """A job's spec as it is stored.

    It checks less than `JobSpec`, since what was accepted once must stay readable, whatever a later release would
    refuse.
    """

    @property
    def shape(self) -> Shape:
        return filtered_shape(self)

    @property
    def dependencies(self) -> tuple[Dependency, ...]:
        return dependencies_in(vars(self))

    @property
    def time_limit_ms(self) -> int | None:
        return millis(self.time_limit) if self.time_limit else None

    def terms(self, budget: str | None) -> Terms:
        lengths = millis(self.min_runtime), millis(self.grace)
        payer, sponsor = (budget, None) if lengths[0] else (None, budget)
        return Terms(payer, self.priority, tuple(self.clusters), *lengths, self.dependencies, wishes_of(self, sponsor))


def dependencies_in(spec: Mapping[str, Any]) -> tuple[Dependency, ...]:
    """Returns all that a spec waits for. The id of a singleton's dependency is empty."""
    plain = tuple(Dependency(each, when) for field, when in _OUTCOMES.items() for each in spec.get(field, ()))
    return (*plain, *_conditions(entries)) if (entries := spec.get("depends_on")) else plain


def _conditions(entries: list[str]) -> Iterator[Dependency]:
    for number, alternatives in enumerate(map(parse_entry, entries), 1):
        clause = number if len(alternatives) > 1 else 0
        for each in alternatives:
            yield Dependency(each.id, _EVENTS[each.kind], clause, each.delay_seconds * SECOND)


def is_sure_to_wait_for(spec: Mapping[str, Any], job_id: str) -> bool:
    """Says whether a job with this spec can start only after that job has ended."""
    return any(each.id == job_id and not each.clause and each.when is not When.START for each in dependencies_in(spec))


def filtered_shape(spec: Any) -> Shape:
    """Returns the shape of a new or a stored spec, with the filters for the nodes that it names or excludes."""
    shape, filters = shape_of(spec), node_lists_for(spec.nodelist, spec.exclude)
    return shape._replace(filters=filters) if filters else shape


def new_job(row: Any, spec: StoredSpec, terms: Terms) -> Job:
    """Makes the core's job, as it is before its first attempt. `row` has the columns of a `JobRow`."""
    return Job(
        id=str(row.id),
        owner=row.owner,
        budget=terms.budget,
        shape=spec.shape,
        clusters=terms.clusters,
        min_runtime=terms.min_runtime,
        grace=terms.grace,
        submitted_at=row.submitted_at,
        serial=row.id,
        resumable=spec.resumable,
        priority=terms.priority,
        timeout=millis(spec.timeout) if spec.timeout else None,
        time_limit=spec.time_limit_ms,
        name=row.name or "",
        retries=spec.retries,
        group="" if row.group_id is None else group_id(row.group_id),
        member=row.member or 0,
        after=terms.after,
        wanted_attempts=row.wanted_attempts,
        is_watched=bool(spec.notify),
        wishes=terms.wishes,
        replica_range=(spec.min_replicas, spec.replicas) if spec.min_replicas else None,
        kind=_kind_of(row, spec),
        has_leader=spec.leader,
    )


def _kind_of(row: Any, spec: StoredSpec) -> str:
    return (
        SessionController.kind if row.wanted_attempts is not None else ServiceController.kind if spec.service else BATCH
    )


def as_submitted(row: Any, budget: str | None, whole_spec: dict[str, Any] | None = None) -> Job:
    """Makes the core's job from a row alone.

    Give `whole_spec` for a stored row, whose own spec may refer to shared lists.
    """
    spec = StoredSpec.model_validate(whole_spec or row.spec)
    return new_job(row, spec, spec.terms(budget))

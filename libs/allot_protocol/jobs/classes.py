"""Defines the parts of site.yaml that give defaults to classes of jobs, and that limit how many jobs are admitted."""

from collections.abc import Collection
from datetime import datetime
from typing import TYPE_CHECKING, Any, Self

from pydantic import ConfigDict, Field, ValidationError, model_validator

from allot_core.api.admission import Limit
from allot_protocol.base.fields import BudgetPath, Input, Integer, Name, about_field
from allot_protocol.base.problems import faults
from allot_protocol.job_fields.declarations import JOB_FIELDS
from allot_protocol.job_fields.kinds import Kind
from allot_protocol.jobs.field_models import as_submitted, model_of
from allot_protocol.jobs.specs import JobSpec, with_range_of_replicas

BUILT_IN_CLASSES = ("training", "inference", "development", "batch", "sweep")
_FIELDS = [field for field in JOB_FIELDS.values() if field.class_default]


if TYPE_CHECKING:

    class _Fields(Input): ...

else:
    _Fields = model_of(_FIELDS, as_submitted, Input)


class ClassSpec(_Fields):
    """Defaults for the fields that a job of this class leaves out."""

    @model_validator(mode="before")
    @classmethod
    def _has_the_short_forms(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return {} if data is None else data
        lists = (each.name for each in _FIELDS if each.kind is Kind.LIST and isinstance(data.get(each.name), str))
        return with_range_of_replicas(data | {name: [data[name]] for name in lists})

    @model_validator(mode="after")
    def _could_be_a_job(self) -> Self:
        for name in (name for name, value in self if isinstance(value, datetime)):
            raise about_field(name, "a class has no dates", "Give a time from submission, such as 2d.")
        try:
            JobSpec.model_validate({"command": ["true"], **self.defaults()})
        except ValidationError as error:
            raise about_field(*faults(error.errors())[0]) from None
        return self

    def defaults(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True)

    def may_be_far_from_gpus(self) -> bool:
        """Returns whether the class's jobs may run in a cluster without GPUs.

        Only nodes tell which those are, so any class may that asks for no GPU or only picks clusters.
        """
        said = self.defaults()
        picks_clusters = "clusters" in said or "labels" in said
        return not (said.get("mig") or said.get("gpu_types") or said.get("gpus", not picks_clusters))


class AdmissionLimit(Input):
    """A limit on all jobs of a class, of a budget and those below it, or of both."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    job_class: Name | None = Field(None, alias="class")
    """The class whose jobs are limited."""
    budget: BudgetPath | None = None
    """The budget whose jobs are limited, with those below it."""
    jobs: Integer | None = Field(None, ge=0, le=10_000_000)
    """The most jobs that may be queued or running."""
    gpus: Integer | None = Field(None, ge=0, le=10**9)
    """The most GPUs that the queued and running jobs may ask for together."""
    per_hour: Integer | None = Field(None, ge=0, le=1_000_000)
    """The most jobs that may be submitted in an hour."""

    @model_validator(mode="after")
    def _limits_something(self) -> Self:
        self.budget = (self.budget or "").strip("/") or None
        if not (self.job_class or self.budget):
            raise ValueError("it does not say whom it limits: give a class, a budget or both")
        if self.jobs is self.gpus is self.per_hour is None:
            raise ValueError("it has no limit: give jobs, gpus or per_hour")
        return self

    def as_limit(self) -> Limit:
        return Limit(self.job_class, self.budget, self.jobs, self.gpus, self.per_hour)


def class_names(defined: Collection[str]) -> list[str]:
    """Returns the classes that a job may name: the site's own, and then the built-in ones."""
    return [*dict.fromkeys((*defined, *BUILT_IN_CLASSES))]

"""Builds pydantic models from the declarations of a job's fields, for each stage that a job goes through."""

from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any, Literal

from pydantic import BaseModel, Field, create_model

from allot_protocol.base.fields import Integer, Label, Name, Number
from allot_protocol.base.node_ranges import NodeRanges
from allot_protocol.base.times import When
from allot_protocol.job_fields.kinds import JobField, Kind, Stored
from allot_protocol.jobs.field_types import NAMED_TYPES
from allot_protocol.jobs.snapshots import Snapshot
from allot_protocol.views.job_fields import SHOWN_TYPES

_Definition = tuple[Any, Any]
"""A field's annotation and its `Field`, as `create_model` takes them."""

_STORED_TYPES = SHOWN_TYPES | {Kind.SNAPSHOT: Snapshot}
_SUBMITTED_TYPES = _STORED_TYPES | {
    Kind.TEXT: Label,
    Kind.INTEGER: Integer,
    Kind.NUMBER: Number,
    Kind.TIME: When,
    Kind.LIST: Label,  # Of each entry.
    Kind.PAIRS: dict[Name, Label],
    Kind.NODES: NodeRanges,
}
_LAUNCHED_TYPES = _STORED_TYPES | {Kind.DURATION: timedelta, Kind.SIZE: int}


def model_of(fields: Iterable[JobField], define: Callable[[JobField], _Definition], base: type[BaseModel]) -> Any:
    """Returns a model to inherit from, which adds these fields to `base`. `define` is one of the functions below."""
    definitions: dict[str, Any] = {field.name: define(field) for field in fields}
    return create_model("DeclaredFields", __base__=base, **definitions)


def as_submitted(field: JobField) -> _Definition:
    """Defines a field with all the checks that a new job must pass."""
    if field.stored is Stored.NEVER:
        return _checked_type(field) | None, _described(field, None, exclude=True, repr=False, **field.limits)
    return _optional(field, _checked_type(field)), _described(field, field.default, **field.limits)


def as_changed(field: JobField) -> _Definition:
    """Defines a field of a change, in which null leaves the job's value as it is."""
    limits: dict[str, Any] = {**field.limits}
    return _checked_type(field) | None, Field(None, alias=field.alias, description=field.help, **limits)


def as_stored(field: JobField) -> _Definition:
    """Defines a field with no checks, since what was accepted once must stay readable in every later release."""
    return _optional(field, _STORED_TYPES[field.kind]), _unchecked(field, field.stored is Stored.ALWAYS)


def as_launched(field: JobField) -> _Definition:
    """Defines a field of the order that starts a replica on its node."""
    return _optional(field, _LAUNCHED_TYPES[field.kind]), _unchecked(field, field.default is ...)


def _checked_type(field: JobField) -> Any:
    one: Any = _SUBMITTED_TYPES[field.kind]
    if field.checked_as:
        one = NAMED_TYPES[field.checked_as]
    elif field.choices:
        one = Literal[field.choices]
    return list[one] if field.kind is Kind.LIST else one


def _optional(field: JobField, annotation: Any) -> Any:
    return annotation | None if field.default is None else annotation


def _unchecked(field: JobField, is_required: bool) -> Any:
    if not is_required and field.default in ([], {}):
        # A factory is quicker than the copy that pydantic would make of the default.
        return Field(default_factory=type(field.default), alias=field.alias, description=field.help)
    return Field(... if is_required else field.default, alias=field.alias, description=field.help)


def _described(field: JobField, default: Any, **options: Any) -> Any:
    return Field(default, alias=field.alias, description=field.description, **options)

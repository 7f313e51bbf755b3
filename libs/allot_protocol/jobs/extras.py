"""The rarer fields of a job, as they are stored and shown. Nothing here refuses what was once accepted."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from allot_core.base.geography import Aim, Wishes
from allot_protocol.base.units import from_datetime, millis
from allot_protocol.views.base import json_name
from allot_protocol.views.extras import ExtraFields


class Extras(ExtraFields, BaseModel):
    """The fields of a spec that most jobs leave out. They are stored only where they are set."""

    model_config = ConfigDict(alias_generator=json_name, validate_by_name=True, serialize_by_alias=True)


def wishes_of(spec: Any, sponsor: str | None = None) -> Wishes:
    """Of a spec, new or stored."""
    not_before, deadline = (time and from_datetime(time) for time in (spec.not_before, spec.deadline))
    aim, estimate = spec.flexible and Aim(spec.flexible), spec.estimate and millis(spec.estimate)
    return Wishes(tuple(spec.regions), tuple(spec.datasets), spec.near, not_before, deadline, aim, estimate, sponsor)

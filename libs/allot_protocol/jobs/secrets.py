"""A person's secrets. A value goes in, and comes out only on the node of a job that names it."""

from datetime import datetime

from pydantic import Field

from allot_protocol.base.fields import Answer, Input
from allot_protocol.jobs.field_types import Argument, VariableName

MOST_SECRETS = 200


class Named(Input):
    name: VariableName


class SecretValue(Input):
    value: Argument = Field(min_length=1, repr=False)


class Secret(Answer):
    name: str
    set_at: datetime

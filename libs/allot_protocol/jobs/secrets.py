"""Defines users' secrets. A value goes in, and comes out only on the node of a job that names it."""

from datetime import datetime

from pydantic import Field

from allot_protocol.base.fields import Answer, Input
from allot_protocol.jobs.field_types import Argument, VariableName

MOST_SECRETS = 200


class SecretName(Input):
    """The name of a secret, which must be valid as a variable's."""

    name: VariableName


class SecretValue(Input):
    """The value to store for a secret."""

    value: Argument = Field(min_length=1, repr=False)
    """The value, which no route gives back to a user."""


class Secret(Answer):
    """A stored secret, without its value."""

    name: str
    """Its name, which is also that of its variable in a job."""
    set_at: datetime
    """When it was last set."""

"""Users, their tokens, and the audit log."""

from collections import Counter
from datetime import datetime
from enum import StrEnum
from typing import Any, Self

from pydantic import ConfigDict, Field, model_validator

from allot_core.base.formatting import count
from allot_protocol.base.fields import Account, Answer, BudgetPath, Input, Label, Name, about_field
from allot_protocol.base.paging import Paging
from allot_protocol.base.spreadsheets import as_csv
from allot_protocol.base.units import AtLeastASecond

MOST_NEW_PEOPLE = 5000
"""In one request."""


class NewUser(Input):
    model_config = ConfigDict(json_schema_extra={"examples": [{"name": "researcher", "account": "res01"}]})

    name: Name
    account: Account | None = None
    """The Unix account that their jobs run as."""
    admin: bool = False


class NewPerson(NewUser):
    subject: Label | None = None
    """Who they are at the site's OpenID Connect provider."""
    member_of: list[BudgetPath] = Field([], max_length=100)
    manages: list[BudgetPath] = Field([], max_length=100)


class NewPeople(Input):
    people: list[NewPerson] = Field(min_length=1, max_length=MOST_NEW_PEOPLE)
    tokens: bool = True
    """Issue a token for each who has never had one."""

    @model_validator(mode="after")
    def _names_each_once(self) -> Self:
        names, subjects = (each.name.casefold() for each in self.people), (each.subject for each in self.people)
        for field, values in (("name", names), ("subject", filter(None, subjects))):
            if twice := [value for value, times in Counter(values).items() if times > 1]:
                raise about_field("people", f"two have the {field} {twice[0]}", "Keep one.")
        return self


class AddedPerson(Answer):
    name: str
    is_new: bool
    token: str | None
    """Shown once."""


class AddedPeople(Answer):
    people: list[AddedPerson]
    roles: int
    """How many places in budgets were given, as a member or as a manager."""

    @property
    def summary(self) -> str:
        """As in `12 users and 14 places in budgets`."""
        new = sum(each.is_new for each in self.people)
        old = f"; {len(self.people) - new:,} of the {len(self.people):,} had been added before" * (
            new < len(self.people)
        )
        return f"{count(new, 'user')} and {count(self.roles, 'place')} in budgets{old}"

    @property
    def tokens_as_csv(self) -> str:
        """Empty if there are none."""
        rows = [[each.name, each.token] for each in self.people if each.token]
        return as_csv(["name", "token"], rows) if rows else ""


class UserTerms(Input):
    account: Account | None = None
    admin: bool = False
    disabled: bool = False
    """Disabling revokes their tokens for good, and holds their jobs."""


class UserChange(UserTerms):
    """Only the fields that are sent change."""

    expected: UserTerms | None = None
    """What was read. The change is refused with 409 if someone else has changed one of these fields since."""
    subject: Label | None = None
    """Who they are at the site's OpenID Connect provider."""
    stop: bool = False
    """For someone who is disabled: cancel their running jobs, park their sessions and stop their services."""
    release: bool = False
    """For someone who is enabled: let the jobs start that were held when they were disabled."""


class Memberships(Input):
    """What someone's groups make of their budgets, by path."""

    joins: list[str]
    leaves: list[str]


class Scope(StrEnum):
    """Narrows a token. It never adds to its owner's rights."""

    READ = "read"
    JOBS = "jobs"
    NODES = "nodes"
    JOIN = "join"
    METRICS = "metrics"


class NewToken(Input):
    label: Label = ""
    scope: Scope | None = None
    lasts: AtLeastASecond | None = None
    """By default 90 days with a scope, and for ever without."""


class Token(Answer):
    id: str
    label: str
    created_at: datetime
    revoked_at: datetime | None
    scope: str | None = None
    expires_at: datetime | None = None


class IssuedToken(Token):
    token: str
    """Shown once. Only its hash is stored."""


class SignInLink(Answer):
    path: str
    """To be put after the site's address. It works once."""
    expires_at: datetime


class AuditFilter(Paging):
    actor: Label | None = None
    action: Label | None = None
    """Such as `job.cancel`."""
    subject: Label | None = None
    """Such as `jobs/812` or `nodes/gpu01`."""


class AuditEntry(Answer):
    id: str
    at: datetime
    actor: str
    action: str
    subject: str
    details: dict[str, Any]

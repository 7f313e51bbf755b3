"""Defines the requests about users and their tokens, and the entries of the audit log."""

from collections import Counter
from datetime import datetime
from enum import StrEnum
from typing import Any, Self

from pydantic import ConfigDict, Field, model_validator

from allot_core.api.units import count
from allot_protocol.base.fields import Account, Answer, BudgetPath, Input, Label, Name, about_field
from allot_protocol.base.paging import Paging
from allot_protocol.base.spreadsheets import as_csv
from allot_protocol.base.units import AtLeastASecond

MOST_NEW_PEOPLE = 5000
"""The most users that one request may add."""


class NewUser(Input):
    """A user to add."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"name": "researcher", "account": "res01"}]})

    name: Name
    """The user's name."""
    account: Account | None = None
    """The Unix account that their jobs run as."""
    admin: bool = False
    """Whether they are an admin."""


class NewPerson(NewUser):
    """A user to add as one of many, with their budgets."""

    subject: Label | None = None
    """Who they are at the site's OpenID Connect provider."""
    member_of: list[BudgetPath] = Field([], max_length=100)
    """The paths of the budgets to make them a member of."""
    manages: list[BudgetPath] = Field([], max_length=100)
    """The paths of the budgets to make them a manager of."""


class NewPeople(Input):
    """Many users to add at once."""

    people: list[NewPerson] = Field(min_length=1, max_length=MOST_NEW_PEOPLE)
    """The users."""
    tokens: bool = True
    """Issue a token for each user who has never had one."""

    @model_validator(mode="after")
    def _names_each_once(self) -> Self:
        names, subjects = (each.name.casefold() for each in self.people), (each.subject for each in self.people)
        for field, values in (("name", names), ("subject", filter(None, subjects))):
            if twice := [value for value, times in Counter(values).items() if times > 1]:
                raise about_field("people", f"two have the {field} {twice[0]}", "Keep one.")
        return self


class AddedPerson(Answer):
    """What became of one user in a list that was added."""

    name: str
    """The user's name."""
    is_new: bool
    """Whether this request added them."""
    token: str | None
    """Their first token, if one was issued. It is shown only once."""


class AddedPeople(Answer):
    """What adding a list of users did, or would do."""

    people: list[AddedPerson]
    """The result for each user."""
    roles: int
    """How many places in budgets were given, as a member or as a manager."""

    @property
    def summary(self) -> str:
        """What was added, as in `12 users and 14 places in budgets`."""
        new = sum(each.is_new for each in self.people)
        old = f"; {len(self.people) - new:,} of the {len(self.people):,} had been added before" * (
            new < len(self.people)
        )
        return f"{count(new, 'user')} and {count(self.roles, 'place')} in budgets{old}"

    @property
    def tokens_as_csv(self) -> str:
        """The new tokens as a table, or "" if there are none."""
        rows = [[each.name, each.token] for each in self.people if each.token]
        return as_csv(["name", "token"], rows) if rows else ""


class UserTerms(Input):
    """The settings of a user that an admin can change."""

    account: Account | None = None
    """The Unix account that their jobs run as."""
    admin: bool = False
    """Whether they are an admin."""
    disabled: bool = False
    """Whether they are disabled, which revokes their tokens for good and holds their jobs."""


class UserChange(UserTerms):
    """A change to a user. Only the fields that are sent change."""

    expected: UserTerms | None = None
    """The fields as they were read. The change is refused with 409 if someone else has changed one since."""
    subject: Label | None = None
    """Who they are at the site's OpenID Connect provider."""
    stop: bool = False
    """Cancel a disabled user's running jobs, park their sessions and stop their services."""
    release: bool = False
    """Let an enabled user's jobs start that were held when they were disabled."""


class Memberships(Input):
    """The budgets, by path, that a user joins and leaves because of their groups at the sign-in provider."""

    joins: list[str]
    leaves: list[str]


class Scope(StrEnum):
    """Limits what a token may do. It never adds to its owner's rights."""

    READ = "read"
    JOBS = "jobs"
    NODES = "nodes"
    JOIN = "join"
    METRICS = "metrics"


class NewToken(Input):
    """The options for a new token."""

    label: Label = ""
    """A label by which lists show the token."""
    scope: Scope | None = None
    """What the token is limited to. By default it has all its owner's rights."""
    lasts: AtLeastASecond | None = None
    """How long it is valid. By default that is 90 days with a scope, and for ever without."""


class Token(Answer):
    """A token, without its secret."""

    id: str
    """The id by which it is revoked."""
    label: str
    """Its label."""
    created_at: datetime
    """When it was issued."""
    revoked_at: datetime | None
    """When it was revoked, if it was."""
    scope: str | None = None
    """What it is limited to, or null for all its owner's rights."""
    expires_at: datetime | None = None
    """When it stops working, or null for never."""


class IssuedToken(Token):
    """A new token, with its secret."""

    token: str
    """The secret. It is shown only once, since only its hash is stored."""


class SignInLink(Answer):
    """A link that signs a browser in to the console once."""

    path: str
    """The path to put after the site's address."""
    expires_at: datetime
    """When the link stops working."""


class AuditFilter(Paging):
    """Chooses which entries of the audit log to list."""

    actor: Label | None = None
    """List only what this user did."""
    action: Label | None = None
    """List only this action, such as `job.cancel`."""
    subject: Label | None = None
    """List only what was done to this subject, such as `jobs/812` or `nodes/gpu01`."""


class AuditEntry(Answer):
    """One change in the audit log."""

    id: str
    """The entry's id."""
    at: datetime
    """When the change was made."""
    actor: str
    """Who made it."""
    action: str
    """What was done, such as `job.cancel`."""
    subject: str
    """What it was done to, such as `jobs/812`."""
    details: dict[str, Any]
    """Further facts, which depend on the action."""

"""Users, their tokens, and the audit log."""

from datetime import datetime
from typing import Any

from pydantic import ConfigDict

from allot_protocol.fields import Answer, Input, Label, Name
from allot_protocol.paging import Paging
from allot_protocol.site import Account


class NewUser(Input):
    model_config = ConfigDict(json_schema_extra={"examples": [{"name": "researcher", "account": "res01"}]})

    name: Name
    account: Account | None = None
    """The Unix account that their jobs run as."""
    admin: bool = False


class UserChange(Input):
    """Only the fields that are sent change."""

    account: Account | None = None
    admin: bool = False
    disabled: bool = False


class User(Answer):
    name: str
    role: str
    """admin, manager or member."""
    account: str | None
    disabled: bool
    member_of: list[str]
    manages: list[str]


class NewToken(Input):
    label: Label = ""


class Token(Answer):
    id: str
    label: str
    created_at: datetime
    revoked_at: datetime | None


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

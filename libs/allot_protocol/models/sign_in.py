"""Signing in with OpenID Connect: the `sign_in` section of site.yaml, and the device flow of `allot login`."""

from datetime import timedelta
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, AliasChoices, Field

from allot_protocol.base.fields import Answer, BudgetPath, Input, Label
from allot_protocol.base.sockets import LOOPBACK
from allot_protocol.base.units import AtLeastASecond
from allot_protocol.models.people import IssuedToken


def _an_issuer(url: str) -> str:
    parts = urlsplit(url)
    if not parts.hostname or (parts.scheme != "https" and (parts.scheme, parts.hostname in LOOPBACK) != ("http", True)):
        raise ValueError("it is not an https address: write it like https://id.example/realms/lab")
    return url


class SignInSettings(Input):
    issuer: Annotated[Label, AfterValidator(_an_issuer)]
    client_id: Label
    device_client_id: Label | None = None
    """For `allot login`, where the provider keeps the device grant to another kind of client."""
    client_auth: Literal["client_secret_basic", "client_secret_post"] | None = None
    """By default, whichever of the two the provider lists first."""
    scopes: list[Label] = Field(["openid", "profile"], max_length=50)
    name_claim: Label = "preferred_username"
    groups_claim: Label = "groups"
    account_claim: Label | None = None
    """One that people cannot edit, with their Unix account."""
    hosted_domains: list[Label] = Field([], max_length=50)
    """Google's accounts must belong to one of these."""
    groups: dict[Label, Annotated[list[BudgetPath], Field(max_length=100)]] = Field({}, max_length=1000)
    """The budgets that each group's people are members of."""
    admit_anyone: bool = False
    """Else someone new must be in one of `groups`."""
    link_by_name: bool = False
    """Take someone for the existing user of their name, unless that is an admin."""
    lasts: AtLeastASecond = timedelta(days=14)


class DeviceCode(Answer):
    device_code: str
    user_code: str
    verification_uri: str = Field(validation_alias=AliasChoices("verification_uri", "verification_url"))
    """Google has the second name."""
    verification_uri_complete: str | None = None
    expires_in: int
    interval: int = 5


class DevicePoll(Input):
    device_code: Annotated[str, Field(max_length=4000, pattern=r"^[ -~]+$")]


class DeviceAnswer(Answer):
    token: IssuedToken | None = None
    """None until the person has approved."""
    slow_down: bool = False

"""Defines the `sign_in` section of site.yaml for OpenID Connect, and the device flow of `allot login`."""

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
    """The OpenID Connect provider at which users sign in, and what its claims mean here."""

    issuer: Annotated[Label, AfterValidator(_an_issuer)]
    """The provider's address."""
    client_id: Label
    """The id under which the site is registered there."""
    device_client_id: Label | None = None
    """The client for `allot login`, where the provider keeps the device grant to another kind of client."""
    client_auth: Literal["client_secret_basic", "client_secret_post"] | None = None
    """How the client's secret is sent. By default it is whichever of the two the provider lists first."""
    scopes: list[Label] = Field(["openid", "profile"], max_length=50)
    """The scopes to ask for."""
    name_claim: Label = "preferred_username"
    """The claim that holds a user's name."""
    groups_claim: Label = "groups"
    """The claim that lists a user's groups."""
    account_claim: Label | None = None
    """The claim that holds a user's Unix account. It must be one that users cannot edit."""
    hosted_domains: list[Label] = Field([], max_length=50)
    """The domains to one of which an account at Google must belong."""
    groups: dict[Label, Annotated[list[BudgetPath], Field(max_length=100)]] = Field({}, max_length=1000)
    """The budgets that each group's users are members of."""
    admit_anyone: bool = False
    """Admit every new user. Otherwise a new user must be in one of `groups`."""
    link_by_name: bool = False
    """Take someone for the existing user of their name, unless that is an admin."""
    lasts: AtLeastASecond = timedelta(days=14)
    """How long a sign-in is valid."""


class DeviceCode(Answer):
    """The start of a sign-in that the user approves in a browser."""

    device_code: str
    """The code to poll with."""
    user_code: str
    """The code that the user types in."""
    verification_uri: str = Field(validation_alias=AliasChoices("verification_uri", "verification_url"))
    """The page on which they type it. Google calls this `verification_url`."""
    verification_uri_complete: str | None = None
    """That page with the code filled in, if the provider offers it."""
    expires_in: int
    """The seconds until the codes expire."""
    interval: int = 5
    """The seconds to wait between two polls."""


class DevicePoll(Input):
    """Asks whether the user has approved a sign-in."""

    device_code: Annotated[str, Field(max_length=4000, pattern=r"^[ -~]+$")]
    """The code that starting the sign-in gave."""


class DeviceAnswer(Answer):
    """The answer to one poll of a sign-in."""

    token: IssuedToken | None = None
    """The user's new token. It is null until they have approved."""
    slow_down: bool = False
    """Whether the provider wants to be polled less often."""

"""Reads a user's name, groups and Unix account from the claims of a sign-in provider."""

import os
import pwd
import re
from collections.abc import Collection
from typing import Any

from pydantic import ValidationError

from allot_protocol.base.problems import ProblemError
from allot_protocol.models.people import NewUser
from allot_protocol.models.sign_in import SignInSettings

Claims = dict[str, Any]

_GOOGLE = "https://accounts.google.com"
_ENTRA_GUEST = re.compile(r"(?P<person>.+)_(?P<domain>[^_]+)#EXT#@.+")
_PEOPLES_IDS = range(1000, 2**31)
_NOBODY = (65534, 65535)


def name_in(claims: Claims, settings: SignInSettings) -> str:
    """Returns the user's name. A guest at Entra is named by their own mail address."""
    name = claims.get(settings.name_claim)
    if guest := _ENTRA_GUEST.fullmatch(str(name)):
        name = f"{guest['person']}@{guest['domain']}"
    try:
        return NewUser.model_validate({"name": name}).name
    except ValidationError:
        cause = f"The provider gave no usable name in the claim {settings.name_claim}."
        raise ProblemError(403, cause, "An admin can set sign_in.name_claim and sign_in.scopes.") from None


def are_groups_left_out(claims: Claims, settings: SignInSettings) -> bool:
    """Returns whether the token only says that there are groups, as Entra's does when they are too many."""
    are_elsewhere = settings.groups_claim in (claims.get("_claim_names") or ()) or claims.get("hasgroups")
    return bool(are_elsewhere) and settings.groups_claim not in claims


def groups_in(claims: Claims, settings: SignInSettings) -> set[str] | None:
    """Returns those of the user's groups that the settings name, or None if the provider has not told them."""
    if are_groups_left_out(claims, settings):
        return None
    listed = claims.get(settings.groups_claim) or []
    return settings.groups.keys() & map(str, listed if isinstance(listed, list) else [listed])


def check_domain(claims: Claims, settings: SignInSettings, *, is_new: bool) -> None:
    """Refuses an account outside the site's domains.

    Only the claim `hd` proves that at Google, where anyone can open an account with any address.
    """
    if domains := [domain.casefold() for domain in settings.hosted_domains]:
        if str(claims.get("hd")).casefold() not in domains or claims.get("email_verified") not in (True, "true"):
            cause = f"This is no verified account of {' or '.join(domains)}."
            raise ProblemError(403, cause, "Sign in with the account that the lab gave you.")
    elif is_new and settings.issuer.rstrip("/") == _GOOGLE:
        cause = "Anyone can have an account at Google, and this site does not say whose it admits."
        raise ProblemError(403, cause, "An admin can set sign_in.hosted_domains.")


def unix_account(claimed: object, taken: Collection[str]) -> str:
    """Returns the claimed Unix account, or raises `LookupError` with the reason why it is not given.

    Accounts are compared by number, not by name.
    """
    if (account := _look_up(claimed)) is None:
        raise LookupError(f"the API's host knows no account {str(claimed)[:80]!r}")
    if account.pw_uid not in _PEOPLES_IDS or account.pw_uid in (*_NOBODY, os.getuid()):
        raise LookupError(f"{account.pw_name} is a system account")
    if account.pw_uid in {other.pw_uid for name in taken if (other := _look_up(name))}:
        raise LookupError(f"someone else has {account.pw_name}")
    return account.pw_name


def _look_up(name: object) -> pwd.struct_passwd | None:
    try:
        return pwd.getpwnam(name) if isinstance(name, str) else None
    except (KeyError, ValueError):
        return None

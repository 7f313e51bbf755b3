"""Finds or creates the user for a sign-in provider's claims, and gives them the budgets of their groups."""

import logging
from typing import TYPE_CHECKING

from sqlmodel import Session, select

from allot_api.auth.claims import Claims, check_domain, groups_in, name_in, unix_account
from allot_api.context import Context
from allot_protocol.base import units
from allot_protocol.base.problems import ProblemError
from allot_protocol.models.people import Memberships
from allot_protocol.models.sign_in import SignInSettings
from allot_store import journal
from allot_store.budget_edits import MEMBER, Budgets
from allot_store.repositories import add_token, lock_site
from allot_store.tables import AuditRow, TokenRow, UserRow

if TYPE_CHECKING:
    from allot_api.auth.provider import Provider

_log = logging.getLogger(__name__)


def provider_of(services: Context, *, for_a_device: bool = False) -> tuple["Provider", SignInSettings]:
    with services.database.reading() as session:
        settings = services.site_cache.inventory(session).settings.sign_in
    if settings is None:
        raise ProblemError(404, "This site has no sign-in provider.", "Use a token, which an admin can give you.")
    from allot_api.auth.provider import Provider  # Slow to import, and most sites have none.

    return Provider(settings, for_a_device=for_a_device), settings


def subject_of(settings: SignInSettings, sub: str) -> str:
    return f"{settings.issuer.rstrip('/')} {sub}"


def admit(services: Context, settings: SignInSettings, claims: Claims, secret: str, label: str) -> TokenRow:
    """Signs a user in by their claims, and returns their new token."""
    groups = groups_in(claims, settings)
    with services.database.writing() as session:
        shared_account = lock_site(session).shared_account
        user = _user(session, settings, claims, groups)
        if user.disabled:
            raise ProblemError(403, f"The user {user.name} is disabled.", "Ask an admin.")
        if settings.account_claim and user.account is None:
            _bind_account(session, user, claims.get(settings.account_claim), shared_account)
        budgets = services.site_cache.budgets(session)
    if groups is not None:
        _follow_groups(services, settings, budgets, user, groups)
    with services.database.writing() as session:
        token = add_token(session, user.name, label, secret)
        token.expires_at = units.now() + units.millis(settings.lasts)
        known = None if groups is None else sorted(groups)
        journal.audit(session, user.name, "user.sign_in", f"users/{user.name}", token=token.id, groups=known)
    return token


def _follow_groups(
    services: Context, settings: SignInSettings, budgets: Budgets, user: UserRow, groups: set[str]
) -> None:
    due = {path.strip("/") for group in groups for path in settings.groups[group]} & budgets.by_path.keys()
    mapped, held = (
        {path.strip("/") for paths in settings.groups.values() for path in paths},
        budgets.paths_of(user.name, MEMBER),
    )
    joins = [path for path in sorted(due) if user.name not in budgets.roles.get(budgets.by_path[path], {})]
    if (leaves := sorted(mapped.intersection(held) - due)) or joins:
        answer = services.budgets.ask(user, "PUT", "/memberships", Memberships(joins=joins, leaves=leaves))
        if answer.status_code >= 400:
            raise ProblemError(409, "Your budgets could not be brought up to date.", "Sign in again.")


def _bind_account(session: Session, user: UserRow, claimed: object, shared_account: str | None) -> None:
    """Gives a user the claimed Unix account.

    It does so once, and never after an admin has set or taken away their account.
    """
    subject = f"users/{user.name}"
    changes = select(AuditRow.details).where(AuditRow.subject == subject, AuditRow.action == "user.change")
    if any("account" in details for details in session.exec(changes)):
        return
    try:
        user.account = unix_account(claimed, [*filter(None, [shared_account, *session.exec(select(UserRow.account))])])
    except LookupError as error:
        _log.warning("%s is given no Unix account, since %s", user.name, error)
        return
    journal.audit(session, user.name, "user.change", subject, account=user.account)


def _user(session: Session, settings: SignInSettings, claims: Claims, groups: set[str] | None) -> UserRow:
    """Finds or creates the user by the provider's `sub`, which unlike a name never passes to someone else."""
    subject = subject_of(settings, str(claims["sub"]))
    known = session.exec(select(UserRow).where(UserRow.subject == subject)).first()
    check_domain(claims, settings, is_new=known is None)
    if known:
        return known
    name = name_in(claims, settings)
    user = next((each for each in session.exec(select(UserRow)) if each.name.casefold() == name.casefold()), None)
    if user and (user.subject or user.admin or not settings.link_by_name):
        remedy = f"If that is you, have an admin run: allot users set {user.name} --subject {claims['sub']}"
        raise ProblemError(403, f"There is already a user {user.name}, who is not known to be you.", remedy)
    if not (user or groups or settings.admit_anyone):
        if groups is None:
            remedy = "An admin can have it send only the groups that are assigned to Allot, or add User.Read to scopes."
            raise ProblemError(403, f"{name} is in too many groups for the provider to tell them.", remedy)
        raise ProblemError(403, f"{name} is in none of the groups that may use this site.", "Ask an admin.")
    journal.audit(session, name, "user.link" if user else "user.add", f"users/{name}", subject=subject)
    user = user or UserRow(name=name)
    user.subject = subject
    session.add(user)
    return user

"""From what the provider says of someone to a user of this site, with the budgets that their groups give them."""

from typing import TYPE_CHECKING, Any

from pydantic import ValidationError
from sqlmodel import Session, select

from allot_api.context import Context
from allot_protocol import units
from allot_protocol.people import Memberships, NewUser
from allot_protocol.problems import ProblemError
from allot_protocol.sign_in import SignInSettings
from allot_store import journal
from allot_store.budget_tree import MEMBER
from allot_store.identity import add_token
from allot_store.settings import lock_site
from allot_store.tables.api import TokenRow, UserRow

if TYPE_CHECKING:
    from allot_api.provider import Provider


def provider_of(services: Context) -> tuple["Provider", SignInSettings]:
    with services.database.reading() as session:
        settings = services.catalogue.premises(session).settings.sign_in
    if settings is None:
        raise ProblemError(404, "This site has no sign-in provider.", "Use a token, which an admin can give you.")
    from allot_api.provider import Provider  # Slow to import, and most sites have none.

    return Provider(settings), settings


def subject_of(settings: SignInSettings, sub: str) -> str:
    return f"{settings.issuer.rstrip('/')} {sub}"


def admit(services: Context, settings: SignInSettings, claims: dict[str, Any], secret: str, label: str) -> TokenRow:
    listed = claims.get(settings.groups_claim) or []
    groups = settings.groups.keys() & map(str, listed if isinstance(listed, list) else [listed])
    with services.database.writing() as session:
        lock_site(session)
        user = _user(session, settings, claims, is_welcome=bool(groups) or settings.admit_anyone)
        budgets = services.catalogue.budgets(session)
    if user.disabled:
        raise ProblemError(403, f"The user {user.name} is disabled.", "Ask an admin.")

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

    with services.database.writing() as session:
        token = add_token(session, user.name, label, secret)
        token.expires_at = units.now() + units.millis(settings.lasts)
        journal.audit(session, user.name, "user.sign_in", f"users/{user.name}", token=token.id, groups=sorted(groups))
    return token


def _user(session: Session, settings: SignInSettings, claims: dict[str, Any], *, is_welcome: bool) -> UserRow:
    """Known by the provider's `sub`, which unlike a name never passes to someone else."""
    subject = subject_of(settings, str(claims["sub"]))
    if known := session.exec(select(UserRow).where(UserRow.subject == subject)).first():
        return known
    try:
        name = NewUser.model_validate({"name": claims.get(settings.name_claim)}).name
    except ValidationError:
        cause = f"The provider gave no usable name in the claim {settings.name_claim}."
        raise ProblemError(403, cause, "An admin can set sign_in.name_claim and sign_in.scopes.") from None
    user = next((each for each in session.exec(select(UserRow)) if each.name.casefold() == name.casefold()), None)
    if user and (user.subject or user.admin or not settings.link_by_name):
        remedy = f"If that is you, have an admin run: allot users set {user.name} --subject {claims['sub']}"
        raise ProblemError(403, f"There is already a user {user.name}, who is not known to be you.", remedy)
    if not (user or is_welcome):
        raise ProblemError(403, f"{name} is in none of the groups that may use this site.", "Ask an admin.")
    journal.audit(session, name, "user.link" if user else "user.add", f"users/{name}", subject=subject)
    user = user or UserRow(name=name)
    user.subject = subject
    session.add(user)
    return user

"""Defines the routes for users, their tokens and sign-in links, and the audit log."""

from datetime import timedelta
from typing import Annotated

from fastapi import APIRouter, Query
from sqlmodel import Session, col, select

from allot_api.admission.environments import why_not_inherited
from allot_api.auth import browser_sessions, bulk_import, disabling
from allot_api.context import Admin, Caller, Person, Services
from allot_protocol.base import units
from allot_protocol.base.fields import Label, Name, did_you_mean
from allot_protocol.base.paging import Page
from allot_protocol.base.problems import ProblemError
from allot_protocol.models.people import (
    AddedPeople,
    AuditEntry,
    AuditFilter,
    IssuedToken,
    NewPeople,
    NewToken,
    NewUser,
    SignInLink,
    Token,
    UserChange,
)
from allot_protocol.models.preconditions import check_expected
from allot_protocol.views.users import ChangedUser, Me, User
from allot_store import journal
from allot_store.budget_edits import MANAGER, MEMBER, Budgets
from allot_store.db import page_of
from allot_store.repositories import add_token, hold_jobs, lock_enabled, lock_site, release_jobs, revoke_tokens
from allot_store.tables import AuditRow, TokenRow, UserRow

router = APIRouter(tags=["people"])

_SERVICE_TOKEN_LASTS = timedelta(days=90)


@router.get("/me")
def read_me(services: Services, user: Person) -> Me:
    """Read the user that your token belongs to."""
    with services.database.reading() as session:
        shown = _view(user, services.site_cache.budgets(session))
    return Me(**vars(shown), why_clean_env=why_not_inherited(services.vault, user))


@router.get("/users")
def list_users(services: Services, _: Person) -> Page[User]:
    """List all users, with their roles and budgets."""
    with services.database.reading() as session:
        budgets = services.site_cache.budgets(session)
        return Page(items=[_view(user, budgets) for user in session.exec(select(UserRow).order_by(UserRow.name))])


@router.post("/users", status_code=201)
def add_user(services: Services, admin: Admin, new: NewUser) -> User:
    """Add a user. Only an admin may."""
    with services.database.writing() as session:
        lock_site(session)
        for name in session.exec(select(UserRow.name)):
            if name.casefold() == new.name.casefold():
                remedy = f"Use `allot users set {name} --account ACCOUNT` and `allot tokens add --user {name}`."
                raise ProblemError(409, f"There is already a user '{name}'.", remedy, "name")
        session.add(user := UserRow(**new.model_dump()))
        journal.audit(session, admin.name, "user.add", f"users/{new.name}", admin=new.admin, account=new.account)
        return _view(user, services.site_cache.budgets(session))


@router.post("/users/batch")
def add_people(
    services: Services,
    admin: Admin,
    caller: Caller,
    new: NewPeople,
    dry_run: Annotated[bool, Query(description="Store nothing; say what would happen.")] = False,
) -> AddedPeople:
    """Add many users, with their budgets and first tokens.

    If one is refused, nobody is added. Those who exist already get only their budgets, so the request may be repeated.
    """
    if new.tokens:
        _check_is_no_job(caller.token)
    return bulk_import.add_people(services, admin, new, dry_run=dry_run)


@router.get("/users/{name}")
def read_user(services: Services, user: Person, name: Name) -> User:
    """Read one user."""
    with services.database.reading() as session:
        return _view(_named(session, name), services.site_cache.budgets(session))


@router.patch("/users/{name}")
def change_user(services: Services, admin: Admin, name: Name, change: UserChange) -> ChangedUser:
    """Change a user.

    Disabling them revokes their tokens, ends their sessions and connections, and holds their jobs. The request may be
    repeated.
    """
    changes, now = change.model_dump(exclude_unset=True, exclude={"expected"}), units.now()
    if change.disabled and name == admin.name:
        raise ProblemError(409, "You cannot disable yourself.", "Ask another admin.", "disabled")
    with services.writing_with_outbox() as session:
        settings = lock_site(session)
        if change.subject:
            changes["subject"] = bulk_import.free_subject(session, settings, change.subject, name)
        was_disabled = (user := _named(session, name)).disabled
        check_expected(change.expected, user.model_dump(), changes)
        user.sqlmodel_update(changes | ({"subject": None} if change.subject == "" else {}))
        if not session.exec(select(UserRow).where(UserRow.admin, ~col(UserRow.disabled))).first():
            raise ProblemError(409, f"{name} is the last admin.", "Make someone else an admin first.")
        if change.stop and not user.disabled:
            raise ProblemError(409, f"{name} is not disabled.", "Disable them too, or use `allot cancel`.", "stop")
        if change.release and user.disabled:
            raise ProblemError(409, f"{name} is disabled.", "Enable them too.", "release")
        # At enabling too, so that no token from before it ever works again.
        revoked = revoke_tokens(session, name, now) if was_disabled or user.disabled else 0
        if user.disabled:
            hold_jobs(session, name)
        released = release_jobs(session, name) if change.release else 0
        work = disabling.work_of(session, name, now)
        if change.stop:
            disabling.stop_work(session, admin, name, now)
        journal.audit(session, admin.name, "user.change", f"users/{name}", **changes)
        shown = _view(user, services.site_cache.budgets(session))
    services.revocations.copy()
    return ChangedUser(**vars(shown), revoked_tokens=revoked, released_jobs=released, work=work)


@router.get("/users/{name}/tokens")
def list_tokens(services: Services, user: Person, name: Name) -> Page[Token]:
    """List your own tokens or, as an admin, anyone's. Their secrets are not shown."""
    with services.database.reading() as session:
        owned = select(TokenRow).where(TokenRow.owner == _find(session, user, name).name)
        return Page(items=[token_view(token) for token in session.exec(owned.order_by(col(TokenRow.created_at)))])


@router.post("/users/{name}/tokens", status_code=201)
def issue_token(services: Services, caller: Caller, name: Name, new: NewToken | None = None) -> IssuedToken:
    """Issue a token for yourself or, as an admin, for anyone.

    Only an admin's request can make one that outlasts the token it was made with.
    """
    (user, own), new, secret = caller, new or NewToken(), services.new_token()
    _check_is_no_job(own)
    lasts = new.lasts or (_SERVICE_TOKEN_LASTS if new.scope else None)
    ends = [lasts and units.now() + units.millis(lasts), None if user.admin else own.expires_at]
    with services.database.writing() as session:
        token = add_token(session, lock_enabled(session, _find(session, user, name).name).name, new.label, secret)
        token.scope, token.expires_at = new.scope, min((end for end in ends if isinstance(end, int)), default=None)
        facts = {"token": token.id, "label": token.label, "scope": token.scope}
        journal.audit(session, user.name, "token.issue", f"users/{name}", **facts)
    return IssuedToken(**token_view(token).model_dump(), token=secret)


@router.delete("/users/{name}/tokens/{token_id}", status_code=204)
def revoke_token(services: Services, user: Person, name: Name, token_id: Label) -> None:
    """Revoke one of your own tokens or, as an admin, anyone's."""
    with services.database.writing() as session:
        owner, token = _find(session, user, name), session.get(TokenRow, token_id)
        if token is None or token.owner != owner.name:
            raise ProblemError(404, f"{name} has no token with that id.", "`allot tokens` lists the ids.")
        if token.revoked_at is None:
            token.revoked_at = units.now()
            journal.audit(session, user.name, "token.revoke", f"users/{name}", token=token.id)
    services.revocations.copy()


@router.post("/users/{name}/sign-in-links", status_code=201)
def issue_sign_in_link(services: Services, caller: Caller, name: Name) -> SignInLink:
    """Make a link that opens the console once.

    Your own session ends with the token that asked for it, and someone else gets a new token.
    """
    (user, own), now = caller, units.now()
    if name != user.name:
        _check_is_no_job(own)
    with services.database.writing() as session:
        owner = lock_enabled(session, _find(session, user, name).name)
        is_own = own.owner == owner.name
        token = own if is_own else browser_sessions.token_for_a_link(session, name, f"sign-in link from {user.name}")
        secret = browser_sessions.begin(session, token, now, is_link=True)
        journal.audit(session, user.name, "console.link", f"users/{name}", token=token.id)
    return SignInLink(path=f"/sign-in#{secret}", expires_at=units.to_datetime(now + browser_sessions.LINK_LASTS))


@router.get("/audit")
def read_audit_log(
    services: Services, _: Admin, caller: Caller, wanted: Annotated[AuditFilter, Query()]
) -> Page[AuditEntry]:
    """List every change that anyone made, newest first.

    As in `/site`, a token with a scope sees no `health` or `repair` settings.
    """
    query = select(AuditRow).filter_by(**wanted.model_dump(include={"actor", "action", "subject"}, exclude_none=True))
    with services.database.reading() as session:
        rows, cursor = page_of(session, query, col(AuditRow.id), wanted)
    items = [AuditEntry(**row.model_dump() | {"id": str(row.id), "at": units.to_datetime(row.at)}) for row in rows]
    for entry in (entry for entry in items if caller.token.scope and entry.action == "site.change"):
        for settings in (entry.details["before"], entry.details["after"]):
            for part in ("health", "repair"):
                settings.pop(part, None)
    return Page(items=items, next=cursor)


def _check_is_no_job(token: TokenRow) -> None:
    if token.job_id is not None:
        raise ProblemError(403, "A job's sign-in ends with the job, so it can make no other.", "Do this outside it.")


def _find(session: Session, asking: UserRow, name: str) -> UserRow:
    if not (asking.admin or asking.name == name):
        raise ProblemError(403, f"You are neither {name!r} nor an admin.", "Ask one of them to do this.")
    return _named(session, name)


def _named(session: Session, name: str) -> UserRow:
    if (user := session.get(UserRow, name)) is None:
        hint = did_you_mean(name, session.exec(select(UserRow.name)))
        raise ProblemError(404, f"There is no user '{name}'.", f"{hint}`allot users` lists them.")
    return user


def _view(user: UserRow, budgets: Budgets) -> User:
    manages = budgets.paths_of(user.name, MANAGER)
    return User(
        name=user.name,
        role="admin" if user.admin else MANAGER if manages else MEMBER,
        account=user.account,
        disabled=user.disabled,
        member_of=budgets.paths_of(user.name, MEMBER),
        manages=manages,
    )


def token_view(token: TokenRow) -> Token:
    created_at, revoked_at = units.to_datetime(token.created_at), units.maybe_datetime(token.revoked_at)
    limits = {"scope": token.scope, "expires_at": units.maybe_datetime(token.expires_at)}
    return Token(id=token.id, label=token.label, created_at=created_at, revoked_at=revoked_at, **limits)

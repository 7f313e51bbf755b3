"""Takes away again, in a restored database, the access that was taken away after its backup.

It grants nothing that the backup does not, so that the right to write to a store is no way to become an admin.
"""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError
from sqlmodel import Session, col, delete, select, update

from allot_protocol.base import units
from allot_store import journal
from allot_store.blobs.stores import BlobStore, StoreUnavailableError
from allot_store.db import revisions
from allot_store.repositories import disabling
from allot_store.repositories.identity import IS_VALID, add_token, digest, new_secret
from allot_store.repositories.nodes import IS_PRESENT
from allot_store.repositories.revocations import Revocation, lost_entries
from allot_store.tables.api import NodeRow, SignInRow, TokenRow, UserRow

_ACTOR = "allot restore"


@dataclass
class RevokedAccess:
    """The access that a restore has taken away again, for the admin to be told."""

    why_unknown: str | None = None
    """Says why more may have been revoked than is listed here. It is None if the list is complete."""
    disabled: list[str] = field(default_factory=list)
    demoted: list[str] = field(default_factory=list)
    unlinked: list[str] = field(default_factory=list)
    nodes: list[str] = field(default_factory=list)
    tokens: int = 0
    way_in: tuple[str, str] | None = None
    """The name of an admin and a new token of theirs, if no admin would otherwise have had a valid one."""


def withdraw_again(session: Session, stores: Sequence[BlobStore], *, signs_out: bool) -> RevokedAccess:
    """Applies the revocations that any of the `stores` has recorded since the backup.

    Signing out is not recorded there, so `signs_out` ends every browser session.
    """
    if signs_out:
        session.exec(delete(SignInRow))
    done = RevokedAccess()
    if not (entries := _read(session, stores, done)):
        return done
    # With these in its audit log, a later backup is known to include them.
    journal.audit_all(session, [entry.model_dump() for entry in entries])
    changes: dict[str, dict[str, Any]] = {}
    for entry in entries:
        _revoke(session, entry, done)
        if entry.action == "user.change":
            changes.setdefault(entry.subject.removeprefix("users/"), {}).update(entry.details)
    for name, change in changes.items():
        if user := session.get(UserRow, name):
            _restrict(user, change, done)
    for name in done.disabled if revisions.revision_of(session.connection()) == revisions.REVISIONS[-1] else ():
        disabling.hold_jobs(session, name)
    if done.tokens or done.disabled or done.demoted:
        done.way_in = _let_an_admin_in(session)
    return done


def _read(session: Session, stores: Sequence[BlobStore], done: RevokedAccess) -> list[Revocation]:
    """Returns the revocations that the database lacks, oldest first."""
    records = []
    for store in stores:
        try:
            records.append(lost_entries(session, store))
        except (OSError, StoreUnavailableError, ValidationError) as error:
            cause = "an entry is damaged" if isinstance(error, ValidationError) else getattr(error, "cause", error)
            done.why_unknown = f"the record of revocations in {store.folder} cannot be read ({cause})"
    if all(record is None for record in records):
        done.why_unknown = done.why_unknown or "no record of revocations was found in the site's blob store"
    by_name = {entry.file_name: entry for record in records for entry in record or ()}
    return sorted(by_name.values(), key=lambda entry: entry.at)


def _revoke(session: Session, entry: Revocation, done: RevokedAccess) -> None:
    kind, _, name = entry.subject.partition("/")
    if kind == "nodes":
        its_own = update(NodeRow).where(col(NodeRow.name) == name, IS_PRESENT)
        if name not in done.nodes and session.exec(its_own.values(token_digest=digest(new_secret()))).rowcount:
            done.nodes.append(name)
    elif entry.action == "token.revoke":
        valid = update(TokenRow).where(col(TokenRow.id) == entry.details["token"], col(TokenRow.revoked_at).is_(None))
        done.tokens += session.exec(valid.values(revoked_at=entry.at)).rowcount
    elif entry.details.get("disabled"):
        done.tokens += disabling.revoke_tokens(session, name, entry.at)


def _restrict(user: UserRow, change: dict[str, Any], done: RevokedAccess) -> None:
    """Applies only those changes to a user that take rights away. `change` has the last value of each changed field."""
    if change.get("disabled") and not user.disabled:
        user.disabled = True
        done.disabled.append(user.name)
    if change.get("admin") is False and user.admin:
        user.admin = False
        done.demoted.append(user.name)
    if user.subject and change.get("subject", user.subject) != user.subject:
        user.subject = None
        done.unlinked.append(user.name)


def _let_an_admin_in(session: Session) -> tuple[str, str] | None:
    """Issues a token if no admin has one left.

    Whoever took over after the backup is no admin in it, or has no token there.
    """
    admins = select(UserRow.name).where(UserRow.admin, ~col(UserRow.disabled)).order_by(UserRow.name)
    can_do_all = admins.join(TokenRow).where(IS_VALID, col(TokenRow.scope).is_(None), col(TokenRow.job_id).is_(None))
    if session.exec(can_do_all, params={"now": units.now()}).first():
        return None
    if (name := session.exec(admins).first()) is None:
        session.add(UserRow(name=(name := f"admin-{secrets.token_hex(3)}"), admin=True))
        session.flush()
        journal.audit(session, _ACTOR, "user.add", f"users/{name}", admin=True, account=None)
    token = add_token(session, name, _ACTOR, secret := new_secret())
    journal.audit(session, _ACTOR, "token.issue", f"users/{name}", token=token.id)
    return name, secret

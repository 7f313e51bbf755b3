"""Issues tokens and finds who bears one. Only their digests are stored."""

import hashlib
import secrets
from typing import NamedTuple

from sqlalchemy import bindparam
from sqlmodel import Session, col, select

from allot_protocol.base import units
from allot_protocol.base.problems import ProblemError
from allot_store.tables.api import NodeRow, TokenRow, UserRow
from allot_store.tables.scheduler import JobStatusRow

_ITS_JOB_HAS_ENDED = (
    select(JobStatusRow.job_id).where(JobStatusRow.job_id == TokenRow.job_id, col(JobStatusRow.ended_at).is_not(None))
).exists()
_HAS_NOT_EXPIRED = col(TokenRow.expires_at).is_(None) | (col(TokenRow.expires_at) > bindparam("now"))
IS_VALID = col(TokenRow.revoked_at).is_(None) & _HAS_NOT_EXPIRED & ~col(UserRow.disabled) & ~_ITS_JOB_HAS_ENDED
"""The condition that a token is valid. The query must join the token's user, and bind `now`."""

_BEARER = select(UserRow, TokenRow).join(TokenRow).where(TokenRow.digest == bindparam("digest"), IS_VALID)


class SignedIn(NamedTuple):
    """A user, with the token by which they were recognised."""

    user: UserRow
    token: TokenRow


def new_secret() -> str:
    return f"allot_{secrets.token_urlsafe(32)}"


def digest(secret: str) -> str:
    """Hashes a token for storage. A fast hash is enough, since tokens are random and nobody chooses them."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def add_token(session: Session, owner: str, label: str, secret: str) -> TokenRow:
    token = TokenRow(id=secrets.token_hex(6), owner=owner, digest=digest(secret), label=label, created_at=units.now())
    session.add(token)
    return token


def bearer_of(session: Session, secret: str) -> SignedIn | None:
    return bearer_by_digest(session, digest(secret))


def bearer_by_digest(session: Session, token_digest: str) -> SignedIn | None:
    found = session.exec(_BEARER, params={"digest": token_digest, "now": units.now()}).first()
    return SignedIn(*found) if found else None


def lock_enabled(session: Session, name: str) -> UserRow:
    """Returns a user and keeps them from being disabled until the transaction ends. It refuses one who already is."""
    locked = select(UserRow).where(UserRow.name == name).with_for_update(key_share=True)
    if (user := session.exec(locked.execution_options(populate_existing=True)).one()).disabled:
        raise ProblemError(409, f"{name} is disabled.", f"Enable them first: `allot users set {name} --enable`.")
    return user


def unknown_token() -> ProblemError:
    return ProblemError(
        401,
        "The token is unknown or revoked, has expired, or its user is disabled.",
        "Use `allot login`, or ask an admin.",
    )


def node_with_token(session: Session, secret: str) -> NodeRow | None:
    return session.exec(select(NodeRow).where(NodeRow.token_digest == digest(secret))).first()

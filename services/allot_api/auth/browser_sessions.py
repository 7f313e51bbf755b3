"""Stores browsers' sessions, and the one-time links that start them. Each stands for a token, and ends with it."""

import secrets

from sqlalchemy import bindparam
from sqlmodel import Session, col, delete, select

from allot_core.api.units import DAY, MINUTE
from allot_store.repositories import IS_VALID, SignedIn, add_token, digest
from allot_store.tables import SignInRow, TokenRow, UserRow

LINK_LASTS, SESSION_LASTS = 30 * MINUTE, 14 * DAY

_NO_SECRET = "link "
_SIGNED_IN = (
    select(UserRow, TokenRow)
    .join(TokenRow)
    .join(SignInRow)
    .where(SignInRow.digest == bindparam("digest"), SignInRow.is_link == bindparam("is_link"))
    .where(SignInRow.expires_at > bindparam("now"), IS_VALID)
)


def begin(session: Session, token: TokenRow, now: int, *, is_link: bool) -> str:
    """Starts a session or makes a link for a token, and returns its secret."""
    secret, lasts = secrets.token_urlsafe(32), LINK_LASTS if is_link else SESSION_LASTS
    session.add(SignInRow(digest=digest(secret), token_id=token.id, is_link=is_link, expires_at=now + lasts))
    session.exec(delete(SignInRow).where(col(SignInRow.expires_at) <= now))
    is_unused = col(TokenRow.id).not_in(select(SignInRow.token_id))
    session.exec(delete(TokenRow).where(col(TokenRow.digest).startswith(_NO_SECRET), is_unused))
    return secret


def token_for_a_link(session: Session, owner: str, label: str) -> TokenRow:
    """Adds a token that has no secret, and that is dropped after the link and its session."""
    return without_secret(session, add_token(session, owner, label, ""))


def without_secret(session: Session, token: TokenRow) -> TokenRow:
    token.digest = _NO_SECRET + token.id
    session.add(token)
    session.flush()
    return token


def find(session: Session, secret: str, now: int, *, is_link: bool) -> SignedIn | None:
    found = session.exec(_SIGNED_IN, params={"digest": digest(secret), "is_link": is_link, "now": now}).first()
    return SignedIn(*found) if found else None


def end(session: Session, secret: str) -> bool:
    """Ends a session or uses up a link. Returns False if another request did so first."""
    return bool(session.exec(delete(SignInRow).where(col(SignInRow.digest) == digest(secret))).rowcount)

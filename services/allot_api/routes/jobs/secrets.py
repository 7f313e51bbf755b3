"""Defines the routes that list, set and remove a user's secrets."""

from fastapi import APIRouter
from sqlmodel import Session, select

from allot_api.context import Person, Services
from allot_protocol.base import units
from allot_protocol.base.paging import Page
from allot_protocol.base.problems import ProblemError
from allot_protocol.jobs.field_types import VariableName
from allot_protocol.jobs.secrets import MOST_SECRETS, Secret, SecretValue
from allot_store import journal
from allot_store.db import upsert
from allot_store.tables import SecretRow, UserRow

router = APIRouter(prefix="/secrets", tags=["secrets"])


@router.get("")
def list_secrets(services: Services, user: Person) -> Page[Secret]:
    """List the names of your secrets. No route gives a user a value back."""
    with services.database.reading() as session:
        return Page(items=_own(session, user))


@router.put("/{name}")
def set_secret(services: Services, user: Person, name: VariableName, given: SecretValue) -> Secret:
    """Set one of your secrets. Attempts that start from now on get this value."""
    sealed, now = services.vault.seal(user.name, name, given.value), units.now()
    with services.database.writing() as session:
        if len({name, *(secret.name for secret in _own(session, user))}) > MOST_SECRETS:
            raise ProblemError(409, f"You have {MOST_SECRETS} secrets, which is the limit.", "Remove one.")
        upsert(session, SecretRow, [{"owner": user.name, "name": name, "sealed": sealed, "set_at": now}])
        journal.audit(session, user.name, "secret.set", f"users/{user.name}", name=name)
    return Secret(name=name, set_at=units.to_datetime(now))


@router.delete("/{name}", status_code=204)
def remove_secret(services: Services, user: Person, name: VariableName) -> None:
    """Remove one of your secrets. A job that names it fails at its next start."""
    with services.database.writing() as session:
        if (row := session.get(SecretRow, (user.name, name))) is None:
            raise ProblemError(404, f"You have no secret {name}.", "`allot secrets` lists yours.")
        session.delete(row)
        journal.audit(session, user.name, "secret.remove", f"users/{user.name}", name=name)


def _own(session: Session, user: UserRow) -> list[Secret]:
    rows = session.exec(select(SecretRow.name, SecretRow.set_at).where(SecretRow.owner == user.name))
    return [Secret(name=name, set_at=units.to_datetime(set_at)) for name, set_at in sorted(rows)]

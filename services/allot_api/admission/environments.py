"""Stores the environments that jobs inherit from a shell.

Each is stored once, encrypted, and read only for a job's node.
"""

import json

from sqlmodel import Session, col, delete, select

from allot_api.infra.vault import Vault
from allot_api.views.jobs import User
from allot_core.api.units import DAY
from allot_protocol.base.problems import ProblemError
from allot_store.tables import EnvironmentRow, JobRow, JobStatusRow, UserRow

KEPT_FOR = 30 * DAY
"""How long an environment is kept after the end of the last job that had it. Until then, that job can be retried with
it."""


def why_not_inherited(vault: Vault, user: User) -> str | None:
    """Returns why this user's jobs cannot inherit an environment, or None if they can."""
    if not vault.is_open:
        return "this site has no key to store it under"
    if user.account is None:
        return "others could read it under the Unix account that you share"
    return None


def store(session: Session, vault: Vault, owner: User, variables: dict[str, str] | None) -> str | None:
    """Stores an environment and returns its id. The owner's row must be locked, and the site's for reading."""
    if not variables or why_not_inherited(vault, owner):
        return None
    key = vault.digest(owner.name, text := json.dumps(variables, sort_keys=True))
    if not is_stored(session, key):
        session.add(EnvironmentRow(id=key, sealed=vault.seal(owner.name, key, text)))
        session.flush()
    return key


def is_stored(session: Session, key: str) -> bool:
    return session.exec(select(EnvironmentRow.id).where(EnvironmentRow.id == key)).first() is not None


def of_job(session: Session, vault: Vault, job: JobRow) -> dict[str, str]:
    """Returns the variables that a job inherits."""
    if job.environment_id is None:
        return {}
    if reason := why_not_inherited(vault, session.get_one(UserRow, job.owner)):
        raise ProblemError(409, f"It cannot be given your environment any more, since {reason}.", "Submit it again.")
    if (row := session.get(EnvironmentRow, job.environment_id)) is None:
        raise ProblemError(409, f"The time to keep the environment of job {job.id} is over.", "Submit it from a shell.")
    variables: dict[str, str] = json.loads(
        vault.unseal_bytes(job.owner, row.id, row.sealed, "Its environment", "Submit it again")
    )
    return variables


def remove_unused(session: Session, now: int) -> None:
    """Deletes the environments that no job needs any more.

    The site must be locked, so that no submission is about to use one.
    """
    ended_at = col(JobStatusRow.ended_at)
    in_use = select(JobRow.environment_id).outerjoin(JobStatusRow).where(col(JobRow.environment_id).is_not(None))
    in_use = in_use.where(ended_at.is_(None) | (ended_at >= now - KEPT_FOR))
    session.exec(delete(EnvironmentRow).where(col(EnvironmentRow.id).not_in(in_use)))

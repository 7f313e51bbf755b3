"""Copies the audit entries that take access away to the site's blob store, so that a restore can apply them again."""

import hashlib
import io
import json
import logging
import threading
from typing import Any

from pydantic import BaseModel
from sqlmodel import Session, col, literal, select, union_all

from allot_store.blobs.stores import DRAFT, BlobStore, StoreUnavailableError
from allot_store.db.database import Database, DatabaseAwayError
from allot_store.tables.api import NodeRow, SiteRow, UserRow
from allot_store.tables.shared import AuditRow

_ACTIONS = ("user.change", "token.revoke", "node.new_token", "node.remove")
_BEGUN = "begun"
"""The name of an empty file, which tells a site that has revoked nothing from a store that holds no record."""
_RETRY_SECONDS = 5

_log = logging.getLogger(__name__)


class Revocation(BaseModel):
    """An audit entry that takes access away, as it is kept in the blob store."""

    at: int
    actor: str
    action: str
    subject: str
    details: dict[str, Any]

    @property
    def file_name(self) -> str:
        """Names the entry by its content, since a restore gives it another id."""
        content = json.dumps(self.model_dump(), sort_keys=True).encode()
        return f"{self.at}-{hashlib.sha256(content).hexdigest()[:16]}.json"


class RevocationCopier:
    """Keeps the blob store's copy of the revocations up to date."""

    def __init__(self, database: Database, store: BlobStore) -> None:
        self._database, self._store = database, store
        self._lock, self._is_retrying = threading.Lock(), False

    def copy(self) -> None:
        """Copies the new entries, after a commit.

        A store that fails must not keep anyone from being shut out, so the copy is then retried later.
        """
        with self._lock:
            if not self._is_retrying and (error := self._try()):
                _log.warning("Revocations are not yet copied to the blob store, where a restore looks: %s", error)
                self._retry_later()

    def _retry_later(self) -> None:
        self._is_retrying, timer = True, threading.Timer(_RETRY_SECONDS, self._retry)
        timer.daemon = True
        timer.start()

    def _retry(self) -> None:
        with self._lock:
            self._is_retrying = False
            if self._try():
                self._retry_later()

    def _try(self) -> Exception | None:
        try:
            with self._database.reading() as session:
                folder, entries = _folder(session), _audited(session)
            files = {name: entry.model_dump_json().encode() for name, entry in entries.items()} | {_BEGUN: b""}
            stored = _names(self._store, folder)
            for name in (name for name in files if name not in stored):
                self._store.write(f"{folder}/{name}", io.BytesIO(files[name]))
        except (OSError, StoreUnavailableError, DatabaseAwayError) as error:
            return error
        return None


def lost_entries(session: Session, store: BlobStore) -> list[Revocation] | None:
    """Returns the entries that the store has and the database lacks, or None if it has no record of this site."""
    if _BEGUN not in (names := _names(store, folder := _folder(session))):
        return None
    entries = []
    for name in names - {_BEGUN} - _audited(session).keys():
        with store.open(f"{folder}/{name}") as file:
            entries.append(Revocation.model_validate_json(file.read()))
    return entries


def _folder(session: Session) -> str:
    return f"revocations/{session.exec(select(SiteRow.id)).first()}"


def _names(store: BlobStore, folder: str) -> set[str]:
    return {key.rpartition("/")[2] for key, _ in store.below(folder) if not key.endswith(DRAFT)}


def _audited(session: Session) -> dict[str, Revocation]:
    # By subject, which has an index, since most of the audit log is about jobs.
    subjects = union_all(select(literal("users/") + UserRow.name), select(literal("nodes/") + NodeRow.name))
    rows = session.exec(select(AuditRow).where(col(AuditRow.subject).in_(subjects), col(AuditRow.action).in_(_ACTIONS)))
    return {entry.file_name: entry for entry in (Revocation(**row.model_dump()) for row in rows)}

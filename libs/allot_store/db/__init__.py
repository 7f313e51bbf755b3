"""Connections, transactions and migrations. They behave alike on SQLite and PostgreSQL."""

from allot_store.db.database import AnyRow, Database, DatabaseAwayError, UnusableDatabaseError, batches, upsert
from allot_store.db.paging import page_of
from allot_store.db.prepared import Prepared
from allot_store.db.revisions import REVISIONS, revision_of

__all__ = [
    "REVISIONS",
    "AnyRow",
    "Database",
    "DatabaseAwayError",
    "Prepared",
    "UnusableDatabaseError",
    "batches",
    "page_of",
    "revision_of",
    "upsert",
]

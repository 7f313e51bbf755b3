"""Column types that behave alike on SQLite and PostgreSQL, and the naming rules for constraints."""

from typing import Any

from sqlalchemy import JSON, BigInteger, Integer
from sqlmodel import Field, SQLModel

SQLModel.metadata.naming_convention = {
    "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    "uq": "uq_%(table_name)s_%(column_0_N_name)s",
    "fk": "fk_%(table_name)s_%(column_0_name)s",
    "pk": "pk_%(table_name)s",
}

# Only a column of type INTEGER counts itself up in SQLite, where it has 64 bits anyway.
_SERIAL: Any = BigInteger().with_variant(Integer, "sqlite")
_JSON: Any = JSON(none_as_null=True)

NEVER_REUSES_IDS = {"sqlite_autoincrement": True}
"""The option for a table whose ids people see. SQLite then remembers the ids that a restore has skipped."""


def big(**options: Any) -> Any:
    """Declares a 64-bit integer. A plain `int` has only 32 bits on PostgreSQL."""
    return Field(sa_type=BigInteger, **options)


def serial() -> Any:
    return Field(default=None, primary_key=True, sa_type=_SERIAL)


def json(**options: Any) -> Any:
    """Declares a JSON column. Assign a new value to change it, since changes inside the old one are not saved."""
    return Field(sa_type=_JSON, **options)

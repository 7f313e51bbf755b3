"""What lets the scheduler go on when it fails on a record."""

from typing import Any

from sqlmodel import Field, SQLModel

from allot_store.tables.columns import big, json


class SetAsideRow(SQLModel, table=True):
    """A record that the scheduler fails on, and therefore works without."""

    __tablename__ = "set_aside"

    kind: str = Field(primary_key=True)
    name: str = Field(primary_key=True)
    since: int = big()
    error: str


class EarlierSettingsRow(SQLModel, table=True):
    """The one row with the settings that the scheduler falls back on if it has to set the present ones aside."""

    __tablename__ = "earlier_settings"

    id: str = Field(default="site", primary_key=True)
    settings: dict[str, Any] = json()

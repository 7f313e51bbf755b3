"""Says which service writes each table, going by the module that declares it."""

from enum import StrEnum

from sqlmodel import SQLModel

# Foreign keys cross these modules, so importing them together also keeps the metadata complete.
from allot_store.tables import api, budget, scheduler, shared


class Writer(StrEnum):
    """A service that writes to the database. The budget service's worker counts as that service."""

    API = "api"
    BUDGET = "budget"
    SCHEDULER = "scheduler"


_MODULES = {api: Writer.API, budget: Writer.BUDGET, scheduler: Writer.SCHEDULER, shared: None}

WRITER_OF: dict[str, Writer | None] = {
    str(row.__tablename__): writer
    for module, writer in _MODULES.items()
    for row in vars(module).values()
    if isinstance(row, type) and issubclass(row, SQLModel) and row.__module__ == module.__name__
}
"""Maps the name of each table to its writer, or to None if it is shared."""

"""Reads a table with a row for each user who is to be added to the site."""

import re
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from allot_core.api.units import listed
from allot_protocol.base.fields import fold
from allot_protocol.base.problems import faults
from allot_protocol.files.records import Record
from allot_protocol.files.stray_rows import Stray, how_to_keep
from allot_protocol.files.table_reader import Table, naming
from allot_protocol.files.text_files import FileError
from allot_protocol.models.people import MOST_NEW_PEOPLE, NewPerson

_LARGEST_FILE = 2**23
_HEADINGS = {
    # A column `name` beside one of the others holds full names.
    "name": ("user", "username", "user_name", "name"),
    "account": ("account", "unix_account"),
    "admin": ("admin",),
    "subject": ("subject",),
    "member_of": ("member_of", "budgets", "budget"),
    "manages": ("manages",),
}
"""The headings that each field may have. The first that a table has is used."""
_YES, _NO = ("yes", "y", "true", "1", "x"), ("no", "n", "false", "0", "")


class PeopleTable:
    """The users in a table, and notes on whatever was left out of it."""

    def __init__(self, path: Path, text: str | None = None) -> None:
        """Reads the file, or standard input for `-`. With `text`, the path only names it in errors."""
        self._table = Table(path, naming(sum(_HEADINGS.values(), ())), _LARGEST_FILE, text=text)
        self.notes: list[str] = []
        """A sentence for whatever was left out."""
        self._columns = self._find_columns()
        self.people = self._read_people()

    def _find_columns(self) -> dict[str, int]:
        header = self._table.header
        headings, columns = [*map(fold, header.cells)], {}
        for field, choices in _HEADINGS.items():
            if heading := next((each for each in choices if each in headings), None):
                if headings.count(heading) > 1:
                    raise FileError(f"{self._place(header)}: there are two columns {heading}. Keep one.")
                columns[field] = headings.index(heading)
        if "name" not in columns:
            raise FileError(f"{self._table.path} has no column name. Begin it with a line like: name,account,member_of")
        if others := [repr(cell[:40]) for at, cell in enumerate(header.cells) if cell and at not in columns.values()]:
            self.notes.append(f"Columns that are not used: {listed(others)}. Those that are: {', '.join(_HEADINGS)}.")
        return columns

    def _read_people(self) -> list[NewPerson]:
        people, lines = list[NewPerson](), dict[str, int]()
        for record in self._table.rows(self._leave_out):
            if len(people) == MOST_NEW_PEOPLE:
                raise FileError(f"{self._table.path} has more than {MOST_NEW_PEOPLE:,} people. Split it.")
            people.append(person := self._person(record))
            if (first := lines.setdefault(person.name.casefold(), record.line)) != record.line:
                remedy = "Keep one row, with spaces between their budgets."
                raise FileError(f"{self._place(record)}: {person.name} is on line {first} too. {remedy}")
        if not people:
            raise FileError(f"{self._table.path} has no people. Give a line for each, below the header.")
        return people

    def _person(self, record: Record) -> NewPerson:
        self._table.check_width(record, 1)
        cells = {field: record.cells[at] for field, at in self._columns.items() if at < len(record.cells)}
        if (admin := cells.pop("admin", "")).lower() not in _YES + _NO:
            raise FileError(f"{self._place(record)}, column admin: {admin[:40]!r} is not understood. Write yes or no.")
        given: dict[str, Any] = {field: cell for field, cell in cells.items() if cell}
        given |= {field: re.findall(r"[^\s,;|]+", given[field]) for field in given.keys() & {"member_of", "manages"}}
        try:
            return NewPerson(**given, admin=admin.lower() in _YES)
        except ValidationError as error:
            fault = faults(error.errors())[0]
            raise FileError(
                f"{self._place(record)}, column {fault.location[0]}: {fault.cause}. {fault.remedy}"
            ) from None

    def _leave_out(self, stray: Stray) -> bool:
        """Drops a row that is surely a total or units, and refuses a doubtful one.

        Nearly any word can be a name, so nothing later would notice it.
        """
        place = self._place(stray.record)
        if not stray.is_certain:
            remedy = f"Remove it, or if it is a person, {how_to_keep(self._table.header)}."
            raise FileError(f"{place}: this could be {stray.kind} or a person. {remedy}")
        self.notes.append(f"{place} is {stray.kind}, and is left out.")
        return True

    def _place(self, record: Record) -> str:
        return f"{self._table.path}, line {record.line}"

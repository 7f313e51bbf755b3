"""Prints the reports of squeue and sinfo, whose columns are chosen by `-o "%.10i %j"` or by `-O jobid:10,name`."""

import itertools
import re
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from allot.cli.common.tables import printable
from allot.cli.slurm.common.command_line import Given
from allot.cli.slurm.common.session import SlurmError, tell
from allot.cli.slurm.reports.cells import moment

_Row = TypeVar("_Row")
WIDEST = 10_000
_USUAL_WIDTH = 20


class Field(NamedTuple, Generic[_Row]):
    """One thing that a report can show. `letter` chooses it in `-o`, and any of the words in `names` in `-O`."""

    letter: str
    names: str
    header: str
    value: Callable[[_Row], object] | str
    """A function of the row, or the text that every row has."""
    order: Callable[[_Row], Any] | None = None
    """The key to sort by, if that is not the value."""

    def of(self, row: _Row) -> object:
        return self.value if isinstance(self.value, str) else self.value(row)


class Column(NamedTuple, Generic[_Row]):
    """A field in a format, with the text that follows it. With a width of 0 it is neither padded nor cut."""

    field: Field[_Row]
    width: int = 0
    is_right: bool = False
    suffix: str = ""


class Fields(Generic[_Row]):
    """All fields of one kind of report. `kind` names that kind in messages."""

    def __init__(self, kind: str, fields: Iterable[Field[_Row]], *, all_letters: str = "") -> None:
        self._kind, self.fields, self._all = kind, list(fields), all_letters
        self.by_letter = {field.letter: field for field in self.fields if field.letter}
        self.by_name = {name: field for field in self.fields for name in field.names.lower().split()}

    def columns(self, given: Given, usual: str) -> list[Column[_Row]]:
        """Return the columns that `-o` or `-O` asks for, or else those of the format `usual`."""
        flagged = [name for name in ("format", "Format") if name in given and not given.is_from_variable(name)]
        if len(flagged) > 1:
            raise SlurmError("-O (--Format) is incompatible with -o (--format)")
        chosen = next((name for name in (*flagged, "format", "Format") if name in given), None)
        return self._by_names(given[chosen]) if chosen == "Format" else self._by_letters(given["format"] or usual)

    def _by_letters(self, written: str) -> list[Column[_Row]]:
        columns: list[Column[_Row]] = []
        for found in re.finditer(r"%(\.?)([0-9]{0,9})(all|.?)|[^%]+", written, re.DOTALL):
            if found[3] == "all":
                columns += self._everything()
            elif field := self.by_letter.get(found[3]):
                columns.append(Column(field, min(int(found[2] or 0), WIDEST), bool(found[1])))
            else:
                if found[3] is not None and found[0] != "%%":
                    tell(f"error: Invalid {self._kind} format specification: {printable(found[3])}")
                last = columns.pop() if columns else Column(Field("", "", "", ""))
                columns.append(last._replace(suffix=last.suffix + found[0].replace("%%", "%")))
        return columns

    def _by_names(self, written: str) -> list[Column[_Row]]:
        columns: list[Column[_Row]] = []
        for name, colon, rest in (each.partition(":") for each in written.split(",") if each):
            right, width, suffix = re.findall(r"^(\.?)([0-9]{0,9})(.*)", rest, re.DOTALL)[0]
            if name.lower() == "all":
                columns += self._everything()
            elif field := self.by_name.get(name.strip().lower()):
                columns.append(
                    Column(field, min(int(width or 0), WIDEST) if colon else _USUAL_WIDTH, bool(right), suffix)
                )
            else:
                tell(f"error: Invalid {self._kind} format specification: {printable(name)}")
        return columns

    def _everything(self) -> list[Column[_Row]]:
        return [Column(self.by_letter[each], suffix="|" * (each != self._all[-1])) for each in self._all]

    def sort(self, rows: list[_Row], written: str) -> None:
        """Sort by a list such as `P,t,-p`. Rows that it does not tell apart keep their order."""
        for sign, name in reversed(re.findall(r"([-+]?)([^,]+)", written)):
            if not (field := self.by_letter.get(name) or self.by_name.get(name.lower())):
                raise SlurmError(f"Invalid sort specification: {printable(name)}. Use the letters of --format.")
            rows.sort(key=field.order or field.of, reverse=sign == "-")  # type: ignore[arg-type]


def texts(values: Iterable[object]) -> list[str]:
    """Turn the values of one column into text that cannot steer a terminal, nor begin another line."""
    written = list(map(str, values))
    return written if "".join(written).isprintable() else list(map(printable, written))


def print_rows(columns: Sequence[Column[_Row]], rows: Sequence[_Row], *, header: bool) -> None:
    cells = []
    for field, width, is_right, suffix in columns:
        values = [field.value] * len(rows) if isinstance(field.value, str) else texts(map(field.value, rows))
        values = [field.header, *values] if header else values
        pad = str.rjust if is_right else str.ljust
        cells.append([pad(each[:width], width) + suffix if width else each + suffix for each in values])
    sys.stdout.writelines(f"{''.join(line)}\n" for line in zip(*cells, strict=True))


def repeat(given: Given, report: Callable[[], None]) -> None:
    """Print a report once, or with `--iterate` until the user interrupts. A long one is headed by the time."""
    for _ in itertools.count() if given["iterate"] else [0]:
        if "noheader" not in given and any(name in given for name in ("iterate", "long", "verbose")):
            print(time.ctime())
        report()
        if given["iterate"]:
            print(flush=True)
            time.sleep(given["iterate"])
            moment.cache_clear()


def name_the_cluster(given: Given, cluster_name: str) -> None:
    """Check `--clusters`, and head the report with the site's name if that was given."""
    if "clusters" in given:
        check_cluster(given, cluster_name)
        if "noheader" not in given:
            print(f"CLUSTER: {cluster_name}")


def check_cluster(given: Given, cluster_name: str) -> None:
    """Refuse a `--clusters` that names anything but this site."""
    for name in (given.text("clusters") or "all").split(","):
        if name.lower() not in ("all", "-1", cluster_name.lower()):
            remedy = f"This site is '{cluster_name}', and its clusters are partitions."
            raise SlurmError(f"No cluster '{printable(name)}' known by database. {remedy}")


def by_name(fields: Mapping[str, str], value: str) -> list[Field[Any]]:
    """Declare fields that have no letter and no meaning here, from their names and headers."""
    return [Field("", names, header, value) for names, header in fields.items()]

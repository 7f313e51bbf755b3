"""CSV that a spreadsheet reads as it was meant."""

import csv
import io
from collections.abc import Iterable, Sequence


def as_csv(columns: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows([columns, *(map(_inert, row) for row in rows)])
    return text.getvalue()


def _inert(cell: object) -> object:
    """An apostrophe keeps text from being run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell

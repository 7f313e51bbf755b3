"""Writes CSV in which a spreadsheet takes no cell for a formula."""

import csv
import io
import re
from collections.abc import Iterable, Sequence


def as_csv(columns: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows([columns, *(map(_inert, row) for row in rows)])
    return text.getvalue()


def _inert(cell: object) -> object:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula and not re.fullmatch(r"-[0-9]+(\.[0-9]+)?(e-?[0-9]+)?", str(cell)) else cell

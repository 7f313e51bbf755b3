"""Prints tables and formats their cells. Whatever a user wrote is shown as plain text."""

import os
import sys
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import zip_longest
from typing import NamedTuple

BOLD, GREEN, YELLOW = "1", "32", "33"
_GAP = "  "


class Styled(NamedTuple):
    """A cell that a terminal shows in one of the styles above."""

    text: str
    style: str = ""


Cell = str | Styled | None


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    """Print aligned columns. One whose name ends in `>` holds numbers, and is aligned to the right.

    On a terminal, long cells are wrapped to fit. In a pipe a row stays on one line.
    """
    table = [[Styled(name.rstrip(">"), BOLD) for name in columns]]
    table += ([cell if isinstance(cell, Styled) else Styled(printable(cell or "-")) for cell in row] for row in rows)
    widths = [max(_width(cell.text) for cell in column) for column in zip(*table, strict=True)]
    if is_terminal := sys.stdout.isatty():
        import shutil

        _shrink(widths, shutil.get_terminal_size().columns - len(_GAP) * (len(widths) - 1))
    has_colour = is_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    lines = []
    for row in table:
        wrapped = (_wrapped(cell.text, width) for cell, width in zip(row, widths, strict=True))
        for texts in zip_longest(*wrapped, fillvalue=""):
            parts = []
            for text, cell, width, name in zip(texts, row, widths, columns, strict=True):
                shown = f"\x1b[{cell.style}m{text}\x1b[0m" if has_colour and cell.style and text else text
                padding = " " * (width - _width(text))
                parts.append(padding + shown if name.endswith(">") else shown + padding)
            lines.append(_GAP.join(parts).rstrip())
    print("\n".join(lines), flush=True)


def _shrink(widths: list[int], room: int) -> None:
    while sum(widths) > room and max(widths) > 2:
        widths[widths.index(max(widths))] -= 1


def _wrapped(text: str, width: int) -> list[str]:
    if _width(text) <= width:
        return [text]
    return textwrap.wrap(text, width // 2 if _width(text) > len(text) else width, break_on_hyphens=False)


def _width(text: str) -> int:
    """Count the terminal's cells that a text takes: two for an East Asian character, and none for an accent."""
    if text.isascii():
        return len(text)
    visible = (letter for letter in text if unicodedata.category(letter) not in ("Mn", "Me"))
    return sum(1 + (unicodedata.east_asian_width(letter) in ("W", "F")) for letter in visible)


def printable(text: str) -> str:
    """Escape control characters, so that what one user wrote cannot steer another's terminal."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def local_time(time: datetime | None) -> str | None:
    return time.astimezone().strftime("%Y-%m-%d %H:%M:%S %Z") if time else None


def span(start: datetime, end: datetime | None = None) -> str:
    """Write the time from `start` to `end`, or to now, in its two largest units, as in `3h07m`."""
    seconds = max(0, round(((end or datetime.now(UTC)) - start).total_seconds()))
    for unit, length, smaller, part in (("d", 86_400, "h", 3600), ("h", 3600, "m", 60), ("m", 60, "s", 1)):
        if seconds >= length:
            return f"{seconds // length}{unit}{seconds % length // part:02}{smaller}"
    return f"{seconds}s"


def gpu_time(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return f"{seconds / 3600:,.1f} GPU-h" if seconds >= 3600 else f"{seconds:,.0f} GPU-s"

"""Tables for people. Whatever a user wrote is shown as plain text."""

import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from rich.console import Console
from rich.table import Table
from rich.text import Text

from allot_protocol.models.budgets import Budget, Budgets

Cell = str | Text | None


def table(columns: Sequence[str], rows: Iterable[Sequence[Cell]]) -> Table:
    """A column whose name ends in `>` holds numbers."""
    result = Table(box=None, pad_edge=False, header_style="bold")
    for name in columns:
        result.add_column(name.rstrip(">"), justify="right" if name.endswith(">") else "left", overflow="fold")
    for row in rows:
        result.add_row(*(cell if isinstance(cell, Text) else Text(printable(cell or "-")) for cell in row))
    return result


def show(result: Table) -> None:
    """Not wrapped in a pipe, so that a row stays on one line."""
    console = Console(width=None if sys.stdout.isatty() else 10_000, highlight=False)
    with console.capture() as captured:
        console.print(result)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), flush=True)


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def local_time(time: datetime | None) -> str | None:
    return time.astimezone().strftime("%Y-%m-%d %H:%M:%S %Z") if time else None


def span(start: datetime, end: datetime | None = None) -> str:
    seconds = max(0, round(((end or datetime.now(UTC)) - start).total_seconds()))
    for unit, length, smaller, part in (("d", 86_400, "h", 3600), ("h", 3600, "m", 60), ("m", 60, "s", 1)):
        if seconds >= length:
            return f"{seconds // length}{unit}{seconds % length // part:02}{smaller}"
    return f"{seconds}s"


def gpu_time(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return f"{seconds / 3600:,.1f} GPU-h" if seconds >= 3600 else f"{seconds:,.0f} GPU-s"


def budget_table(budgets: Budgets) -> Table:
    """It has columns for calendars and other rules only if some budget has one."""
    now = ["NOW>"] if any(budget.calendar for budget in budgets.items) else []
    rules = ["RULES"] if any(map(_rules, budgets.items)) else []
    rows = (
        [
            branch + budget.path.rpartition("/")[2],
            f"{budget.share:.12g}",
            f"{budget.gpus:g}",
            *([f"{budget.gpus_now:g}"] if now else []),
            None if budget.cap is None else str(budget.cap),
            f"{budget.held_gpus:g}",
            gpu_time(budget.used_gpu_seconds),
            _standing(budget.standing),
            *([_rules(budget)] if rules else []),
        ]
        for branch, budget in zip(_branches(budgets.items), budgets.items, strict=True)
    )
    used = f"USED IN {budgets.window}>"
    return table(["BUDGET", "SHARE>", "GPUS>", *now, "CAP>", "HOLDS>", used, "STANDING", *rules], rows)


def _rules(budget: Budget) -> str:
    regions = budget.regions and f"in {' or '.join(budget.regions)}"
    calendar = budget.calendar and f"{budget.calendar['hours']} {budget.calendar['zone']}"
    return ", ".join(str(rule) for rule in (regions, calendar, budget.order) if rule)


def _branches(budgets: list[Budget]) -> list[str]:
    last_child = {budget.path.rpartition("/")[0]: budget.path for budget in budgets}
    branches = []
    for budget in budgets:
        names = budget.path.split("/")
        are_last = [
            last_child["/".join(names[:depth])] == "/".join(names[: depth + 1]) for depth in range(1, len(names))
        ]
        trunk = "".join("   " if is_last else "│  " for is_last in are_last[:-1])
        branches.append(trunk + ("" if not are_last else "└─ " if are_last[-1] else "├─ "))
    return branches


def _standing(standing: float | None) -> Cell:
    if standing is None:
        return None
    word, colour = ("under", "green") if standing < 0.995 else ("over", "yellow") if standing > 1.005 else ("even", "")
    return Text(f"{standing:.2f} {word}", colour)

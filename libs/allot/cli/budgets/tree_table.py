"""Prints the budget tree as a table, with each budget's share, use and standing."""

from allot.cli.common.tables import GREEN, YELLOW, Cell, Styled, gpu_time, print_table
from allot_protocol.models.budgets import Budget, Budgets


def print_budgets(budgets: Budgets) -> None:
    """Print the tree. It has columns for calendars and other rules only if some budget has one."""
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
    print_table(["BUDGET", "SHARE>", "GPUS>", *now, "CAP>", "HOLDS>", used, "STANDING", *rules], rows)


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
        indent = "".join("   " if is_last else "│  " for is_last in are_last[:-1])
        branches.append(indent + ("" if not are_last else "└─ " if are_last[-1] else "├─ "))
    return branches


def _standing(standing: float | None) -> Cell:
    if standing is None:
        return None
    word, colour = ("under", GREEN) if standing < 0.995 else ("over", YELLOW) if standing > 1.005 else ("even", "")
    return Styled(f"{standing:.2f} {word}", colour)

"""Expands and folds lists of hosts, in which Slurm keeps the order and any repeats."""

import itertools
from collections.abc import Iterable

from allot_protocol.base.node_ranges import names_in, runs_of


def expand_hosts(text: str) -> list[str]:
    """Return the names in a list such as `gpu[01-04,7],login`."""
    return list(names_in([text])) if text.strip(", \t\n") else []


def fold_hosts(names: Iterable[str]) -> str:
    """Write names as a list in which neighbours that differ only in their last number share a bracket."""
    parts = []
    for (stem, is_numbered), family in itertools.groupby(names, _family):
        numbers = [name[len(stem) :] for name in family]
        if is_numbered and len(numbers) > 1:
            parts.append(f"{stem}[{runs_of(numbers)}]")
        else:
            parts += [stem + number for number in numbers]
    return ",".join(parts)


def _family(name: str) -> tuple[str, bool]:
    stem = name.rstrip("0123456789")
    return (stem, True) if 0 < len(name) - len(stem) <= 9 else (name, False)

"""Expands and folds lists of hosts, in which Slurm keeps the order and any repeats."""

import re
from collections.abc import Iterable

from allot_protocol.base.node_ranges import fold_in_order, names_in


def expand_hosts(text: str) -> list[str]:
    """Return the names in a list such as `gpu[01-04,7],login`."""
    return list(names_in([text])) if text.strip(", \t\n") else []


def fold_hosts(names: Iterable[str]) -> str:
    """Write names as such a list."""
    return fold_in_order(names)


def natural_order(name: str) -> list[tuple[str, int]]:
    """Return the key by which gpu2 comes before gpu10."""
    return [(text, int(number or -1)) for text, number in re.findall("([^0-9]*)([0-9]{0,18})", name)]

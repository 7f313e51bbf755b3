"""Reads and writes the entries of a job's `depends_on`, such as `succeeded:12|started:g3+10m`."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

STARTED, CORRESPONDING, SINGLETON = "started", "corresponding", "singleton"
MOST_CONDITIONS = 1000
"""The most conditions that one job may have, in all its entries together."""
MOST_OWN_CONDITIONS = 10
"""The most of them in entries that each member of a group has to judge for itself."""

_UNITS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
_LONGEST_DELAY_DAYS = 366
_KINDS = (STARTED, "succeeded", "failed", "unsuccessful", "ended", CORRESPONDING)
_CONDITION = re.compile(r"([a-z]+):(g?[1-9][0-9]{0,17})(?:\+([0-9]{1,9})([dhms]))?")


class Condition(NamedTuple):
    """One thing that a job waits for. `id` names a job or a group, and is empty for `singleton`."""

    kind: str
    id: str = ""
    delay_seconds: int = 0
    """For `started`, how much longer the job waits after that start."""

    def __str__(self) -> str:
        written = f"{self.kind}:{self.id}" if self.id else self.kind
        if not (delay := self.delay_seconds):
            return written
        unit = next(unit for unit, seconds in _UNITS.items() if delay % seconds == 0)
        return f"{written}+{delay // _UNITS[unit]}{unit}"


def parse_entry(entry: str) -> list[Condition]:
    """Returns the conditions of one entry, any of which meets it. Raises `ValueError` with a remedy if it is wrong."""
    return [_condition(each.strip().lower()) for each in entry.split("|")]


def write_entry(conditions: Iterable[Condition]) -> str:
    """Returns the entry that is met by any of these conditions."""
    return "|".join(map(str, conditions))


def is_alike_for_members(entry: str) -> bool:
    """Says whether an entry means the same for every member of a group."""
    return SINGLETON not in entry and CORRESPONDING not in entry


def with_ids_replaced(entries: Iterable[str], new_id: Callable[[Condition], str]) -> list[str]:
    """Returns the entries with each condition's id replaced by what `new_id` gives for that condition."""
    return [write_entry(each._replace(id=new_id(each)) for each in parse_entry(entry)) for entry in entries]


def _condition(written: str) -> Condition:
    if written == SINGLETON:
        return Condition(SINGLETON)
    if not (found := _CONDITION.fullmatch(written)) or found[1] not in _KINDS:
        forms = f"write {SINGLETON}, or one of {', '.join(_KINDS)} with an id, as in ended:12"
        raise ValueError(f"{written[:40]!r} is not a condition: {forms}")
    kind, subject, number, unit = found.groups()
    if number and kind != STARTED:
        raise ValueError(f"{written!r} has a delay, which only {STARTED} takes: leave it out")
    if (delay := int(number) * _UNITS[unit] if number else 0) > _LONGEST_DELAY_DAYS * _UNITS["d"]:
        raise ValueError(f"the delay of {written!r} is too long: give {_LONGEST_DELAY_DAYS}d or less")
    return Condition(kind, subject, delay)

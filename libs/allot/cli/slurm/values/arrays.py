"""Parses and writes the indices of a job array."""

import itertools
import re
from collections.abc import Iterable
from typing import NamedTuple

MOST_INDICES = 100_000
_RUN = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([0-9]{1,9}))?)?")


class Array(NamedTuple):
    """An array's indices in rising order, and how many of its members may run at once."""

    indices: list[int]
    limit: int | None


def parse_array(text: str) -> Array:
    """Parse indices such as `0-15`, `1,3,8-20:4` or `1-100%10`. They are counted before they are made."""
    ranges, percent, limit = text.strip().partition("%")
    if percent and not re.fullmatch("[0-9]{1,9}", limit):
        raise ValueError("after the % write how many may run at once, as in 0-99%10")
    if ranges.startswith("[") and ranges.endswith("]"):
        ranges = ranges[1:-1]
    runs = [_run(each) for each in ranges.split(",", MOST_INDICES)]
    if sum(map(len, runs)) > MOST_INDICES:
        raise ValueError(f"that is more than {MOST_INDICES:,} jobs: split the array")
    return Array(sorted({index for run in runs for index in run}), int(limit or 0) or None)


def _run(text: str) -> range:
    if not (found := _RUN.fullmatch(text)):
        raise ValueError("write the indices like 0-15, 1,3,7 or 0-15:4")
    first, last, step = int(found[1]), int(found[2] or found[1]), int(found[3] or 1)
    if last < first or not step:
        raise ValueError(f"{text} does not rise: write the lower index first, and a step of 1 or more")
    return range(first, last + 1, step)


def format_indices(indices: Iterable[int]) -> str:
    """Write indices as ranges, with a step if more than five of them all lie that far apart."""
    rising = sorted(set(indices))
    steps = {later - earlier for earlier, later in itertools.pairwise(rising)}
    if len(rising) > 5 and len(steps) == 1 and steps != {1}:
        return f"{rising[0]}-{rising[-1]}:{steps.pop()}"
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last, _ in as_ranges(rising))


def as_ranges(rising: Iterable[int]) -> list[tuple[int, int, int]]:
    """Return each run of consecutive indices as its first, its last and a step of 1."""
    runs: list[tuple[int, int, int]] = []
    for index in rising:
        first = runs.pop()[0] if runs and runs[-1][1] == index - 1 else index
        runs.append((first, index, 1))
    return runs

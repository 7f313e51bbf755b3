"""Expands and folds ranges of node names, such as `gpu[01-16,20]` or `rack[1-2]-n[1-4],login`."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated

from allot_protocol.base.units import ForPydantic

MOST_NODES = 100_000
_ITEM = r"(?:[^][,\s]|\[[^][]*\])+"


def checked_node_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", text):
        raise ValueError(f"{text[:80]!r} is not a node name: use up to 100 ASCII letters, digits and . _ -")
    return text


def expand(written: Sequence[str]) -> list[str]:
    """Returns the names that the ranges stand for, each once and in the order written. Raises `ValueError`."""
    return list(dict.fromkeys(names_in(written)))


def names_in(written: Sequence[str]) -> Iterator[str]:
    """Yields the names that the ranges stand for, with repeats. Raises `ValueError`."""
    count(written)
    for item in _items(written):
        parts = [_numbers(part) if i % 2 else [part] for i, part in enumerate(item)]
        yield from (checked_node_name("".join(pieces)) for pieces in itertools.product(*parts))


def count(written: Iterable[str]) -> int:
    """Returns how many names the ranges stand for, with repeats, without making them. Raises `ValueError`."""
    total = 0
    for item in _items(written):
        names = 1
        for inside in item[1::2]:
            names = min(names * sum(len(run) for run, _ in _ranges(inside)), MOST_NODES + 1)
        if (total := total + names) > MOST_NODES:
            raise ValueError(f"that is more than {MOST_NODES:,} nodes: check the numbers")
    return total


def fold(names: Iterable[str]) -> str:
    """Writes names as ranges over each name's last number, which is the reverse of `expand`."""
    families: dict[tuple[str, str], list[str]] = {}
    plain = []
    for name in dict.fromkeys(names):
        if found := re.fullmatch(r"(.*?)([0-9]{1,9})([^0-9]*)", name):
            families.setdefault((found[1], found[3]), []).append(found[2])
        else:
            plain.append(name)
    folded = (
        f"{before}{numbers[0] if len(numbers) == 1 else f'[{runs_of(sorted(numbers, key=_by_size))}]'}{after}"
        for (before, after), numbers in families.items()
    )
    return ",".join(sorted([*folded, *plain]))


def fold_in_order(names: Iterable[str]) -> str:
    """Writes names in their order, as Slurm does. Neighbours that differ only in their last number share a bracket."""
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


def _by_size(number: str) -> tuple[int, str]:
    return len(number), number


def runs_of(numbers: Iterable[str]) -> str:
    """Writes numbers in their order as what stands between brackets, such as `01-16,20`."""
    runs: list[list[str]] = []
    for number in numbers:
        if runs and str(int(runs[-1][1]) + 1).zfill(len(runs[-1][0])) == number:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(first if first == last else f"{first}-{last}" for first, last in runs)


def _items(written: Iterable[str]) -> Iterator[list[str]]:
    """Yields each range split at its brackets, so that every second part is what stood inside a pair."""
    for text in written:
        if len(text) > 100_000 or re.sub(r"[,\s]", "", re.sub(_ITEM, "", text)) or not re.search(_ITEM, text):
            raise ValueError(f"{text[:80]!r} is not a node or a range of them: write it like gpu01 or gpu[01-16,20]")
        yield from (re.split(r"[][]", item) for item in re.findall(_ITEM, text))


def _numbers(inside: str) -> list[str]:
    return [str(number).zfill(width) for run, width in _ranges(inside) for number in run]


def _ranges(inside: str) -> Iterator[tuple[range, int]]:
    """Yields each run of numbers between brackets, with the width of its first number."""
    for run in inside.split(","):
        found = re.fullmatch(r"\s*([0-9]{1,9})\s*(?:-\s*([0-9]{1,9})\s*)?", run)
        if not found or (last := int(found[2] or found[1])) < int(found[1]):
            raise ValueError(f"[{inside[:80]}] is not a list of rising numbers: write it like [01-16,20]")
        yield range(int(found[1]), last + 1), len(found[1])


NodeRanges = Annotated[
    list[str],
    ForPydantic(
        lambda pydantic: [
            pydantic.BeforeValidator(lambda written: [written] if isinstance(written, str) else written),
            pydantic.AfterValidator(expand),
            pydantic.Field(examples=[["gpu[01-16]"]]),
        ]
    ),
]

"""Many nodes in a few letters: `gpu[01-16,20]`, `rack[1-2]-n[1-4],login`."""

import itertools
import math
import re
from collections.abc import Iterable
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from allot_protocol.fields import checked_node_name

MOST_NODES = 100_000
_ITEM = r"(?:[^][,\s]|\[[^][]*\])+"


def expand(written: Iterable[str]) -> list[str]:
    """In the order written, each once. Raises `ValueError`."""
    names: dict[str, None] = {}
    for text in written:
        if len(text) > 100_000 or re.sub(r"[,\s]", "", re.sub(_ITEM, "", text)) or not re.search(_ITEM, text):
            raise ValueError(f"{text[:80]!r} is not a node or a range of them: write it like gpu01 or gpu[01-16,20]")
        for item in re.findall(_ITEM, text):
            parts = [_numbers(part) if i % 2 else [part] for i, part in enumerate(re.split(r"[][]", item))]
            if len(names) + math.prod(map(len, parts)) > MOST_NODES:
                raise _too_many()
            names |= dict.fromkeys(checked_node_name("".join(pieces)) for pieces in itertools.product(*parts))
    return list(names)


def fold(names: Iterable[str]) -> str:
    """The reverse of `expand`, by each name's last number."""
    families: dict[tuple[str, str], list[str]] = {}
    plain = []
    for name in dict.fromkeys(names):
        if found := re.fullmatch(r"(.*?)([0-9]{1,9})([^0-9]*)", name):
            families.setdefault((found[1], found[3]), []).append(found[2])
        else:
            plain.append(name)
    folded = (
        f"{before}{numbers[0] if len(numbers) == 1 else f'[{_runs(numbers)}]'}{after}"
        for (before, after), numbers in families.items()
    )
    return ",".join(sorted([*folded, *plain]))


def _runs(numbers: list[str]) -> str:
    runs: list[list[str]] = []
    for number in sorted(numbers, key=lambda number: (len(number), number)):
        if runs and str(int(runs[-1][1]) + 1).zfill(len(runs[-1][0])) == number:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(first if first == last else f"{first}-{last}" for first, last in runs)


def _numbers(inside: str) -> list[str]:
    numbers: list[str] = []
    for run in inside.split(","):
        found = re.fullmatch(r"\s*([0-9]{1,9})\s*(?:-\s*([0-9]{1,9})\s*)?", run)
        if not found or (last := int(found[2] or found[1])) < int(found[1]):
            raise ValueError(f"[{inside[:80]}] is not a list of rising numbers: write it like [01-16,20]")
        if len(numbers) + last - int(found[1]) >= MOST_NODES:
            raise _too_many()
        numbers += (str(number).zfill(len(found[1])) for number in range(int(found[1]), last + 1))
    return numbers


def _too_many() -> ValueError:
    return ValueError(f"that is more than {MOST_NODES:,} nodes: check the numbers")


NodeRanges = Annotated[
    list[str],
    BeforeValidator(lambda written: [written] if isinstance(written, str) else written),
    AfterValidator(expand),
    Field(examples=[["gpu[01-16]"]]),
]

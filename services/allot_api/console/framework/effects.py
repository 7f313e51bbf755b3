"""What an action that is wide or hard to undo would do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from allot_store.repositories import digest


class Choice(NamedTuple):
    label: str
    options: Sequence[tuple[str, str]]
    """Each value with its text."""


@dataclass(frozen=True)
class Effect:
    """People agree to its button, lines and differences, so whatever changes by the second belongs in the summary."""

    button: str
    """Such as "Revert version 7". It is the heading too."""
    summary: str
    lines: Sequence[str] = ()
    """What it touches."""
    differences: Sequence[str] = ()
    """In the budget tree."""
    ticks: Mapping[str, str] = field(default_factory=dict)
    """Boxes that come with the button, by the name of their field."""
    choices: Mapping[str, Choice] = field(default_factory=dict)
    entries: Mapping[str, str] = field(default_factory=dict)
    """What the button sends besides, by field."""

    @property
    def mark(self) -> str:
        return digest(repr((self.button, list(self.lines), list(self.differences))))[:12]

"""Defines the confirmation that is shown before an action that is wide or hard to undo."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from allot_store.repositories import digest


class Choice(NamedTuple):
    """A choice is a drop-down list in a confirmation."""

    label: str
    options: Sequence[tuple[str, str]]
    """Each option is a value and the text that is shown for it."""


@dataclass(frozen=True)
class Confirmation:
    """Describes what an action would do, so that someone can agree to it first.

    They agree to its button, lines and differences, and are asked again if those change. So whatever changes by the
    second belongs in the summary.
    """

    button: str
    """This is the text of the button and of the heading, such as "Revert version 7"."""
    summary: str
    lines: Sequence[str] = ()
    """These name the things that the action touches."""
    differences: Sequence[str] = ()
    """These are the changes to the budget tree."""
    ticks: Mapping[str, str] = field(default_factory=dict)
    """These are the labels of checkboxes beside the button, by the name of their field."""
    choices: Mapping[str, Choice] = field(default_factory=dict)
    entries: Mapping[str, str] = field(default_factory=dict)
    """These are hidden fields that the button also sends."""

    @property
    def digest(self) -> str:
        """Returns a hash of what is agreed to, which the form sends back."""
        return digest(repr((self.button, list(self.lines), list(self.differences))))[:12]

"""The declaration of a command and its options, from which its parser, its help and the reference all follow."""

from collections.abc import Callable, Iterable, Mapping
from enum import StrEnum
from typing import Any, NamedTuple


class Support(StrEnum):
    """What Allot does with an option."""

    HONOURED = "honoured"
    HINT = "hint"
    """It is accepted, and has no effect. Nothing that a job computes depends on it."""
    REFUSED = "refused"
    """Ignoring it would change the result, so it is an error."""


class Option(NamedTuple):
    """One option of a command. `honoured`, `hint` and `refused` make it from the way that a manual writes it."""

    written: str
    """Such as `-t, --time=TIME`, `--hold` or `--nice[=N]`."""
    names: tuple[str, ...]
    """The long names, without dashes. Code knows the option by the first, or by its letter if it has no other."""
    letters: str
    takes_value: bool
    needs_value: bool
    support: Support
    note: str
    """What it does, why it changes nothing, or what to use instead."""
    read: Callable[[str], Any]
    """Converts its value, or raises `ValueError` with the cause and the remedy."""
    since: str | None
    """The release of Slurm that added it, if that is later than 22.05."""
    unless: tuple[str, ...]
    """The values, in lower case, with which a refused option is accepted, since they ask for what Allot does anyway."""
    complaint: str | None
    """Slurm's words for a wrong `{text}` of this `{flag}`, where they are not the usual ones and the exit code is 1."""

    @property
    def name(self) -> str:
        return self.names[0] if self.names else self.letters[0]

    @property
    def flag(self) -> str:
        return f"--{self.name}" if self.names else f"-{self.name}"


def _declarer(support: Support) -> "Callable[..., Option]":
    def declare(
        written: str,
        note: str,
        *,
        read: Callable[[str], Any] = str,
        since: str | None = None,
        unless: tuple[str, ...] = (),
        complaint: str | None = None,
    ) -> Option:
        flags, equals, _ = written.partition("=")
        spellings = flags.removesuffix("[").split(", ")
        names = tuple(each[2:] for each in spellings if each.startswith("--"))
        letters = "".join(each[1:] for each in spellings if not each.startswith("--"))
        needs_value = bool(equals) and not flags.endswith("[")
        return Option(written, names, letters, bool(equals), needs_value, support, note, read, since, unless, complaint)

    return declare


honoured, hint, refused = _declarer(Support.HONOURED), _declarer(Support.HINT), _declarer(Support.REFUSED)


class Command:
    """One of Slurm's commands. A later option replaces an earlier one of the same name.

    `variables` maps a variable to the name of the option that it stands for. With `stops_at_argument`, the first word
    that is no option ends the options. `usage_status` is the exit code for a wrong command line.
    """

    def __init__(
        self,
        name: str,
        usage: str,
        summary: str,
        options: Iterable[Option],
        *,
        variables: Mapping[str, str] | None = None,
        stops_at_argument: bool = False,
        usage_status: int = 1,
    ) -> None:
        self.name, self.usage, self.summary, self.variables = name, usage, summary, variables or {}
        self.stops_at_argument, self.usage_status = stops_at_argument, usage_status
        self.options = {option.name: option for option in options}
        taken = "".join(option.letters for option in self.options.values())
        for option in (
            honoured("--help" if "h" in taken else "-h, --help", "Lists the options."),
            honoured("--usage", "Lists the options briefly."),
            honoured("--version" if "V" in taken else "-V, --version", "Prints the release of Slurm that is followed."),
        ):
            self.options.setdefault(option.name, option)
        self.by_name = {name: option for option in self.options.values() for name in option.names}
        self.by_letter = {letter: option for option in self.options.values() for letter in option.letters}

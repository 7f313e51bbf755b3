"""Parses a command's options from its words and variables, by the rules of the C library's `getopt_long`.

Python's `getopt` has optional values only from 3.14 on, and `argparse` takes the next word for one.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from allot.cli.slurm.common.options import Command, Option, Support
from allot.cli.slurm.common.session import SlurmError

_LONGEST_SHOWN = 60


class Setting(NamedTuple):
    """One use of an option."""

    option: Option
    text: str | None
    value: Any
    place: str
    """A line of a script or the name of a variable. It is empty for the command line."""


class Given:
    """The options that a command was given, from the weakest to the strongest, and its other `arguments`.

    `words` is the command line as it was typed.
    """

    def __init__(
        self, command: Command, settings: Iterable[Setting], arguments: Iterable[str] = (), words: Sequence[str] = ()
    ) -> None:
        self.command, self.settings, self.arguments = command, list(settings), list(arguments)
        self.words = words
        self._last = {setting.option.name: setting for setting in self.settings}

    def __contains__(self, name: str) -> bool:
        return name in self._last

    def __getitem__(self, name: str) -> Any:
        """Return the option's last value, or True if it was given with none, or None if it was not given."""
        return self._last[name].value if name in self else None

    def text(self, name: str) -> str | None:
        """Return the option's last value as it was written."""
        return self._last[name].text if name in self else None

    def every(self, name: str) -> list[Any]:
        """Return the value of each use of an option that may be repeated."""
        return [setting.value for setting in self.settings if setting.option.name == name]

    def last_of(self, *names: str) -> str | None:
        """Return which of several options that undo one another was given last."""
        return next((each.option.name for each in reversed(self.settings) if each.option.name in names), None)

    def place(self, name: str) -> str:
        """Return the line of a script or the variable that set an option. It is empty for the command line."""
        return self._last[name].place

    def is_from_variable(self, name: str) -> bool:
        return name in self and self.place(name) in self.command.variables

    def without(self, *names: str) -> "Given":
        return Given(
            self.command, (each for each in self.settings if each.option.name not in names), self.arguments, self.words
        )

    def over(self, weaker: Iterable[Setting]) -> "Given":
        """Return these options on top of others, such as a script's."""
        return Given(self.command, [*weaker, *self.settings], self.arguments, self.words)

    def error(self, name: str, cause: str) -> SlurmError:
        """Return an error about an option that was given, which says where."""
        setting = self._last[name]
        return SlurmError(_at(setting.place, f"{_shown(setting.option, setting.text)}: {cause}"))


def parse(command: Command, words: Sequence[str], environ: Mapping[str, str] | None = None) -> Given:
    """Parse a command line, over the command's variables. Raises `SlurmError`, also for an option that is refused."""
    settings, arguments = parse_words(command, words)
    flagged = {setting.option.name for setting in settings}
    if flagged & {"help", "usage", "version"}:
        return Given(command, settings, arguments)
    variables = {option: variable for variable, option in command.variables.items() if variable in (environ or {})}
    weaker = (
        _from_variable(command, command.options[option], variable, (environ or {})[variable])
        for option, variable in variables.items()
        if option not in flagged
    )
    return Given(command, [*filter(None, weaker), *settings], arguments, words)


def parse_words(command: Command, words: Sequence[str], place: str = "") -> tuple[list[Setting], list[str]]:
    """Return the options among some words, and the other words."""
    settings, arguments, left = [], [], deque(words)
    while left:
        word = left.popleft()
        if word == "--":
            break
        if word == "-" or not word.startswith("-"):
            arguments.append(word)
            if command.stops_at_argument:
                break
            continue
        try:
            found = [_long(command, word, left)] if word.startswith("--") else list(_short(command, word, left))
        except ValueError as error:
            text = f'{command.name}: {_at(place, str(error))}\nTry "{command.name} --help" for more information'
            raise SlurmError(text, command.usage_status, bare=True) from None
        settings += [setting_of(command, option, text, place) for option, text in found]
    return settings, [*arguments, *left]


def setting_of(command: Command, option: Option, text: str | None, place: str) -> Setting:
    """Check and convert one use of an option."""
    if option.support is Support.REFUSED and (text or "").lower() not in option.unless:
        raise SlurmError(_at(place, f"Allot does not support {option.flag}. {option.note}"), command.usage_status)
    try:
        if text and not is_text(text):
            raise ValueError("it is not UTF-8: save or type it as that")
        return Setting(option, text, True if text is None else option.read(text), place)
    except ValueError as error:
        words = (option.complaint or "Invalid {flag} specification").format(
            flag=option.flag, text=str(text)[:_LONGEST_SHOWN]
        )
        detail = _at(place, f"{_shown(option, text)}: {error}")
        raise SlurmError(f"{words}\n{detail}", 1 if option.complaint else command.usage_status) from None


def _long(command: Command, word: str, left: deque[str]) -> tuple[Option, str | None]:
    name, equals, text = word[2:].partition("=")
    option = command.by_name.get(name) or _abbreviated(command, name, word[:_LONGEST_SHOWN])
    if equals and not option.takes_value:
        raise ValueError(f"option '{option.flag}' doesn't allow an argument")
    if equals or not option.needs_value:
        return option, text if equals else None
    if not left:
        raise ValueError(f"option '{option.flag}' requires an argument")
    return option, left.popleft()


def _abbreviated(command: Command, start: str, word: str) -> Option:
    found = {option.name: option for name, option in command.by_name.items() if start and name.startswith(start)}
    # An abbreviation in an old script stays good when a later release adds an option that begins alike.
    options = [option for option in found.values() if not option.since] or list(found.values())
    if not options:
        raise ValueError(f"unrecognized option '{word}'")
    if len(options) > 1:
        raise ValueError(f"option '{word}' is ambiguous; possibilities: {' '.join(repr(o.flag) for o in options)}")
    return options[0]


def _short(command: Command, word: str, left: deque[str]) -> Iterator[tuple[Option, str | None]]:
    for end, letter in enumerate(word[1:], 2):
        if not (option := command.by_letter.get(letter)):
            raise ValueError(f"invalid option -- {letter!r}")
        if not option.takes_value:
            yield option, None
            continue
        if option.needs_value and not (word[end:] or left):
            raise ValueError(f"option requires an argument -- {letter!r}")
        yield option, word[end:] or (left.popleft() if option.needs_value else None)
        return


def _from_variable(command: Command, option: Option, variable: str, text: str) -> Setting | None:
    """Read a variable. One for a switch is on when it is empty, `yes` or a number other than 0."""
    if option.takes_value:
        is_unset = option.needs_value and not text
        return None if is_unset else setting_of(command, option, text or None, variable)
    is_on = text.lower() in ("", "yes") or (text.removeprefix("-").isdecimal() and bool(text.strip("-0")))
    return setting_of(command, option, None, variable) if is_on else None


def is_text(word: str) -> bool:
    """Return whether the bytes of an argument or a variable were UTF-8, as all that is sent to a site must be."""
    return word.isascii() or word.encode(errors="ignore").decode() == word


def _at(place: str, message: str) -> str:
    return f"{place}: {message}" if place else message


def _shown(option: Option, text: str | None) -> str:
    if text is None:
        return option.flag
    short = text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}..."
    return f"{option.flag}={short if short.isprintable() else repr(short)}"

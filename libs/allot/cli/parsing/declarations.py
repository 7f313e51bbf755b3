"""Declares a command as a function, whose parameters are annotated with an `Option` or an `Argument`.

    @app.command()
    def logs(job: Annotated[str, Argument()], tail: Annotated[int | None, Option("-n", min=0)] = None) -> None:
        '''Print what a job has printed.'''

A parameter's type is `str`, `int`, `float`, `bool`, `Path` or a `StrEnum`, or a list of one of them. It is required
if it has no default. One with a bare type is an argument if it is required, and otherwise an option.
"""

import enum
import inspect
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any, NamedTuple, TypedDict, TypeVar, Union, Unpack, get_args, get_origin

_Function = TypeVar("_Function", bound=Callable[..., None])

Offer = tuple[str, str]
"""A word that a shell may complete to, and its description."""


class Settings(TypedDict, total=False):
    """What may be said of an argument or an option."""

    help: str
    metavar: str | None
    min: float | None
    max: float | None
    envvar: str | None
    check: Callable[[Any], Any] | None
    """Is called with the value before the command runs, and returns it."""
    complete: Callable[[], Iterable[Offer]] | None
    """Offers values to a shell."""


class Argument:
    """Marks a parameter that is given by its position."""

    def __init__(self, **settings: Unpack[Settings]) -> None:
        self.help, self.metavar = settings.get("help", ""), settings.get("metavar")
        self.min, self.max, self.envvar = settings.get("min"), settings.get("max"), settings.get("envvar")
        self.check, self.complete = settings.get("check"), settings.get("complete")


class Option(Argument):
    """Marks a parameter that is given by a flag, by default `--its-name`. `--on/--off` names both sides of a switch.

    An `eager` option runs its function with itself alone, and ends the program, whatever follows it. If it takes
    text, that may be left out, and is then empty.
    """

    def __init__(self, *flags: str, eager: bool = False, **settings: Unpack[Settings]) -> None:
        super().__init__(**settings)
        self.flags, self.eager = flags, eager


class Parameter(NamedTuple):
    """What a function's signature says about one of its parameters."""

    name: str
    marker: Argument
    kind: type
    is_list: bool
    is_required: bool
    default: Any

    @property
    def flags(self) -> tuple[str, ...]:
        """The flags of an option, as in `("--uv/--no-uv", "-u")`. An argument has none."""
        if not isinstance(self.marker, Option):
            return ()
        dashed = self.name.replace("_", "-")
        return self.marker.flags or (f"--{dashed}/--no-{dashed}" if self.kind is bool else f"--{dashed}",)

    @property
    def choices(self) -> list[str]:
        return [member.value for member in self.kind] if issubclass(self.kind, enum.StrEnum) else []


class Command(NamedTuple):
    """A function that a user can run. Its docstring is its help."""

    function: Callable[..., None]
    options_first: bool = False
    """Flags after the first argument are arguments too, as those of a job's program are."""
    hidden: bool = False

    @property
    def help(self) -> str:
        return inspect.getdoc(self.function) or ""

    def parameters(self) -> Iterator[Parameter]:
        return map(_read, inspect.signature(self.function).parameters.values())


def _read(parameter: inspect.Parameter) -> Parameter:
    is_required = parameter.default is parameter.empty
    kind, marker = parameter.annotation, Argument() if is_required else Option()
    if get_origin(kind) is Annotated:
        kind, marker = get_args(kind)
    if not isinstance(marker, Argument):
        raise TypeError(f"The parameter {parameter.name} is annotated with neither an Option nor an Argument.")
    if get_origin(kind) in (Union, types.UnionType):
        kind = get_args(kind)[0]  # The only unions are with None.
    is_list, default = get_origin(kind) is list, None if is_required else parameter.default
    return Parameter(parameter.name, marker, get_args(kind)[0] if is_list else kind, is_list, is_required, default)


class CommandGroup:
    """Commands under one name, such as `allot nodes`, or simply those of one module."""

    hidden = False

    def __init__(self, help: str = "") -> None:
        self.help = help
        self.commands: dict[str, Command | CommandGroup] = {}
        self.default_command: Command | None = None

    def command(
        self, name: str | None = None, *, options_first: bool = False, hidden: bool = False
    ) -> Callable[[_Function], _Function]:
        """Add the decorated function as a command, by default under its own name with dashes for underscores."""

        def add(function: _Function) -> _Function:
            self.commands[name or function.__name__.replace("_", "-")] = Command(function, options_first, hidden)
            return function

        return add

    def default(self, function: _Function) -> _Function:
        """Run the decorated function when none of the commands is named. Its options become the group's."""
        self.default_command = Command(function)
        return function

    def include(self, other: "CommandGroup") -> None:
        """Add the commands that another module has defined."""
        self.commands |= other.commands

    def parameters(self) -> Iterator[Parameter]:
        return self.default_command.parameters() if self.default_command else iter(())

    def find(self, name: str) -> "Command | CommandGroup | None":
        return self.commands.get(name)

    def sections(self) -> dict[str, dict[str, str]]:
        """Return the headings of the group's help, each with the names and summaries of its commands."""
        shown = ((name, each.help) for name, each in self.commands.items() if not each.hidden)
        return {
            "Commands": {name: text.partition("\n")[0].partition(". ")[0].rstrip(".") + "." for name, text in shown}
        }

    def summaries(self) -> dict[str, str]:
        """Return the summary of each command that is not hidden."""
        return {name: summary for section in self.sections().values() for name, summary in section.items()}

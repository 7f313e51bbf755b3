"""Turns declared commands into Click's, which parse the arguments, run the function and write the help."""

import math
import re
from pathlib import Path
from typing import Any

import click

from allot.cli.parsing.declarations import Command, CommandGroup, Option, Parameter

_SETTINGS = {"help_option_names": ["--help", "-h"], "max_content_width": 110}
_INTERRUPTED = 130


def to_click(declared: Command | CommandGroup, name: str) -> click.Command:
    """Build one command, or a group whose commands are built only when they are named."""
    command = declared.default_command if isinstance(declared, CommandGroup) else declared
    parameters = [_parameter(command, each) for each in command.parameters()] if command else []
    options: dict[str, Any] = {"help": declared.help, "params": parameters}
    if isinstance(declared, CommandGroup):
        return _Group(declared, name=name, context_settings=_SETTINGS, **options)
    settings = _SETTINGS | {"allow_interspersed_args": not declared.options_first}
    return click.Command(name, settings, lambda **values: _run(declared, values), **options)


def _run(command: Command, values: dict[str, Any]) -> None:
    try:
        command.function(**values)
    except KeyboardInterrupt:
        raise SystemExit(_INTERRUPTED) from None


class _Group(click.Group):
    def __init__(self, declared: CommandGroup, **options: Any) -> None:
        has_default = declared.default_command is not None
        super().__init__(callback=self._run_default, invoke_without_command=has_default, **options)
        self._declared = declared

    def _run_default(self, /, **values: Any) -> None:
        if self._declared.default_command and not click.get_current_context().invoked_subcommand:
            _run(self._declared.default_command, values)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._declared.summaries())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if (found := self._declared.find(cmd_name)) is None:
            raise click.NoSuchCommand(cmd_name, possibilities=self.list_commands(ctx), ctx=ctx)
        return to_click(found, cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.list_commands(ctx)))
        for title, section in self._declared.sections().items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), summary) for name, summary in section.items()])


class _Integer(click.types.IntParamType):
    """A whole number, which a script that computed it may have written as `2.0`."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        written: Any = re.sub(r"(?<=[0-9])\.0+$", "", value) if isinstance(value, str) else value
        return super().convert(written, param, ctx)


class _IntegerRange(_Integer, click.IntRange):
    name = click.IntRange.name


def _run_alone(command: Command, declared: Parameter, context: click.Context, value: Any) -> Any:
    if value != declared.default:
        _run(command, {declared.name: _finished(declared, value)})
        context.exit()
    return value


def _parameter(command: Command, declared: Parameter) -> click.Parameter:
    marker = declared.marker
    options: dict[str, Any] = {
        "type": _type_of(declared),
        "required": declared.is_required,
        "metavar": marker.metavar,
        "envvar": marker.envvar,
        "callback": lambda _context, _parameter, value: _finished(declared, value),
    }
    if not declared.is_required:
        options["default"] = str(declared.default) if declared.choices and declared.default else declared.default
    if not declared.flags:
        default = "" if declared.default is None else f"  [default: {declared.default}]"
        return click.Argument(
            [declared.name], nargs=-1 if declared.is_list else 1, help=marker.help + default, **options
        )
    if isinstance(marker, Option) and marker.eager:
        options["callback"] = lambda context, _parameter, value: _run_alone(command, declared, context, value)
        options |= {"is_eager": True} | ({} if declared.kind is bool else {"flag_value": ""})
    return click.Option(
        [*declared.flags, declared.name],
        help=marker.help,
        is_flag=declared.kind is bool,
        multiple=declared.is_list,
        show_default=declared.default not in (None, ""),
        show_envvar=marker.envvar is not None,
        **options,
    )


def _type_of(declared: Parameter) -> Any:
    limits: tuple[Any, Any] = (declared.marker.min, declared.marker.max)
    if declared.choices:
        return click.Choice(declared.choices)
    if declared.kind is Path:
        return click.Path(path_type=Path)
    if limits != (None, None):
        return _IntegerRange(*limits) if declared.kind is int else click.FloatRange(*limits)
    return _Integer() if declared.kind is int else declared.kind


def _finished(declared: Parameter, value: Any) -> Any:
    """Give a value that Click has converted the type that the function expects, and check it."""
    if declared.is_list:
        value = [_single(declared, each) for each in value] if value else declared.default
    elif value is not None:
        value = _single(declared, value)
    return declared.marker.check(value) if declared.marker.check else value


def _single(declared: Parameter, value: Any) -> Any:
    if isinstance(value, float) and math.isnan(value):
        raise click.BadParameter("nan is not a number.")
    if isinstance(value, str) and value.encode(errors="ignore").decode() != value:
        raise click.BadParameter(f"{value[:40]!r} has bytes that are not text. Write it in UTF-8.")
    return declared.kind(value) if declared.choices else value

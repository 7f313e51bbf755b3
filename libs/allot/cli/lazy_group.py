"""The top-level group of commands, which imports and builds only the one that is named."""

import importlib
from typing import Any

import typer
from typer._click import Command, Context, HelpFormatter
from typer._click.shell_completion import CompletionItem
from typer.core import TyperGroup
from typer.models import CommandInfo

from allot.cli.commands import COMMANDS, SECTIONS
from allot.cli.common.options import new_group
from allot.cli.plain_values import convert_plainly


class LazyGroup(TyperGroup):
    """Takes help, completion and suggestions from the list in `commands.py`, and needs no command's module for them."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.commands = {name: typer.core.TyperCommand(name) for name in COMMANDS}  # Typer suggests these names.

    def parse_args(self, ctx: Context, args: list[str]) -> list[str]:
        convert_plainly(self, ctx)  # Only now has Typer added its options for completion.
        return super().parse_args(ctx, args)

    def get_command(self, ctx: Context, cmd_name: str) -> Command | None:
        if cmd_name not in COMMANDS:
            return None
        for each in _with_subcommands(command := _load(cmd_name)):
            convert_plainly(each, ctx)
        return command

    def format_commands(self, ctx: Context, formatter: HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for title, section in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), entry.summary) for name, entry in section.items()])

    def shell_complete(self, ctx: Context, incomplete: str) -> list[CompletionItem]:
        names = (name for name in COMMANDS if name.startswith(incomplete))
        options = Command.shell_complete(self, ctx, incomplete)
        return [*(CompletionItem(name, help=COMMANDS[name].summary) for name in names), *options]


def _load(name: str) -> Command:
    module, _, group = COMMANDS[name].source.partition(":")
    app, holder = getattr(importlib.import_module(f"allot.cli.{module}"), group or "app"), new_group()
    if group:
        holder.add_typer(app, name=name)
    else:
        holder.registered_commands = [each for each in app.registered_commands if _name_of(each) == name]
    return typer.main.get_group(holder).commands[name]


def _with_subcommands(command: Command) -> list[Command]:
    below = command.commands.values() if isinstance(command, TyperGroup) else ()
    return [command, *(each for child in below for each in _with_subcommands(child))]


def _name_of(command: CommandInfo) -> str:
    assert command.callback
    return command.name or typer.main.get_command_name(command.callback.__name__)

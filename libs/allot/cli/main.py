"""The entry point of the `allot` command."""

import atexit
import gc
import importlib
import os
import sys
from typing import Annotated

from allot.cli.commands import COMMANDS, SECTIONS
from allot.cli.parsing import shells
from allot.cli.parsing.declarations import Command, CommandGroup, Option
from allot.errors import AllotError
from allot_ensemble.errors import EnsembleError
from allot_protocol.files.text_files import FileError, print_anything

_OBJECTS_BETWEEN_COLLECTIONS = 50_000


class _TopLevel(CommandGroup):
    """The commands of the list in `commands.py`. A command's module is imported only when the command is named."""

    def find(self, name: str) -> Command | CommandGroup | None:
        if name not in COMMANDS:
            return None
        module, _, group = COMMANDS[name].source.partition(":")
        found: CommandGroup = getattr(importlib.import_module(f"allot.cli.{module}"), group or "app")
        return found if group else found.commands[name]

    def sections(self) -> dict[str, dict[str, str]]:
        return {title: {name: each.summary for name, each in section.items()} for title, section in SECTIONS.items()}


app = _TopLevel("Share GPU clusters by time budgets.")


@app.default
def _without_a_command(
    version: Annotated[bool, Option("--version", eager=True, help="Show the version.")] = False,
    install: Annotated[
        str | None,
        Option("--install-completion", eager=True, metavar="[SHELL]", help="Install completion for your shell."),
    ] = None,
    show: Annotated[
        str | None,
        Option("--show-completion", eager=True, metavar="[SHELL]", help="Print the script that would be installed."),
    ] = None,
) -> None:
    if version:
        from importlib import metadata

        print(f"allot {metadata.version('allot-scheduler')}")
    elif install is not None:
        shell = shells.named(install)
        print(f"Completion for {shell.name} is installed in {shells.install(shell)}. It works in each new shell.")
    elif show is not None:
        print(shells.named(show).script, end="")
    else:
        import click

        raise click.exceptions.NoArgsIsHelpError(click.get_current_context())


def main() -> None:
    """Run the command that the arguments name, and turn the client's errors into one line and exit code 1."""
    # Searching the imported modules for garbage, while they load and again at exit, took a fifth of a command's time.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    print_anything()
    try:
        if os.environ.get(shells.REQUEST):
            shells.answer(app)
        else:
            from allot.cli.parsing.to_click import to_click

            to_click(app, "allot").main(prog_name="allot")
    except (AllotError, EnsembleError, FileError) as error:
        sys.exit(f"allot: {error}")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

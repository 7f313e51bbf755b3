"""Writes the reference of the CLI, with a section for each command and the same text as its `--help`."""

import inspect
from collections.abc import Iterator

import click

from allot.cli.main import app
from allot.cli.parsing.to_click import to_click
from allot_docs.reference.tables import prose, table


def markdown() -> str:
    return "".join(_sections(to_click(app, "allot"), "allot", None))


def _sections(command: click.Command, name: str, parent: click.Context | None) -> Iterator[str]:
    """Yields the command's section, and then those of its subcommands."""
    context = command.context_class(command, info_name=name.rpartition(" ")[2], parent=parent)
    usage = " ".join([name, *command.collect_usage_pieces(context)])
    records = filter(None, (parameter.get_help_record(context) for parameter in command.params))
    yield f"{'#' * max(2, name.count(' ') + 1)} {name}\n\n```\n{usage}\n```\n\n"
    yield f"{prose(inspect.cleandoc(command.help or ''))}\n\n"
    yield table(("argument or option", "meaning"), ((f"`{written}`", prose(meaning)) for written, meaning in records))
    if isinstance(command, click.Group):
        for child in sorted(command.list_commands(context)):
            if subcommand := command.get_command(context, child):
                yield from _sections(subcommand, f"{name} {child}", context)

"""Writes the reference of the options of Slurm's commands from their declarations."""

from collections.abc import Iterable

from allot.cli.slurm.allocation.options import ALLOCATION_OPTIONS
from allot.cli.slurm.common.options import Command, Option, Support
from allot.cli.slurm.main import module_of
from allot.cli.slurm.programs import PROGRAMS
from allot_docs.reference.tables import prose, table


def markdown() -> str:
    commands: list[Command] = [module_of(name).COMMAND for name in PROGRAMS]
    shared = "sbatch, srun and salloc all take these. A command's own table replaces a row where it differs."
    return (
        f"## Options of an allocation\n\n{shared}\n\n{_options(ALLOCATION_OPTIONS)}{''.join(map(_section, commands))}"
    )


def _section(command: Command) -> str:
    own = [option for option in command.options.values() if option not in ALLOCATION_OPTIONS]
    variables = (
        (f"`{name}`", f"`{command.options[option].flag}`") for name, option in sorted(command.variables.items())
    )
    head = f"## {command.name}\n\n`{command.name} {command.usage}`\n\n{prose(command.summary)}\n\n"
    return head + _options(own) + table(("variable", "stands for"), variables)


def _options(options: Iterable[Option]) -> str:
    ordered = sorted(options, key=lambda option: (list(Support).index(option.support), option.name))
    return table(("option", "support", "meaning"), map(_row, ordered))


def _row(option: Option) -> tuple[str, str, str]:
    unless = f" With {' or '.join(option.unless)} it is accepted." if option.unless else ""
    since = f" Slurm has it since {option.since}." if option.since else ""
    return f"`{option.written}`", option.support, prose(option.note + unless + since)

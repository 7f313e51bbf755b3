"""Writes a command's `--help` and `--usage`."""

import textwrap

from allot.cli.slurm.common.options import Command, Option, Support

_WIDTH, _INDENT = 110, 36
_HEADINGS = {
    Support.HONOURED: "Options:",
    Support.HINT: "Accepted as hints, which have no effect on Allot:",
    Support.REFUSED: "Refused, since ignoring them would change the result:",
}


def full_help(command: Command) -> str:
    """Return every option with its note, under what Allot does with it."""
    parts = [f"Usage: {command.name} {command.usage}", f"{command.summary} This {command.name} is Allot's."]
    for support, heading in _HEADINGS.items():
        if options := options_with(command, support):
            parts.append("\n".join([heading, *map(_entry, options)]))
    return "\n\n".join(parts)


def usage(command: Command) -> str:
    """Return the options that are honoured, without their notes."""
    options = (f"[{option.written.replace(', ', '|')}]" for option in options_with(command, Support.HONOURED))
    return _wrapped(" ".join(["Usage:", command.name, *options, command.usage.removeprefix("[OPTIONS]")]), "", 7)


def options_with(command: Command, support: Support) -> list[Option]:
    """Return the options that are honoured, or the hints, or the refused ones, in the order of their names."""
    return [option for _, option in sorted(command.options.items()) if option.support is support]


def _entry(option: Option) -> str:
    flags = f"{'  ' if option.letters else '      '}{option.written}"
    if len(flags) < _INDENT - 1:
        return _wrapped(option.note, flags.ljust(_INDENT), _INDENT)
    return f"{flags}\n{_wrapped(option.note, ' ' * _INDENT, _INDENT)}"


def _wrapped(text: str, start: str, indent: int) -> str:
    return textwrap.fill(text, _WIDTH, initial_indent=start, subsequent_indent=" " * indent, break_on_hyphens=False)

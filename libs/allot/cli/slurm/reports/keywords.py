"""Runs the commands that scontrol and sacctmgr take as words, from their arguments or else from standard input."""

import shlex
import sys
from collections.abc import Callable, Collection

from allot.cli.slurm.common.command_line import Given, parse
from allot.cli.slurm.common.session import SlurmError
from allot.cli.slurm.programs import VERSION
from allot.errors import AllotError


def keyword(written: str, known: Collection[str]) -> str | None:
    """Return the keyword that is written in any letter case, or else the first that begins that way."""
    start = written.lower()
    return start if start in known else next((each for each in known if start and each.startswith(start)), None)


def run_commands(given: Given, run: Callable[[Given, list[str]], int]) -> int:
    """Run the command in the arguments, or one for each line of input, and return the exit code."""
    if given.arguments:
        return _run_one(given, given.arguments, run)
    status = 0
    while (words := _next_line(given.command.name)) not in (None, ["exit"], ["quit"]):
        try:
            if words and words[0].lower() in given.command.by_name:  # Such a line sets an option for the later ones.
                given = parse(given.command, [f"--{'='.join(words)}"]).over(given.settings)
            if words and (words[0].lower() not in given.command.by_name or words[0].lower() in ("help", "version")):
                status |= _run_one(given, words, run)
        except AllotError as error:
            print(error, file=sys.stderr)
            status = 1
    return status


def _next_line(program: str) -> list[str] | None:
    print(f"{program}: ", end="", flush=True)
    if not (line := sys.stdin.readline()):
        print()
        return None
    try:
        return shlex.split(line, comments=True)
    except ValueError as error:
        raise SlurmError(f"{error} in the line {line.strip()[:80]!r}") from None


def _run_one(given: Given, words: list[str], run: Callable[[Given, list[str]], int]) -> int:
    match words[0].lower():
        case "version":
            print(f"slurm {VERSION}+Allot")
        case "help":
            from allot.cli.slurm.common.help_text import full_help

            print(full_help(given.command))
        case _:
            return run(given, words)
    return 0

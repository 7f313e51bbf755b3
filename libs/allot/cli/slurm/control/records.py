"""Prints the records of `scontrol show`, which are lines of NAME=VALUE."""

import sys
from collections.abc import Iterable

from allot.cli.common.tables import printable
from allot.cli.slurm.common.command_line import Given

Lines = Iterable[str | None]
"""The lines of one record, with None in the place of each that it does not have."""


def print_records(records: Iterable[Lines], given: Given) -> None:
    between, end = (" ", "\n") if "oneliner" in given else ("\n   ", "\n\n")
    for record in records:
        sys.stdout.write(between.join(printable(line) for line in record if line is not None) + end)


def say(given: Given, message: str) -> None:
    if "quiet" not in given:
        print(printable(message))


def if_set(name: str, value: object) -> str | None:
    return f"{name}={value}" if value else None

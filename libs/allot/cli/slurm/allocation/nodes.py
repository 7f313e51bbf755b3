"""Reads the lists of nodes that a job asks for or keeps off."""

import re
from pathlib import Path

from allot.cli.slurm.common.command_line import Given
from allot.cli.slurm.values.host_lists import expand_hosts

_LARGEST_FILE = 2**20


def hosts_of(given: Given, name: str) -> list[str]:
    """Return the hosts that an option names, itself or in a file, in their order and with any repeats."""
    text = given[name] or ""
    try:
        return hosts_in(Path(text)) if text and (name == "nodefile" or "/" in text) else expand_hosts(text)
    except ValueError as error:
        raise given.error(name, str(error)) from None


def hosts_in(path: Path) -> list[str]:
    """Return the hosts that a file names. Raises `ValueError`."""
    from allot_protocol.files.text_files import FileError, read_text

    try:
        return expand_hosts(re.sub("#.*", "", read_text(path, _LARGEST_FILE)))
    except FileError as error:
        raise ValueError(str(error)) from None

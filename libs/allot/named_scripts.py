"""Reads the scripts and settings that a command names, to look for slips in them before it is submitted."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

_LARGEST_SCRIPT, _MOST_WORDS = 2**20, 100


def scripts_in(command: Sequence[str], folder: Path, length: int = _LARGEST_SCRIPT) -> Iterator[tuple[str, str]]:
    """Yield the name and the beginning of each file that a command names, also within the script of `sh -c`."""
    words = (part.rpartition("=")[2] for word in command for part in (word, *word.split()))
    for name in list(dict.fromkeys(words))[:_MOST_WORDS]:
        with contextlib.suppress(OSError, ValueError):
            if (path := folder / name).is_file():
                with path.open(encoding="latin-1") as file:  # Only ASCII is looked for.
                    yield name, file.read(length)

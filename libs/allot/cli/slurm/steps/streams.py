"""Decides which of a step's streams pass through srun and which are files on the nodes, and opens srun's own."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from allot.cli import terminals
from allot.cli.slurm.common.command_line import Given
from allot.cli.slurm.common.session import SlurmError, tell
from allot_protocol.slurm import file_patterns

_NAMES = ("stdin", "stdout", "stderr")


class Streams:
    """Holds what -i, -o, -e and --pty say. A file for each task or node is opened there, and any other by srun."""

    def __init__(self, given: Given, environ: Mapping[str, str]) -> None:
        self.is_a_terminal = bool(given["pty"]) and os.isatty(0)
        if given["pty"] and not self.is_a_terminal:
            tell("error: Not using a pseudo-terminal, disregarding --pty option")
        # Like the script's own files, those of its steps keep what an earlier attempt wrote.
        usual_mode = "append" if environ.get("SLURM_RESTART_COUNT", "0") != "0" else "truncate"
        self._folder, self._appends = given["chdir"] or "", (given["open-mode"] or usual_mode) == "append"
        written = [given["input"], given["output"], given["error"] or given["output"]]
        self._written = ["all" if self.is_a_terminal else each or "all" for each in written]
        self.descriptors: list[int] = [0, 1, 2]

    @property
    def request_fields(self) -> dict[str, Any]:
        source, output, error = (os.fsencode(each) if _is_on_the_nodes(each) else None for each in self._written)
        reader = 0 if self.is_a_terminal else self._only_rank(0)
        return {
            "input": source or (-1 if reader is None else reader),
            "output": output,
            "error": error,
            "appends": self._appends,
            "terminal": terminals.size() if self.is_a_terminal else None,
        }

    @property
    def sends_input(self) -> bool:
        return not _is_on_the_nodes(self._written[0])

    def open(self, environ: Mapping[str, str], step: int) -> None:
        """Open srun's own files, whose names may have the step's number."""
        opened: dict[str, int] = {}
        for place, pattern in enumerate(self._written):
            if pattern.lower() in ("all", "-") or self._only_rank(place) is not None or _is_on_the_nodes(pattern):
                continue
            path = file_patterns.expand(pattern, file_patterns.Names.of(environ, step=step))
            path = str(Path(self._folder, path)) if os.access(self._folder, os.X_OK) else path
            try:
                if place and path not in opened:
                    opened[path] = file_patterns.open_output(path, self._appends)
                self.descriptors[place] = opened[path] if place else os.open(path, os.O_RDONLY)
            except OSError as error:
                raise SlurmError(f"Could not open {_NAMES[place]} file: {error.strerror}") from None

    def write(self, rank: int, descriptor: int, data: bytes) -> None:
        if self._only_rank(descriptor) in (None, rank):
            terminals.writer(self.descriptors[descriptor])(data)

    def _only_rank(self, place: int) -> int | None:
        written = self._written[place]
        return int(written) if written.isascii() and written.isdecimal() and len(written) < 10 else None


def _is_on_the_nodes(pattern: str) -> bool:
    return pattern.lower() == "none" or file_patterns.is_per_task(pattern) or file_patterns.is_per_node(pattern)

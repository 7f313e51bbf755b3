"""Fills in the patterns, such as `%x-%j.out`, that name the input and output files of Slurm's jobs and steps."""

import contextlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

_SYMBOL = re.compile(r"%(?:%|([0-9]*)([AabJjNnstux])|([0-9]+))")
_WIDEST = 10
_NO_INDEX = 4294967294
"""What Slurm writes for `%a` in a job that is no member of an array."""


class Names(NamedTuple):
    """Holds what the symbols of a pattern stand for."""

    job_id: str
    name: str
    user: str
    node: str | None
    """None leaves `%N` as it is, for a job that has no node yet."""
    array_job_id: str | None = None
    array_index: int | None = None
    step: int | None = None
    """None stands for the batch script."""
    node_index: int = 0
    task: int = 0

    @classmethod
    def of(cls, environ: Mapping[str, str], *, step: int | None = None, node_index: int = 0, task: int = 0) -> "Names":
        """Reads the names from a job's variables."""
        index = environ.get("SLURM_ARRAY_TASK_ID", "")
        return cls(
            environ.get("SLURM_JOB_ID", ""),
            environ.get("SLURM_JOB_NAME", ""),
            environ.get("SLURM_JOB_USER", ""),
            environ.get("SLURMD_NODENAME"),
            environ.get("SLURM_ARRAY_JOB_ID"),
            int(index) if index.isdecimal() else None,
            step,
            node_index,
            task,
        )


def default_output(is_array: bool) -> str:
    return "slurm-%A_%a.out" if is_array else "slurm-%j.out"


def expand(pattern: str, names: Names) -> str:
    """Returns the path that a pattern stands for. A backslash anywhere in it turns all its symbols off."""
    if pattern.lower() == "none":
        return os.devnull
    if "\\" in pattern:
        return re.sub(r"\\(\\?)", r"\1", pattern)
    index = _NO_INDEX if names.array_index is None else names.array_index
    numbers = {"A": names.array_job_id or names.job_id, "a": index, "b": index % 10, "j": names.job_id}
    numbers |= {"J": names.job_id, "n": names.node_index, "s": names.step, "t": names.task}
    texts = {"N": names.node or "%N", "u": names.user, "x": _as_one_name(names.name)}
    texts |= {"s": "batch"} if names.step is None else {}

    def filled(found: re.Match[str]) -> str:
        width, letter, stray_width = found.groups()
        if letter is None:
            return stray_width or "%"
        if letter in texts:
            return texts[letter]
        number = str(numbers[letter]).zfill(min(int(width.lstrip("0")[:3] or 0), _WIDEST))
        return f"{number}.{names.step}" if letter == "J" and names.step is not None else number

    return _SYMBOL.sub(filled, pattern)


def is_per_task(pattern: str) -> bool:
    """Tells whether each task of a step gets a file of its own."""
    return "t" in _letters_in(pattern)


def is_per_node(pattern: str) -> bool:
    """Tells whether each node of a step gets a file of its own."""
    return not _letters_in(pattern).isdisjoint("nN")


def open_output(path: str, append: bool) -> int:
    """Opens an output file, and makes its folders if they are missing.

    Even a file that is emptied is then appended to, so that several writers do not overwrite each other.
    """
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOCTTY | (0 if append else os.O_TRUNC)
    with contextlib.suppress(FileNotFoundError):
        return os.open(path, flags, 0o666)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return os.open(path, flags, 0o666)


def _letters_in(pattern: str) -> set[str]:
    return set() if "\\" in pattern else {letter for _, letter, _ in _SYMBOL.findall(pattern)}


def _as_one_name(text: str) -> str:
    """Keeps a job's name from leading into another folder."""
    return "_" * len(text) if text in (".", "..") else text.replace("/", "_")

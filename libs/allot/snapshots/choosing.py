"""Chooses the files of a project that its snapshot holds, and those that it leaves out."""

import contextlib
import json
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from allot.snapshots.credentials import holds_credentials
from allot.snapshots.git import git
from allot_protocol.files.archives import FENCE

_OF_NO_USE = re.compile(
    rf"(.*/)?(__pycache__|\.(mypy|pytest|ruff)_cache|\.hypothesis|\.ipynb_checkpoints|\.DS_Store|{FENCE}[^/]*)(/.*)?"
)
_NEVER_PACKED = re.compile(rf"(.*/)?(__pycache__|{FENCE}[^/]*)/.*")


class Choice(NamedTuple):
    """The paths of a project, split into those that a snapshot holds and those that it leaves out."""

    packed: set[str]
    ignored: set[str]
    """A folder that is ignored as a whole stands for all that is in it."""
    credentials: set[str]
    """The files with credentials that git neither tracks nor ignores."""


def own_folder_of_a_job(folder: Path) -> Path | None:
    """Return the top of the job's workspace that a folder lies in, if any. Other nodes may not see that folder."""
    is_in_a_job = os.environ.get("ALLOT_CHECKPOINT_DIR")
    return top if is_in_a_job and folder.is_relative_to(top := _of_this_job("work").resolve()) else None


def choose(top: Path, *, is_repository: bool) -> Choice:
    """Sort a project's files into packed and left out. A symbolic link is always packed, to lead where it does now."""
    choice = Choice(set(), set(), set())
    if is_repository:
        _add_repository(choice, top, "")
    else:
        _add_folder(choice, top)
    links = {path for path in choice.ignored if (top / path).is_symlink()}
    ignored = {path for path in choice.ignored - links if not _OF_NO_USE.fullmatch(path)}
    outermost = {path for path in ignored if ignored.isdisjoint(map(str, Path(path).parents))}
    packed = {path for path in choice.packed if not _NEVER_PACKED.fullmatch(path)}
    return Choice(
        packed | {path for path in links if ignored.isdisjoint(map(str, Path(path).parents))},
        outermost,
        choice.credentials,
    )


def _of_this_job(name: str) -> Path:
    return Path(os.environ["ALLOT_CHECKPOINT_DIR"]).with_name(name)


def _add_repository(choice: Choice, top: Path, below: str, *options: str) -> None:
    """Add a repository's files, with those of its submodules and of repositories that merely lie in it."""

    def listed(*which: str) -> list[str]:
        entries = git(top / below, *options, "ls-files", "-z", "--exclude-standard", *which) or b""
        return [os.fsdecode(entry).rstrip("/") for entry in entries.split(b"\0") if entry]

    choice.ignored.update(below + path for path in listed("--others", "--ignored", "--directory") if path != ".")
    for entry in listed("--cached", "--others", "-t"):
        is_untracked, path = entry.startswith("?"), below + entry[2:]
        if os.path.lexists(top / path / ".git") and not (top / path).is_symlink():
            _add_repository(choice, top, f"{path}/")
        elif is_untracked and holds_credentials(top, path):
            choice.credentials.add(path)
        else:
            choice.packed.add(path)
    for path in listed("--others", "--directory"):
        choice.packed.update(_empty_folders(top, below + path, choice.ignored))


def _empty_folders(top: Path, below: str, ignored: set[str]) -> Iterator[str]:
    """Yield the empty folders, which git does not list but a program may expect."""
    for folder, folders, files in os.walk(top / below) if not (top / below).is_symlink() else ():
        path = os.path.relpath(folder, top)
        if path in ignored or path.endswith(".git") or _OF_NO_USE.fullmatch(path):
            folders.clear()
        elif not (folders or files or path == "."):
            yield path


def _add_folder(choice: Choice, top: Path) -> None:
    """Add the files of a folder that is no repository. Any .gitignore in it still holds."""
    with tempfile.TemporaryDirectory() as empty:
        git(top, "init", "--quiet", "--bare", empty)
        _add_repository(choice, top, "", f"--git-dir={empty}", "--work-tree=.")
    if top == own_folder_of_a_job(top):
        # Git knew better what to take when this job's own snapshot was made.
        with contextlib.suppress(OSError, ValueError):
            note = json.loads(_of_this_job(".allot.json").read_bytes())
            tracked, left_out = set(note["snapshot"] or ()), choice.packed.intersection(note.get("left_out", ()))
            choice.packed.update(tracked)
            choice.packed.difference_update(left_out)
            choice.ignored.update(left_out)
            choice.credentials.difference_update(tracked)

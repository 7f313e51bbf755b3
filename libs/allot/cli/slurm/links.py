"""Puts Slurm's commands in a folder, as links to one launcher that names this Python."""

import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import allot
from allot.cli.slurm.programs import PROGRAMS
from allot.errors import AllotError

LAUNCHER = ".allot-slurm"
_MARK = "# Runs the Slurm command by whose name it is called. `allot slurm link` writes this file."
_LONGEST_FIRST_LINE = 255
"""Linux reads no more of a script's first line."""


def make_links(folder: Path, credentials: Path | None = None) -> None:
    """Make the folder and the links, or bring them up to date. If a name is taken by anything else, change nothing.

    `credentials` is a file that signs the commands in, even where a script has cleared its variables.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if taken := [name for name in (LAUNCHER, *PROGRAMS) if _is_foreign(folder / name)]:
            cause = f"{folder} already has {', '.join(taken)}, which Allot did not put there"
            raise AllotError(f"{cause}. Choose another folder, and put it earlier on PATH.")
        _write_launcher(folder, credentials)
        for name in PROGRAMS:
            try:
                (folder / name).symlink_to(LAUNCHER)
            except FileExistsError:
                continue
    except OSError as error:
        raise AllotError(f"Cannot write to {folder}: {error.strerror}. Choose a folder of your own.") from None


def found_instead(path: str) -> list[Path]:
    """Return the programs other than Allot's that a shell with this PATH would run for Slurm's commands."""
    found = (shutil.which(name, path=path) for name in PROGRAMS)
    return [Path(each) for each in found if each and not _is_launcher(Path(each))]


def _is_foreign(path: Path) -> bool:
    if path.is_symlink():
        return path.readlink() != Path(LAUNCHER)
    return path.exists() and not (path.name == LAUNCHER and _is_launcher(path))


def _is_launcher(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return _MARK.encode() in file.read(1024)
    except OSError:
        return False


def _write_launcher(folder: Path, credentials: Path | None) -> None:
    """Replace the launcher in one step, since a command may be starting from it."""
    packages = str(Path(allot.__file__).parent.parent)
    program = f"import sys\nsys.path.append({packages!a})\nfrom allot.cli.slurm.main import main\nmain(sys.argv)\n"
    if credentials:
        program = f"import os\nos.environ.setdefault('ALLOT_CREDENTIALS', {str(credentials)!a})\n{program}"
    content = os.fsencode(f"{_first_line()}\n{_MARK}\n{program}")
    launcher = folder / LAUNCHER
    if os.access(launcher, os.X_OK) and launcher.read_bytes() == content:
        return
    descriptor, draft = tempfile.mkstemp(prefix=LAUNCHER, dir=folder)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            os.fchmod(descriptor, 0o755)
        Path(draft).replace(launcher)
    finally:
        Path(draft).unlink(missing_ok=True)


def _first_line() -> str:
    """Name this Python, with flags that keep a user's PYTHONPATH, PYTHONHOME and locale from reaching it.

    No shell may stand in between, since dash drops the functions that bash exports, such as `module`.
    """
    python = sys.executable
    line = f"#!/usr/bin/env -S {shlex.quote(python)} -EPXutf8" if len(python.split()) > 1 else f"#!{python} -EPXutf8"
    if len(os.fsencode(line)) > _LONGEST_FIRST_LINE:
        raise AllotError(f"The path {python} is too long for a script's first line. Install Allot at a shorter one.")
    return line

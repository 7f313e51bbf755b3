"""Asks git about a project."""

import os
import subprocess
from pathlib import Path

from allot.errors import AllotError


def repository_of(folder: Path) -> Path | None:
    """Return the top of the git repository that a folder is part of.

    A folder that git ignores is part of none. A repository that holds the home folder keeps dotfiles, and is none.
    """
    if not any(os.access(each / ".git", os.F_OK) for each in (folder, *folder.parents)):
        return None
    top = Path(os.fsdecode(git(folder, "rev-parse", "--show-toplevel") or b"").removesuffix("\n"))
    is_ignored = top != folder and git(folder, "check-ignore", "--quiet", ".", may_fail=True) is not None
    return None if is_ignored or Path.home().resolve().is_relative_to(top) else top


def git(folder: Path, *arguments: str, may_fail: bool = False, given: bytes = b"") -> bytes | None:
    """Run git in a folder and return its output. A failure raises, or with `may_fail` returns None."""
    try:
        done = subprocess.run(["git", "--no-optional-locks", *arguments], cwd=folder, input=given, capture_output=True)
    except FileNotFoundError:
        raise AllotError("A snapshot needs git, which is not installed. Install it, or use --workdir.") from None
    if done.returncode and not may_fail:
        said = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise AllotError(f"Git cannot list the files of {folder} ({said}). Mend that, or use --workdir.")
    return None if done.returncode else done.stdout

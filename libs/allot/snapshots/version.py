"""Builds a minimal `.git` folder, from which a project that is built on a node can work out its version.

It has the commits since the last tag, that tag, and the names of the tracked files. It has no file's content and none
of the repository's settings.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from allot.snapshots.git import git

_DYNAMIC_VERSION = re.compile(rb"dynamic\s*=\s*\[[^]]*[\"']version[\"']|use_scm_version|versioneer|dynamic-versioning")


def comes_from_git(top: Path, paths: Iterable[str]) -> bool:
    """Tell whether any package of the project leaves its version to be worked out when it is built."""
    files = (top / path for path in paths if path.rpartition("/")[2] in ("pyproject.toml", "setup.py"))
    return any(file.is_file() and _DYNAMIC_VERSION.search(file.read_bytes()) for file in files)


def shallow_repository(top: Path, into: Path) -> dict[str, Path]:
    """Make the minimal repository in `into`, and return its files by their paths in a snapshot."""

    def lines(*arguments: str, given: Iterable[str] = ()) -> list[str]:
        return os.fsdecode(git(top, *arguments, given="\n".join(given).encode(), may_fail=True) or b"").splitlines()

    head, tags = lines("rev-parse", "HEAD")[0], lines("describe", "--tags", "--abbrev=0")
    bases = [commit for tag in tags for commit in lines("rev-parse", f"refs/tags/{tag}^{{commit}}")]
    ends = bases
    while True:
        parents = {line.split()[0]: line.split()[1:] for line in lines("rev-list", "--parents", head, "--not", *ends)}
        edge = {*ends, *(each for commits in parents.values() for each in commits)} - parents.keys()
        if edge == set(ends):
            break
        # A branch that forked before the tag needs its fork, or the distance to the tag would change.
        ends = lines("merge-base", "--octopus", *edge)
    references = lines(
        "for-each-ref",
        "--format=%(objectname) %(refname)",
        *(f"--points-at={each}" for each in bases or [head]),
        "refs/tags",
    )
    trees = [
        *lines("rev-parse", f"{head}^{{tree}}"),
        *lines("ls-tree", "-r", "-d", "--format=%(objecttype) %(objectname)", head),
    ]
    objects = {*parents, *ends, *(line.split()[0] for line in references)}
    objects |= {line.split()[-1] for line in trees if not line.startswith("commit")}

    git(into, "init", "--quiet", "--template=")
    pack = git(
        top,
        "pack-objects",
        "--quiet",
        "--threads=1",
        "--stdout",
        given="".join(f"{each}\n" for each in sorted(objects)).encode(),
    )
    git(into, "index-pack", "--stdin", given=pack or b"")
    roots = [commit for commit, earlier in parents.items() if not earlier]
    texts = {
        "HEAD": [head],
        "packed-refs": references,
        "shallow": sorted([*ends, *roots]) if ends else [],
        "refs/.keep": [],
    }
    for name, content in texts.items():
        (into / ".git" / name).write_bytes(os.fsencode("".join(f"{line}\n" for line in content)))
    if not ends:
        (into / ".git/shallow").unlink()
    git(into, "read-tree", head)
    files = [file for file in sorted(into.glob(".git/**/*")) if file.is_file()]
    for file in files:
        os.utime(file, (0, 0))  # So that an unchanged project gives the same snapshot.
    return {str(file.relative_to(into)): file for file in files}

"""Packs the files that git does not ignore, and uploads them unless the site has them already."""

import contextlib
import gzip
import json
import os
import re
import stat
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from allot.connection import Connection
from allot.errors import AllotError
from allot_protocol.archives import MOST_FILES_IN_A_SNAPSHOT, ArchiveError, digest_of, pack
from allot_protocol.jobs import SnapshotState
from allot_protocol.specs import Snapshot
from allot_protocol.units import parse_size, readable_size

Progress = Callable[[str, int, int], None]
"""What is being done, how many bytes of it are done, and of how many."""


_PIECE = 2**18


def repository_of(folder: Path) -> Path | None:
    """The top of the repository that it is part of. A folder that git ignores is part of none."""
    if not any(os.access(each / ".git", os.F_OK) for each in (folder, *folder.parents)):
        return None
    top = Path(os.fsdecode(_git(folder, "rev-parse", "--show-toplevel") or b"").removesuffix("\n"))
    is_ignored = top != folder and _git(folder, "check-ignore", "--quiet", ".", may_fail=True) is not None
    return None if is_ignored else top


def own_folder_of_a_job(folder: Path) -> Path | None:
    """The top of the workspace that it lies in, such as a session's, which other nodes may not see."""
    checkpoint = os.environ.get("ALLOT_CHECKPOINT_DIR")
    return top if checkpoint and folder.is_relative_to(top := Path(checkpoint).resolve().with_name("work")) else None


def left_out(folder: Path) -> list[str]:
    """The first few things that git ignores."""
    options = ("--others", "--ignored", "--exclude-standard", "--directory")
    listed = _git(top, "ls-files", "-z", *options, may_fail=True) if (top := repository_of(folder)) else None
    paths = (os.fsdecode(each) for each in (listed or b"").split(b"\0") if each)
    return sorted((path for path in paths if not re.search("cache|allot-outputs", path)), key=len)[:5]


def take_snapshot(
    api: Connection, folder: Path, progress: Progress = lambda *_: None, *, is_dry: bool = False
) -> Snapshot:
    if not (folder := folder.resolve()).is_dir():
        raise AllotError(f"There is no folder {folder} to take a snapshot of. Check the path.")
    top = (repository := repository_of(folder)) or own_folder_of_a_job(folder) or folder
    sizes = _sizes(top, _files_in_repository(top) if repository else _files_outside_git(top))
    _check_size(sizes, top, parse_size(api.request("GET", "/site").json()["limits"]["snapshot_size"]))
    if is_dry:
        return Snapshot(digest="0" * 64)
    with tempfile.TemporaryFile() as archive:
        digest = _pack(top, sizes, archive, progress)
        if not api.call(SnapshotState, "GET", f"/snapshots/{digest}").stored:
            api.request("PUT", f"/snapshots/{digest}", lambda: _pieces(archive, progress))
    commit = repository and _git(top, "rev-parse", "--verify", "--quiet", "HEAD", may_fail=True)
    return Snapshot(
        digest=digest,
        folder="/".join(folder.relative_to(top).parts),
        commit=commit.decode().strip() if commit else None,
        modified=bool(commit and _git(top, "status", "--porcelain", "--untracked-files=normal")),
    )


def _files_in_repository(top: Path, *options: str) -> Iterator[str]:
    """With those of its submodules, and of repositories that merely lie in it."""
    listed = _git(top, *options, "ls-files", "-z", "--cached", "--others", "--exclude-standard") or b""
    for path in {os.fsdecode(each).rstrip("/") for each in listed.split(b"\0") if each}:
        if (top / path / ".git").exists() and not (top / path).is_symlink():
            yield from (f"{path}/{below}" for below in _files_in_repository(top / path))
        elif "__pycache__" not in path.split("/"):
            yield path


def _files_outside_git(top: Path) -> Iterator[str]:
    """Any .gitignore there still holds."""
    with tempfile.TemporaryDirectory() as empty:
        _git(top, "init", "--quiet", "--bare", empty)
        yield from _files_in_repository(top, f"--git-dir={empty}", "--work-tree=.")
    if top == own_folder_of_a_job(top):
        # Its own snapshot may have had files that were tracked in spite of a .gitignore.
        with contextlib.suppress(OSError, ValueError):
            yield from json.loads(top.with_name(".allot.json").read_bytes())["snapshot"] or ()


def _sizes(top: Path, paths: Iterator[str]) -> dict[str, int]:
    sizes = {}
    for path in sorted(set(paths)):
        # Git goes on listing a file that was deleted, or whose folder has become a link.
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            facts = (top / path).lstat()
            is_behind_a_link = any(str(parent) in sizes for parent in Path(path).parents)
            if (stat.S_ISREG(facts.st_mode) or stat.S_ISLNK(facts.st_mode)) and not is_behind_a_link:
                sizes[path] = facts.st_size
    return sizes


def _check_size(sizes: dict[str, int], top: Path, limit: int) -> None:
    remedy = "Name them in .gitignore, after `git rm --cached` if they are tracked, or run in place with --workdir."
    if len(sizes) > MOST_FILES_IN_A_SNAPSHOT:
        most = Counter(path.partition("/")[0] for path in sizes).most_common(5)
        lines = "".join(f"\n{files:>12,}  {name}" for name, files in most)
        cause = f"{top} holds {len(sizes):,} files, and a snapshot at most {MOST_FILES_IN_A_SNAPSHOT:,}."
        raise AllotError(f"{cause} Most are in:{lines}\n{remedy}")
    if (total := sum(sizes.values())) > limit:
        folders = Counter[str]()
        for path, size in sizes.items():
            folders[path.partition("/")[0] + "/"] += size if "/" in path else 0
        largest = [*(+folders).most_common(3), *Counter(sizes).most_common(8)]
        lines = "".join(f"\n{readable_size(size):>12}  {path}" for path, size in largest if size > total // 100)
        cause = f"{top} holds {readable_size(total)}, and a snapshot at most {readable_size(limit)}."
        raise AllotError(f"{cause} The largest:{lines}\n{remedy}")


def _pack(top: Path, sizes: dict[str, int], archive: IO[bytes], progress: Progress) -> str:
    done, total = 0, sum(sizes.values())
    try:
        with gzip.GzipFile("", "wb", compresslevel=3, fileobj=archive, mtime=0) as zipped:
            for piece in pack(top, list(sizes), by_content=True):
                progress("Packing", min(total, done := done + zipped.write(piece)), total)
    except (ArchiveError, OSError) as error:
        raise AllotError(
            f"Cannot take a snapshot of {top}: {error}. Try again, or name the file in .gitignore."
        ) from None
    return digest_of(archive)


def _pieces(archive: IO[bytes], progress: Progress) -> Iterator[bytes]:
    total = archive.seek(0, os.SEEK_END)
    archive.seek(0)
    while piece := archive.read(_PIECE):
        yield piece
        progress("Uploading", archive.tell(), total)


def _git(folder: Path, *arguments: str, may_fail: bool = False) -> bytes | None:
    try:
        done = subprocess.run(["git", "--no-optional-locks", *arguments], cwd=folder, capture_output=True)
    except FileNotFoundError:
        raise AllotError("A snapshot needs git, which is not installed. Install it, or use --workdir.") from None
    if done.returncode and not may_fail:
        said = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise AllotError(f"Git cannot list the files of {folder} ({said}). Mend that, or use --workdir.")
    return None if done.returncode else done.stdout

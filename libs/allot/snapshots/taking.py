"""Packs a project's files, and uploads them unless the site has them already."""

import contextlib
import gzip
import json
import os
import stat
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from allot.errors import AllotError
from allot.snapshots import version
from allot.snapshots.choosing import Choice, choose, own_folder_of_a_job
from allot.snapshots.editables import editable_installs
from allot.snapshots.git import git, repository_of
from allot.transport.link import Link
from allot_protocol.base.units import parse_size, readable_size
from allot_protocol.files.archives import (
    MOST_FILES_IN_A_SNAPSHOT,
    ArchiveError,
    destination_of,
    digest_of,
    pack_snapshot,
)
from allot_protocol.runtime.manifest import Manifest
from allot_protocol.views.job_fields import SnapshotView
from allot_protocol.views.jobs import SnapshotState

Progress = Callable[[str, int, int], None]
"""A callback for a transfer. It gets what is being done, how many bytes of it are done, and their total."""

_PIECE = 2**18
_MOST_LEFT_OUT = 100_000
_CLOCK_ERROR_SECONDS = 5


async def take_snapshot(
    link: Link,
    folder: Path,
    spec: Mapping[str, Any],
    tell: Callable[[str], None],
    progress: Progress = lambda *_: None,
    *,
    is_dry: bool = False,
) -> SnapshotView:
    """Pack the project that a folder lies in, and upload it over a link that blocks.

    `spec` is the job that is to run in it. `tell` gets what its owner should know.
    """
    if not (folder := folder.resolve()).is_dir():
        raise AllotError(f"There is no folder {folder} to take a snapshot of. Check the path.")
    top = (repository := repository_of(folder)) or own_folder_of_a_job(folder) or folder
    choice = choose(top, is_repository=bool(repository))
    sizes = _sizes(top, choice.packed)
    settings = await link.call(dict, "GET", "/site")  # Its model would need pydantic.
    _check_size(sizes, top, parse_size(settings["limits"]["snapshot_size"]))
    manifest = _manifest(top, choice, spec)
    if names := sorted(choice.credentials):
        listed = ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if names[5:] else "")
        tell(f"Untracked credentials are not uploaded: {listed}. The job reads them where its node sees this folder.")
    if is_dry:
        return SnapshotView(digest="0" * 64)
    # A file from the future would make every later edit look old.
    times, now = [(top / path).lstat().st_mtime for path in sizes], time.time()
    changed_at = max((each for each in times if 0 < each < now + _CLOCK_ERROR_SECONDS), default=0)
    commit = repository and git(top, "rev-parse", "--verify", "--quiet", "HEAD", may_fail=True)
    with tempfile.TemporaryFile() as archive, tempfile.TemporaryDirectory() as scratch:
        sources = {path: _source(top, path, Path(scratch, str(number))) for number, path in enumerate(sizes)}
        if commit and spec.get("environment") == "uv" and version.comes_from_git(top, sizes):
            sources |= version.shallow_repository(top, Path(scratch))
        digest = _pack(top, pack_snapshot(sources, manifest), sum(sizes.values()), archive, progress)
        if not (await link.call(SnapshotState, "GET", f"/snapshots/{digest}")).stored:
            await link.request("PUT", f"/snapshots/{digest}", lambda: _pieces(archive, progress))
    return SnapshotView(
        digest=digest,
        folder="/".join(folder.relative_to(top).parts),
        commit=commit.decode().strip() if commit else None,
        modified=bool(commit and git(top, "status", "--porcelain", "--untracked-files=normal")),
        origin=str(top),
        changed_at=changed_at,
    )


def _manifest(top: Path, choice: Choice, spec: Mapping[str, Any]) -> str:
    """Return the JSON that tells a node about ignored files and editable installs, or nothing if there are none."""
    if len(left_out := sorted(choice.ignored | choice.credentials)) > _MOST_LEFT_OUT:
        cause = (
            f"Git ignores {len(left_out):,} files of {top} one by one, and a snapshot names at most {_MOST_LEFT_OUT:,}."
        )
        raise AllotError(f"{cause} Ignore their folder as a whole, or run in place with --workdir.")
    manifest = Manifest(left_out=left_out)
    if path := ((spec.get("inherited_env") or {}) | (spec.get("env") or {})).get("PATH"):
        program = str(next(iter(spec.get("command", ())), "python"))
        manifest.python_path, manifest.python_modules = editable_installs(top, program, path, choice.ignored)
    said = {name: value for name, value in vars(manifest).items() if value}
    return json.dumps(said) if said else ""


def _source(top: Path, path: str, stand_in: Path) -> Path:
    """Return the file to pack. A symbolic link is replaced by one that leads to the same place from any copy."""
    if not (top / path).is_symlink():
        return top / path
    stand_in.symlink_to(destination_of(top, path))
    return stand_in


def _sizes(top: Path, paths: set[str]) -> dict[str, int]:
    sizes = {}
    for path in sorted(paths):
        # Git goes on listing a file that was deleted, or whose folder has become a link.
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            facts = (top / path).lstat()
            is_behind_a_link = any(str(parent) in sizes for parent in Path(path).parents)
            if (stat.S_ISREG(facts.st_mode) or stat.S_ISLNK(facts.st_mode)) and not is_behind_a_link:
                sizes[path] = facts.st_size
            elif stat.S_ISDIR(facts.st_mode) and not is_behind_a_link and not any((top / path).iterdir()):
                sizes[path] = 0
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


def _pack(top: Path, pieces: Iterator[bytes], total: int, archive: IO[bytes], progress: Progress) -> str:
    done = 0
    try:
        with gzip.GzipFile("", "wb", compresslevel=3, fileobj=archive, mtime=0) as zipped:
            for piece in pieces:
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

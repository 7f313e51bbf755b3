"""Lets a job read the files that its snapshot left out, where the node sees the folder that it was taken of.

The job's copy gets real folders, so that what it writes there is its own. Files are copied within a budget, the newest
first, since those are the likeliest to be written again. The rest are links into a view of the origin.
"""

import contextlib
import os
import re
import shutil
import stat
from collections import deque
from collections.abc import Iterable
from pathlib import Path

from allot_agent.errands.folders import FolderState
from allot_agent.errands.replica import Replica
from allot_agent.errands.workspace import notices, origin_view, overlay_layer
from allot_agent.supervisor.child import make_own_folder
from allot_protocol.files.archives import FENCE, destination_of, list_folder
from allot_protocol.wire.replicas import Kind

COPIED_BYTES, OPENED_ENTRIES = 512 * 2**20, 5000
"""These bound what is copied. A folder with more entries than are left of the bound is linked as a whole."""

_ONLY_READ = ("allot-outputs", "node_modules")
_IN_A_VIEW = re.compile(r"/.*?/(?P<job>[0-9]+)\.origin/project/(?P<path>.+)", re.DOTALL)
_MARKS_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")


def bring(paths: Iterable[str], origin: Path, seen_at: Path, copy: Path) -> list[str]:
    """Copies or links these paths from the origin into the job's copy, and returns those that cannot be read.

    What the copy already has stays. Call it as the job's owner.
    """
    unseen, files = [], []
    entries_left, queue = OPENED_ENTRIES, deque((path, True) for path in paths)
    while queue:
        path, is_named = queue.popleft()
        source, target = origin / path, copy / path
        try:
            facts = source.lstat()
            target.parent.mkdir(parents=True, exist_ok=True)
            if stat.S_ISDIR(facts.st_mode):
                if target.is_dir() and not target.is_symlink():  # As when the job has written there before.
                    names = _entries(source, None)
                else:
                    names = None if _is_only_read(source) else _entries(source, None if is_named else entries_left)
                if names is None and not os.path.lexists(target):
                    target.symlink_to(seen_at / path)
                elif not target.is_symlink():
                    target.mkdir(exist_ok=True)
                    entries_left -= len(names or ())
                    queue.extend((f"{path}/{name}", False) for name in names or ())
            elif stat.S_ISLNK(facts.st_mode):
                target.symlink_to(destination_of(origin, path))
            elif not os.path.lexists(target):
                files.append((facts, path))
        except FileExistsError:
            continue
        except OSError:
            unseen += [path] if is_named else []
    _copy_or_link(files, origin, seen_at, copy)
    return unseen


def relink(replica: Replica, copy: Path, outputs: Iterable[str], writer: object) -> None:
    """Points links among restored outputs at this job's view of the origin.

    A link that a job has moved is among its outputs, and leads to that job's view on the node that it ran on.
    """
    for path in outputs:
        if (found := _into_a_view(copy / path)) and found["job"] == str(writer):
            (copy / path).unlink()
            (copy / path).symlink_to(replica.view / found["path"])


def protect_other_views(replica: Replica) -> list[str]:
    """Makes other jobs' views of the origin read-only for this one, and returns notices about that.

    A job that was submitted by another has links to that one's view, which is a plain link for all but that job.
    """
    by_view: dict[Path, list[str]] = {}
    with replica.as_its_owner():
        state = FolderState(replica.job_dir)
        for path in (
            path for path, facts in ((state.snapshot or {}) | state.left_out).items() if stat.S_ISLNK(facts[0])
        ):
            if found := _into_a_view(replica.folders[Kind.OUTPUTS] / path):
                by_view.setdefault(replica.view_of(found["job"]), []).append(path)
        others = [each for each in by_view if each != replica.view and os.access(each, os.X_OK, effective_ids=True)]
    for other in others:
        origin_view.protect(replica, other)
    return [notice for other in others for notice in notices.of_another_job(by_view[other], other)]


def make_writable(replica: Replica, origin: Path, env: dict[str, str]) -> list[str]:
    """Mounts an overlay, so that the job can change linked data without touching the original. Returns any notices."""
    copy = replica.folders[Kind.OUTPUTS]
    with replica.as_its_owner():
        linked = overlay_layer.links_to_the_view(replica, list_folder(copy)).items()
        readable = {
            str(path): str(seen) for path, seen in linked if os.access(copy / path, os.R_OK, effective_ids=True)
        }
        only_read = {seen for seen in readable.values() if _is_only_read(replica.view / seen)}
    if not (data := [path for path, seen in readable.items() if seen not in only_read]):
        return []
    make_own_folder(str(replica.cache), replica.account, "--cache-dir")
    with replica.as_its_owner():
        overlay_layer.make(replica)
    if not origin_view.open_overlay(replica, origin, only_read):
        return notices.linked(data, replica.view)
    with replica.as_its_owner():
        overlay_layer.mark_as_in_use(replica)
    env["ALLOT_OVERLAY"] = str(replica.view)
    return notices.of_one_replica(data) if replica.launch["replicas"] > 1 else []


def _copy_or_link(files: list[tuple[os.stat_result, str]], origin: Path, seen_at: Path, copy: Path) -> None:
    bytes_left = COPIED_BYTES
    for number, (facts, path) in enumerate(sorted(files, key=lambda file: -file[0].st_mtime)):
        if number < OPENED_ENTRIES and stat.S_ISREG(facts.st_mode) and facts.st_size <= bytes_left:
            with contextlib.suppress(PermissionError, FileNotFoundError):
                shutil.copy2(origin / path, copy / path)
                bytes_left -= facts.st_size
                continue
        (copy / path).symlink_to(seen_at / path)


def _into_a_view(link: Path) -> re.Match[str] | None:
    with contextlib.suppress(OSError):
        return _IN_A_VIEW.fullmatch(str(link.readlink()))
    return None


def _is_only_read(folder: Path) -> bool:
    return folder.name in _ONLY_READ or any(os.path.lexists(folder / mark) for mark in _MARKS_OF_AN_ENVIRONMENT)


def _entries(folder: Path, most: int | None) -> list[str] | None:
    """Returns the names in a folder, or None if there are more than `most`."""
    names: list[str] = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if most is not None and len(names) >= most:
                return None
            names += [] if entry.name == "__pycache__" or entry.name.startswith(FENCE) else [entry.name]
    return names

"""Turns what a job has written to linked data, which an overlay keeps in its upper layer, into outputs.

The layer counts among the job's outputs, and is moved there once the attempt has ended. Call these functions as the
job's owner.
"""

import contextlib
import os
import shutil
import stat
import time
from collections.abc import Iterator
from pathlib import Path

from allot_agent.errands import caches
from allot_agent.errands.folders import FolderState, discard, locked
from allot_agent.errands.replica import Replica
from allot_agent.errands.workspace import notices
from allot_protocol.files.archives import Listing, destination_of, list_folder
from allot_protocol.wire.replicas import Kind

_MARK = ".allot-layer-"
"""The job's folder has a link to each layer that has not been moved yet, and the link's name begins with this."""
_LONGEST_WAIT_SECONDS = 60


def make(replica: Replica) -> None:
    replica.layer.parent.parent.mkdir(exist_ok=True)
    with caches.hold(replica.layer.parent):
        for folder in (replica.layer, replica.layer.with_name("work")):
            folder.mkdir(parents=True, exist_ok=True)


def mark_as_in_use(replica: Replica) -> None:
    _own_mark(replica).symlink_to(replica.layer)


def over(outputs: Listing, replica: Replica) -> tuple[Listing, dict[str, Path]]:
    """Returns the listing of the outputs with the layer's files added, and where each of those really lies."""
    layer, listing, sources = list_folder(replica.layer), dict(outputs), {}
    files = [Path(path) for path, facts in layer.items() if not stat.S_ISDIR(facts[0])]
    renamed = _renamed(replica, outputs) if files else {}
    for path in files:
        place = _place_of(path, renamed)
        if _is_latest(replica, replica.layer, path, place):
            for folder in map(str, reversed(place.parents[:-1])):
                if folder not in listing or not stat.S_ISDIR(listing[folder][0]):
                    listing[folder], sources[folder] = [stat.S_IFDIR | 0o755, 0, 0], replica.layer
            listing[str(place)], sources[str(place)] = layer[str(path)], replica.layer / path
    return listing, sources


def move_to_outputs(replica: Replica) -> None:
    """Moves the layer into the outputs.

    A linked folder that the job has changed becomes a real one, with links to what it has left alone.
    """
    if _own_mark(replica).exists():
        with locked(replica.job_dir):
            if (
                state := FolderState(replica.job_dir)
            ).attempt == replica.attempt:  # Else the folder is a later attempt's.
                _move_all(replica, state, _own_mark(replica))


def wait_for_the_others(replica: Replica) -> list[str]:
    """Waits until the replicas that share the folder have moved their layers too. Returns the layers that are left."""
    give_up_at = time.monotonic() + _LONGEST_WAIT_SECONDS
    while True:
        with locked(replica.job_dir):
            marks = [each for each in _marks(replica, f"{replica.attempt}-*") if each != _own_mark(replica)]
            if not marks or time.monotonic() > give_up_at:
                return [f"{each.readlink()} on the node of replica {each.name.rpartition('-')[2]}" for each in marks]
        time.sleep(0.1)


def move_earlier(replica: Replica, state: FolderState) -> list[str]:
    """Moves the layers of attempts that handed nothing over, as when the node lost power.

    Hold the lock on the job's folder.
    """
    lost = []
    for mark in _marks(replica, "*"):
        if mark.exists():
            _move_all(replica, state, mark)
        else:
            lost.append(str(mark.readlink()))
            mark.unlink()
    return notices.layers_lost(lost)


def links_to_the_view(replica: Replica, outputs: Listing) -> dict[Path, Path]:
    """Finds the links among the outputs that lead into the view, and returns where in the origin each leads."""
    links = (Path(path) for path, facts in outputs.items() if stat.S_ISLNK(facts[0]))
    return {place: seen for place in links if (seen := _seen_at(replica, place))}


def _own_mark(replica: Replica) -> Path:
    return replica.job_dir / f"{_MARK}{replica.attempt}-{replica.number}"


def _marks(replica: Replica, pattern: str) -> list[Path]:
    return sorted(replica.job_dir.glob(_MARK + pattern))


def _move_all(replica: Replica, state: FolderState, mark: Path) -> None:
    layer = mark.readlink()
    changes = list(_changes(replica, layer))
    renamed = _renamed(replica, list_folder(replica.folders[Kind.OUTPUTS])) if changes else {}
    try:
        for path in changes:
            _move(replica, state, layer, path, _place_of(path, renamed))
    finally:
        state.save()
    mark.unlink()
    discard(layer.parent)


def _renamed(replica: Replica, outputs: Listing) -> dict[Path, Path]:
    """Returns the new place of each link that the job has moved, keyed by where it leads."""
    links = links_to_the_view(replica, outputs)
    return {seen: place for place, seen in links.items() if links.get(seen) != seen}


def _place_of(path: Path, renamed: dict[Path, Path]) -> Path:
    """Returns the path among its outputs at which the job sees a path of the layer."""
    return next((renamed[each] / path.relative_to(each) for each in (path, *path.parents) if each in renamed), path)


def _changes(replica: Replica, layer: Path) -> Iterator[Path]:
    """Yields the layer's files, its marks of removed files, and its new folders.

    Each folder comes before what is in it.
    """
    for top, folders, files in os.walk(layer):
        folder = Path(top).relative_to(layer)
        if folder.name == "__pycache__":
            folders.clear()
            continue
        if _is_opaque(Path(top)) or not (replica.view / folder).exists():
            yield folder
        yield from (folder / name for name in files)
        yield from (folder / name for name in folders if Path(top, name).is_symlink())


def _move(replica: Replica, state: FolderState, layer: Path, path: Path, place: Path) -> None:
    source, target = layer / path, replica.folders[Kind.OUTPUTS] / place
    mode = source.lstat().st_mode
    for folder in (*reversed(place.parents[:-1]), *([place] if stat.S_ISDIR(mode) else [])):
        _make_real(replica, state, folder)
    if stat.S_ISDIR(mode):
        for entry in list(target.iterdir()):
            if _seen_at(replica, place / entry.name) == path / entry.name:
                entry.unlink()
    elif not (stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
        if _seen_at(replica, place) == path:
            target.unlink()
    elif _is_latest(replica, layer, path, place):
        target.unlink(missing_ok=True)
        shutil.move(source, target)


def _is_latest(replica: Replica, layer: Path, path: Path, place: Path) -> bool:
    """Tells whether a file of the layer still counts.

    It does not if the job has since replaced the link that it wrote through.
    """
    if seen := _seen_at(replica, place):
        return seen == path
    target = replica.folders[Kind.OUTPUTS] / place
    if not os.path.lexists(target) or any(_seen_at(replica, folder) for folder in place.parents[:-1]):
        return True
    return target.lstat().st_mtime <= (layer / path).lstat().st_mtime


def _make_real(replica: Replica, state: FolderState, place: Path) -> None:
    folder = replica.folders[Kind.OUTPUTS] / place
    if seen := _seen_at(replica, place):
        folder.unlink()
    folder.mkdir(exist_ok=True)
    if seen and (origin := replica.visible_origin) and (origin / seen).is_dir():
        for entry in (origin / seen).iterdir():
            path = str(seen / entry.name)
            (folder / entry.name).symlink_to(
                destination_of(origin, path) if entry.is_symlink() else replica.view / path
            )
        # Those in a folder that the job has moved are outputs, since no other node would put them there.
        links = {f"{place}/{name}": facts for name, facts in list_folder(folder).items() if seen == place}
        state.left_out |= links
        if state.at_start:
            state.at_start[Kind.OUTPUTS] |= links


def _seen_at(replica: Replica, place: Path) -> Path | None:
    """Returns where in the origin a path of the outputs leads, if it is a link to the view."""
    with contextlib.suppress(OSError, ValueError):
        return (replica.folders[Kind.OUTPUTS] / place).readlink().relative_to(replica.view)
    return None


def _is_opaque(folder: Path) -> bool:
    """Tells whether a folder of the layer hides the origin's folder of that name, which the job has removed."""
    with contextlib.suppress(OSError):
        return os.getxattr(folder, "user.overlay.opaque") == b"y"
    return False

"""Lays out the folders above a job's own, which it reaches as `..`, `../..` and so on. Call these as its owner.

What lies in the same place above the snapshot's origin is linked there. What the job makes there stays where it is, and
counts among its outputs under another name.
"""

import contextlib
import itertools
import os
from collections.abc import Container
from pathlib import Path

from allot_agent.errands.folders import NAMES
from allot_agent.errands.replica import Replica
from allot_agent.supervisor.layout import folders_above, is_reserved, made_above
from allot_protocol.files.archives import Listing, list_folder, remove
from allot_protocol.runtime.manifest import PARENT
from allot_protocol.wire.replicas import Kind

MOST_NEIGHBOURS = 5000


def lay_out(replica: Replica, of_the_project: Container[str]) -> None:
    """Fills the folders anew, from outputs that have just been unpacked and from the origin's neighbours."""
    own, origin = replica.folders[Kind.OUTPUTS], replica.visible_origin
    real = origin.parents if origin else ()
    for folder, names in made_above(replica.launch):
        remove(Path(folder), names)
    for steps, top in reversed(list(enumerate(map(Path, folders_above(replica.launch)), 1))):
        for link in filter(Path.is_symlink, top.iterdir()):
            link.unlink()
        kept = _among_outputs(steps)
        for name in _names_in(own / kept, None):
            is_taken = os.path.lexists(top / name) or (top == replica.job_dir and is_reserved(name))
            if not (is_taken or name == PARENT or kept + name in of_the_project):
                (own / kept / name).rename(top / name)
        if kept.rstrip("/") not in of_the_project:
            with contextlib.suppress(OSError):
                (own / kept).rmdir()
        links = {name: each / name for each in real[steps - 1 : steps] for name in _names_in(each, MOST_NEIGHBOURS)}
        links.pop(".git", None)  # The copy has none of its own, so git would take that one for the project's.
        for name, target in links.items():
            with contextlib.suppress(FileExistsError):
                (top / name).symlink_to(target)
    with contextlib.suppress(FileExistsError):
        (replica.job_dir / NAMES[Kind.OUTPUTS]).symlink_to(own.relative_to(replica.job_dir))


def neighbours_of(origin: Path) -> list[Path]:
    """Lists what lies in each folder above the snapshot's origin."""
    return [folder / name for folder in origin.parents for name in _names_in(folder, MOST_NEIGHBOURS)]


def over(outputs: Listing, replica: Replica) -> tuple[Listing, dict[str, Path]]:
    """Returns the listing of the outputs with what the job has made above them, and where each of those really lies."""
    listing, sources = dict(outputs), {}
    for steps, (folder, names) in enumerate(made_above(replica.launch), 1):
        for path, facts in list_folder(Path(folder), names).items() if names else ():
            listing[name := _among_outputs(steps) + path], sources[name] = facts, Path(folder, path)
    return listing, sources


def gather(replica: Replica) -> None:
    """Moves what the job has made into its outputs folder, before that is set aside."""
    for steps, (folder, names) in enumerate(made_above(replica.launch), 1):
        for name in names:
            (kept := replica.folders[Kind.OUTPUTS] / _among_outputs(steps)).mkdir(parents=True, exist_ok=True)
            Path(folder, name).replace(kept / name)


def _among_outputs(steps: int) -> str:
    return f"{PARENT}/" * steps


def _names_in(folder: Path, most: int | None) -> list[str]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return [entry.name for entry in itertools.islice(entries, most)]
    return []

"""Unpacks a job's stored outputs or checkpoint on this machine."""

from collections.abc import Iterator
from pathlib import Path

from allot.errors import AllotError
from allot.snapshots.taking import Progress
from allot.transport.blocking import each_of
from allot.transport.link import Link
from allot_protocol.files.archives import ArchiveError, unpack
from allot_protocol.views.jobs import Files


def unpack_parts(link: Link, path: str, files: Files, into: Path, progress: Progress) -> list[Path]:
    """Download each replica's part over a link that blocks, and return the files that were written."""
    done, written = 0, dict[str, None]()

    def counted(pieces: Iterator[bytes]) -> Iterator[bytes]:
        nonlocal done
        for piece in pieces:
            progress("Fetching", done := done + len(piece), files.size)
            yield piece

    try:
        for replica in files.replicas if files.size else ():
            part = each_of(link.stream(f"{path}/{files.attempt}/{replica}", copy_number=files.copy_number))
            written |= dict.fromkeys(unpack(counted(part), into, may_remove=False).written)
    except (ArchiveError, OSError) as error:
        raise AllotError(f"Cannot unpack into {into}: {error}. Choose another folder.") from None
    return [into / each for each in written]


def check_is_empty(into: Path) -> None:
    """Refuse a folder in which a download could overwrite files."""
    if into.exists() and not (into.is_dir() and not any(into.iterdir())):
        raise AllotError(
            f"{into} is not empty. Name another folder, or overwrite its files with --force (force=True in Python)."
        )

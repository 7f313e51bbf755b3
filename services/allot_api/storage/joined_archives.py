"""Joins the archives of a gang's replicas into one, for those who download with a browser."""

import tarfile
from collections.abc import Iterable, Iterator
from typing import IO

_PIECE = 2**20


def joined(parts: Iterable[IO[bytes]]) -> Iterator[bytes]:
    """Yields one tar stream of the archives' entries in order, so that of two files with one name the later wins, as
    with `allot fetch`."""
    for part in parts:
        with part:
            if part.read(1):
                part.seek(0)
                yield from _entries(part)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _entries(part: IO[bytes]) -> Iterator[bytes]:
    piece = bytearray()
    with tarfile.open(fileobj=part, mode="r|*", bufsize=_PIECE, encoding="utf-8") as archive:
        for entry in archive:
            entry.pax_headers = {}  # They hold the part's global header, which only Allot reads.
            piece += entry.tobuf(tarfile.PAX_FORMAT, "utf-8")
            if entry.isreg() and (file := archive.extractfile(entry)):
                while data := file.read(_PIECE):
                    piece += data
                    if len(piece) >= _PIECE:
                        yield bytes(piece)
                        piece.clear()
                piece += bytes(-entry.size % tarfile.BLOCKSIZE)
    yield bytes(piece)

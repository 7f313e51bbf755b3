"""Packs and unpacks folders as tar streams, for snapshots, checkpoints and outputs.

Unpacking never writes outside its folder.
"""

import contextlib
import gzip
import hashlib
import io
import json
import os
import shutil
import stat
import tarfile
import zlib
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

Listing = dict[str, list[int]]
"""The mode, size and time of each path below a folder."""

MOST_FILES_IN_A_SNAPSHOT = 200_000
FENCE = ".allot-fence"
"""The prefix of the lock file that keeps two attempts of a job from writing at once. No archive includes it."""

_PIECE, _LONGEST_HEADER = 2**20, 2**24
_REMOVED, _MANIFEST = "ALLOT.removed", "ALLOT.manifest"
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class ArchiveError(Exception):
    """An archive is damaged, too large, or would write outside its folder."""


class ChangedError(ArchiveError):
    """A file changed while it was being packed."""


class Unpacked(NamedTuple):
    """The paths that unpacking an archive has changed."""

    written: list[str]
    """The files and links that were written."""
    removed: list[str]
    """The paths that the archive said to remove, whether or not they were there."""


def list_folder(root: Path, only: Container[str] | None = None) -> Listing:
    """Lists files, folders and links, each folder before its contents.

    `only` chooses among the names in `root` itself.
    """
    found: Listing = {}
    folders = [""] if root.is_dir() and not root.is_symlink() else []
    for folder in folders:
        with contextlib.suppress(FileNotFoundError), os.scandir(root / folder) as entries:
            for entry in entries if folder or only is None else (each for each in entries if each.name in only):
                with contextlib.suppress(FileNotFoundError):
                    facts, path = entry.stat(follow_symlinks=False), folder + entry.name
                    if stat.S_ISDIR(facts.st_mode) and entry.name != "__pycache__":
                        found[path] = [facts.st_mode, 0, 0]
                        folders.append(f"{path}/")
                    elif stat.S_ISREG(facts.st_mode) or stat.S_ISLNK(facts.st_mode):
                        found[path] = [facts.st_mode, facts.st_size, facts.st_mtime_ns]
    return found


def destination_of(top: Path, link: str) -> str:
    """Returns the target that a link needs in a copy of `top` to lead where it does now.

    A link to a place within `top` leads to the copy's own.
    """
    written, parent = str((top / link).readlink()), Path(link).parent
    if os.path.normpath(parent / written).split("/")[0] not in ("..", ""):
        return written
    place = Path(os.path.realpath(top / link))
    if place.is_relative_to(top):
        return os.path.relpath(place, top / parent)
    return written if written.startswith("/") else str(place)


def pack(sources: Mapping[str, Path], removed: Sequence[str] = ()) -> Iterator[bytes]:
    """Yields a tar stream of `sources`, which has the file to read for each path.

    It is empty if nothing is added or removed.
    """
    return _pack(sources, {_REMOVED: json.dumps(removed)} if removed else {}, False)


def pack_snapshot(sources: Mapping[str, Path], manifest: str) -> Iterator[bytes]:
    """Yields the tar stream of a snapshot, in which unchanged files always give the same bytes."""
    return _pack(sources, {_MANIFEST: manifest} if manifest else {}, True)


def manifest_of(file: IO[bytes]) -> str:
    """Returns the manifest in a snapshot's header, or "" if it has none."""
    file.seek(0)
    with _opened(iter(lambda: file.read(_PIECE), b"")) as (archive, _):
        return archive.pax_headers.get(_MANIFEST, "") if archive else ""


def _pack(sources: Mapping[str, Path], header: dict[str, str], is_snapshot: bool) -> Iterator[bytes]:
    if header:
        yield tarfile.TarInfo.create_pax_global_header(header)
    piece = bytearray()
    for path, source in sources.items():
        try:
            for data in _entry(source, path, is_snapshot):
                piece += data
                if len(piece) >= _PIECE:
                    yield bytes(piece)
                    piece.clear()
        except FileNotFoundError:
            raise ChangedError(f"{path} was removed while it was being read") from None
    if sources or header or is_snapshot:
        # A reader takes a global header only if an entry follows.
        yield bytes(piece) + (b"" if sources else _header(".", stat.S_IFDIR | 0o755)) + bytes(2 * tarfile.BLOCKSIZE)


def _entry(source: Path, path: str, is_snapshot: bool) -> Iterator[bytes]:
    facts = source.lstat()
    mode, time = facts.st_mode, facts.st_mtime
    if is_snapshot:
        # Parts of a second would take a second header for each file.
        mode, time = stat.S_IFMT(mode) | (0o755 if mode & stat.S_IXUSR else 0o644), int(time)
    if not stat.S_ISREG(mode):
        yield _header(path, mode, link=str(source.readlink()) if stat.S_ISLNK(mode) else "")
        return
    with source.open("rb") as file:
        yield _header(path, mode, left := facts.st_size, time)
        while left:
            if not (data := file.read(min(left, _PIECE))):
                raise ChangedError(f"{path} shrank while it was being read")
            left -= len(data)
            yield data
    yield bytes(-facts.st_size % tarfile.BLOCKSIZE)


def _header(path: str, mode: int, size: int = 0, time: float = 0, link: str = "") -> bytes:
    entry = tarfile.TarInfo(path)
    entry.type = tarfile.SYMTYPE if link else tarfile.DIRTYPE if stat.S_ISDIR(mode) else tarfile.REGTYPE
    entry.mode, entry.size, entry.mtime, entry.linkname = mode & 0o777, size, time, link
    return entry.tobuf(tarfile.PAX_FORMAT, "utf-8")


def digest_of(file: IO[bytes]) -> str:
    """Returns the file's SHA-256, and leaves the file at its start."""
    digest = hashlib.sha256()
    file.seek(0)
    while piece := file.read(_PIECE):
        digest.update(piece)
    file.seek(0)
    return digest.hexdigest()


def check_snapshot(file: IO[bytes], limit: int) -> None:
    """Raises `ArchiveError` for a snapshot that is too large, or that could not be unpacked safely."""
    size, not_folders = 0, set[tuple[str, ...]]()
    with _opened(iter(lambda: file.read(_PIECE), b"")) as (archive, _):
        for number, entry in enumerate(archive or ()):
            names, size = _names_of(entry), size + entry.size
            if size > limit or number >= MOST_FILES_IN_A_SNAPSHOT:
                raise ArchiveError(f"it holds over {limit:,} bytes or {MOST_FILES_IN_A_SNAPSHOT:,} files")
            if any(names[:depth] in not_folders for depth in range(len(names))):
                raise ArchiveError(f"{entry.name[:200]!r} lies behind a link")
            not_folders.update([] if entry.isdir() else [names])


def unpack(pieces: Iterable[bytes], root: Path, *, may_remove: bool = True, newer_than: float = 0) -> Unpacked:
    """Lays an archive, gzipped or not, over a folder.

    A file with a time replaces another only if it is `newer_than`.
    """
    root.mkdir(parents=True, exist_ok=True)
    written = []
    with _opened(pieces) as (archive, source):
        removed = json.loads(archive.pax_headers.get(_REMOVED, "[]")) if archive and may_remove else []
        remove(root, removed)
        for entry in archive or ():
            if names := _names_of(entry):
                with _parent_of(root, names) as parent:
                    if not (0 < entry.mtime <= newer_than and _is_a_file(parent, names[-1])):
                        _write(parent, names[-1], entry, source, may_remove)
                        written += [] if entry.isdir() else ["/".join(names)]
    return Unpacked(written, removed)


def remove(root: Path, paths: Iterable[str]) -> None:
    """Removes these paths below `root`, and follows no link."""
    for path in sorted(paths, reverse=True):
        with contextlib.suppress(ArchiveError), _parent_of(root, names := _split(path)) as parent:
            _remove(parent, names[-1], with_folders=True)


def _is_a_file(parent: int, name: str) -> bool:
    try:
        return stat.S_ISREG(os.stat(name, dir_fd=parent, follow_symlinks=False).st_mode)
    except FileNotFoundError:
        return False


def _write(parent: int, name: str, entry: tarfile.TarInfo, source: "_Forwards", may_remove: bool) -> None:
    if entry.isdir():
        if may_remove:
            _remove(parent, name, with_folders=False)
        with contextlib.suppress(FileExistsError):
            os.mkdir(name, entry.mode & 0o777 | 0o700, dir_fd=parent)
        return
    _remove(parent, name, with_folders=may_remove)
    if entry.issym():
        os.symlink(entry.linkname, name, dir_fd=parent)
        return
    with os.fdopen(
        os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, entry.mode & 0o777, dir_fd=parent), "wb"
    ) as file:
        for start in range(0, entry.size, _PIECE):
            if len(data := source.read(wanted := min(_PIECE, entry.size - start))) < wanted:
                raise ArchiveError("it is cut short")
            file.write(data)
    if entry.mtime:
        os.utime(name, (entry.mtime, entry.mtime), dir_fd=parent, follow_symlinks=False)


def _remove(parent: int, name: str, *, with_folders: bool) -> None:
    with contextlib.suppress(FileNotFoundError):
        if not stat.S_ISDIR(os.stat(name, dir_fd=parent, follow_symlinks=False).st_mode):
            os.unlink(name, dir_fd=parent)
        elif with_folders:
            shutil.rmtree(name, dir_fd=parent)


@contextlib.contextmanager
def _parent_of(root: Path, names: tuple[str, ...]) -> Iterator[int]:
    """Opens a path's parent folder one name at a time and through no link, so that no link can lead a write
    elsewhere."""
    if not names:
        raise ArchiveError("an entry has no name")
    folder = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for name in names[:-1]:
            with contextlib.suppress(FileExistsError):
                os.mkdir(name, 0o755, dir_fd=folder)
            if not stat.S_ISDIR(os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode):
                raise ArchiveError(f"{'/'.join(names)[:200]!r} lies behind a link or a file")
            above, folder = folder, os.open(name, _FOLDER, dir_fd=folder)
            os.close(above)
        yield folder
    finally:
        os.close(folder)


def _names_of(entry: tarfile.TarInfo) -> tuple[str, ...]:
    if entry.issparse() or entry.size < 0 or not (entry.isreg() or entry.isdir() or entry.issym()):
        raise ArchiveError(f"{entry.name[:200]!r} is not a plain file, a folder or a symbolic link")
    return _split(entry.name)


def _split(path: str) -> tuple[str, ...]:
    names = tuple(name for name in path.split("/") if name not in ("", "."))
    if path.startswith("/") or ".." in names or "\0" in path or len(path) > 4096:
        raise ArchiveError(f"{path[:200]!r} would lie outside its folder")
    return names


@contextlib.contextmanager
def _opened(pieces: Iterable[bytes]) -> Iterator[tuple[tarfile.TarFile | None, "_Forwards"]]:
    raw = io.BufferedReader(_Stream(pieces), _PIECE)
    start = raw.peek(2)[:2]
    source: Any = _Forwards(gzip.GzipFile(fileobj=raw) if start == b"\x1f\x8b" else raw)
    try:
        yield tarfile.TarFile(fileobj=source, encoding="utf-8") if start else None, source
    except (
        tarfile.TarError,
        gzip.BadGzipFile,
        zlib.error,
        EOFError,
        RecursionError,
        ValueError,
        OverflowError,
    ) as error:
        raise ArchiveError(f"it is not a whole tar archive ({error})") from None


class _Stream(io.RawIOBase):
    def __init__(self, pieces: Iterable[bytes]) -> None:
        self._pieces, self._left = filter(None, pieces), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._left = self._left or memoryview(next(self._pieces, b""))
        size = min(len(buffer), len(self._left))
        buffer[:size], self._left = self._left[:size], self._left[size:]
        return size


class _Forwards:
    """Gives `tarfile` what it needs of a stream that is read once, and keeps it from reading a huge header into
    memory."""

    def __init__(self, stream: io.BufferedIOBase) -> None:
        self._stream, self._position = stream, 0

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _LONGEST_HEADER:
            raise ArchiveError("one of its headers is too long")
        self._position += len(data := self._stream.read(size))
        return data

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        while self._position < position and self.read(min(_PIECE, position - self._position)):
            pass

"""Keeps logs, snapshots, checkpoints and outputs in a folder or an S3 bucket.

Each blob is there whole, or not at all.
"""

import contextlib
import io
import os
import secrets
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple
from urllib.parse import urlsplit

from allot_protocol.base.problems import ProblemError

LOGS, SNAPSHOTS, FILES = "logs", "snapshots", "files"
DRAFT = ".draft"


class BlobInfo(NamedTuple):
    """The size of a stored blob, and when it was written."""

    size: int
    written_at: int


class StoreUnavailableError(ProblemError):
    """A blob store cannot be reached at present."""

    def __init__(self, region: str | None, cause: str, check: str) -> None:
        """`region` is None for the site's own store. `check` is the remedy for an admin."""
        super().__init__(503, cause, f"Try again, or tell an admin: {check[0].lower()}{check[1:]}")
        self.region, self.check = region, check


class BlobStore(ABC):
    """The interface of a blob store.

    A key is like a relative path, and reading one that is not there raises `FileNotFoundError`.
    """

    region: str | None = None
    """The region that the store belongs to. It is None for the site's own store."""
    folder: Path
    spool: "FolderStore"
    """The folder in which logs grow and uploads gather, since a bucket takes only whole files."""

    def new_draft(self, key: str) -> Path:
        """Returns the path for a local file that is to be written and then `put` under this key."""
        return self.spool.prepare(key).with_name(f"{secrets.token_hex(8)}{DRAFT}")

    def try_out(self) -> None:
        self.write(key := f"{secrets.token_hex(8)}{DRAFT}", io.BytesIO(b"."))
        self.remove(key)

    def write(self, key: str, source: IO[bytes]) -> None:
        draft = self.new_draft(key)
        try:
            with draft.open("wb") as file:
                shutil.copyfileobj(source, file, 2**20)
            self.put(key, draft)
        finally:
            draft.unlink(missing_ok=True)

    @abstractmethod
    def put(self, key: str, draft: Path) -> None:
        """Stores a draft durably under a key. The draft may be gone afterwards."""

    @abstractmethod
    def read(self, key: str, offset: int, size: int) -> bytes: ...

    @abstractmethod
    def open(self, key: str) -> IO[bytes]: ...

    @abstractmethod
    def entry(self, key: str) -> BlobInfo | None: ...

    @abstractmethod
    def below(self, prefix: str) -> Iterator[tuple[str, BlobInfo]]:
        """Yields the keys under a prefix at any depth, each with its size and time."""

    @abstractmethod
    def remove(self, key: str) -> None: ...


class FolderStore(BlobStore):
    """A blob store in a folder."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.spool = folder, self

    def prepare(self, key: str) -> Path:
        """Returns the path of a key, after making the folders above it."""
        (path := self.folder / key).parent.mkdir(parents=True, exist_ok=True)
        return path

    def room(self) -> Any:
        """Returns the `free` and the `total` bytes of its disk."""
        return shutil.disk_usage(next(each for each in (self.folder, *self.folder.parents) if each.exists()))

    def put(self, key: str, draft: Path) -> None:
        _flush(draft)
        draft.replace(self.folder / key)
        _flush(draft.parent)

    def read(self, key: str, offset: int, size: int) -> bytes:
        with self.open(key) as file:
            return os.pread(file.fileno(), size, offset)

    def open(self, key: str) -> IO[bytes]:
        return (self.folder / key).open("rb")

    def entry(self, key: str) -> BlobInfo | None:
        try:
            facts = (self.folder / key).stat()
        except FileNotFoundError:
            return None
        return BlobInfo(facts.st_size, facts.st_mtime_ns // 1_000_000)

    def below(self, prefix: str) -> Iterator[tuple[str, BlobInfo]]:
        for parent, _, names in os.walk(self.folder / prefix, onerror=_unless_gone):
            for key in (Path(parent, name).relative_to(self.folder).as_posix() for name in names):
                if entry := self.entry(key):
                    yield key, entry

    def remove(self, key: str) -> None:
        (self.folder / key).unlink(missing_ok=True)


class BucketStore(BlobStore):
    """A blob store in an S3 bucket.

    It uses fsspec, which takes the credentials and the server from the usual AWS_* variables.
    """

    def __init__(self, spool: FolderStore, url: str) -> None:
        import fsspec

        self.region, self.folder, self.spool = spool.region, spool.folder, spool
        self._url, patience = url, {"connect_timeout": 3, "read_timeout": 30, "retries": {"max_attempts": 1}}
        self._files, root = fsspec.url_to_fs(url, use_listings_cache=False, config_kwargs=patience)
        self._root, self._files.retries = root.rstrip("/"), 2

    def try_out(self) -> None:
        self.spool.try_out()
        super().try_out()

    def put(self, key: str, draft: Path) -> None:
        draft.stat()  # Its being gone is no fault of the bucket's.
        with self._reaching(key, must_exist=False) as path:
            self._files.put_file(str(draft), path)

    def read(self, key: str, offset: int, size: int) -> bytes:
        if (entry := self.entry(key)) is None:
            raise FileNotFoundError(key)
        with self._reaching(key) as path:
            return (
                bytes(self._files.cat_file(path, start=offset, end=offset + size))
                if size and offset < entry.size
                else b""
            )

    def open(self, key: str) -> IO[bytes]:
        with self._reaching(key) as path:
            file: IO[bytes] = self._files.open(path, "rb", block_size=2**23)
            return file

    def entry(self, key: str) -> BlobInfo | None:
        with contextlib.suppress(FileNotFoundError), self._reaching(key) as path:
            return _entry(facts) if (facts := self._files.info(path))["type"] == "file" else None
        return None

    def below(self, prefix: str) -> Iterator[tuple[str, BlobInfo]]:
        with self._reaching(prefix, must_exist=False) as path:
            found = self._files.find(path, detail=True)
        return (
            (name.removeprefix(f"{self._root}/"), _entry(facts))
            for name, facts in found.items()
            if facts["type"] == "file"
        )

    def remove(self, key: str) -> None:
        with contextlib.suppress(FileNotFoundError), self._reaching(key) as path:
            self._files.rm_file(path)

    @contextlib.contextmanager
    def _reaching(self, key: str, *, must_exist: bool = True) -> Iterator[str]:
        try:
            yield f"{self._root}/{key}"
        except Exception as error:  # The libraries underneath have no common base for theirs.
            if must_exist and isinstance(error, FileNotFoundError):
                raise
            cause = f"The blob store {self._url} is not available ({str(error)[:200]})."
            setting = f"the `bucket` of {self.region}" if self.region else "ALLOT_BLOB_URL"
            raise StoreUnavailableError(self.region, cause, f"Check {setting} and AWS_*.") from None


class UnusableBlobStoreError(Exception):
    """ALLOT_BLOB_URL is not valid, or needs a library that is not installed."""


def open_blobs(folder: Path, url: str | None) -> BlobStore:
    if not url:
        return FolderStore(folder)
    if (address := urlsplit(url)).scheme != "s3" or not address.netloc or "@" in address.netloc:
        raise UnusableBlobStoreError("ALLOT_BLOB_URL must be like s3://BUCKET/PREFIX. Credentials go in AWS_*.")
    try:
        return BucketStore(FolderStore(folder), url)
    except ImportError:
        raise UnusableBlobStoreError("ALLOT_BLOB_URL needs Allot's [s3] extra. Install it again with that.") from None


def _unless_gone(error: OSError) -> None:
    """Raises any error but that of a missing folder, since one that cannot be read must not look empty."""
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        raise error


def _entry(facts: dict[str, Any]) -> BlobInfo:
    return BlobInfo(facts["size"], int(facts["LastModified"].timestamp() * 1000))


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

"""Opens the blob store of a region.

Its folder is never created, since a missing one may be storage that is not mounted.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from allot_store.blobs.stores import BlobInfo, BlobStore, BucketStore, FolderStore, StoreUnavailableError

_CHECK = "Mount or make that folder on each of the API's hosts, and let the API write to it."


class RegionalFolder(FolderStore):
    """A region's folder, which turns every failure to reach it into a `StoreUnavailableError`."""

    def __init__(self, folder: Path, region: str, defect: tuple[str, str] | None = None) -> None:
        """A `defect` is a cause and a remedy, and is given for a folder that must not be used at all."""
        super().__init__(folder)
        self.region, self._defect = region, defect

    def prepare(self, key: str) -> Path:
        with self._reaching():
            for parent in reversed(Path(key).parents[:-1]):
                (self.folder / parent).mkdir(mode=0o700, exist_ok=True)
        return self.folder / key

    def try_out(self) -> None:
        with self._reaching():
            super().try_out()

    def open(self, key: str) -> IO[bytes]:
        with self._reaching():
            return super().open(key)

    def entry(self, key: str) -> BlobInfo | None:
        with self._reaching():
            return super().entry(key)

    def below(self, prefix: str) -> Iterator[tuple[str, BlobInfo]]:
        with self._reaching():
            return iter(list(super().below(prefix)))

    def remove(self, key: str) -> None:
        with self._reaching():
            super().remove(key)

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[None]:
        if self._defect:
            raise self._unavailable(*self._defect)
        try:
            if not self.folder.is_dir():
                raise self._unavailable(f"there is no folder {self.folder}", _CHECK)
            yield
        except FileNotFoundError:
            raise
        except OSError as error:
            raise self._unavailable(f"{self.folder}: {error.strerror}", _CHECK) from None

    def _unavailable(self, cause: str, check: str) -> StoreUnavailableError:
        return StoreUnavailableError(self.region, f"The store of {self.region} is not available: {cause}.", check)


def open_regional(region: str, path: str, bucket: str | None, site_folder: Path) -> BlobStore:
    """Returns a region's store without touching it. Whatever is wrong with it is raised when it is used."""
    folder, defect = Path(path), None
    if folder.is_relative_to(site_folder.absolute()) or site_folder.absolute().is_relative_to(folder):
        defect = f"{folder} overlaps the site's own store", "Give it a folder apart."
    elif bucket:
        try:
            return BucketStore(RegionalFolder(folder, region), bucket)
        except ImportError:
            defect = "its bucket needs Allot's [s3] extra", "Install Allot again with that."
    return RegionalFolder(folder, region, defect)

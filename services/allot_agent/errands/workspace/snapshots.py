"""Downloads snapshots, and keeps the most recently used ones in a cache on the node."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

from allot_agent.errands.replica import Replica
from allot_agent.errands.replica_api import RefusedError, ReplicaApi
from allot_protocol.files.archives import manifest_of, unpack
from allot_protocol.runtime.manifest import Manifest

_CACHED_BYTES = 2 * 2**30


class CachedSnapshot(NamedTuple):
    """This is an open snapshot archive from the node's cache."""

    file: IO[bytes]
    digest: str
    manifest: Manifest

    def unpack(self, folder: Path, newer_than: float = 0) -> list[str]:
        """Unpacks the snapshot into a folder, and returns the files and links that it wrote."""
        self.file.seek(0)
        return unpack(iter(lambda: self.file.read(2**20), b""), folder, newer_than=newer_than).written


@contextlib.contextmanager
def snapshot_of(replica: Replica, api: ReplicaApi) -> Iterator[CachedSnapshot | None]:
    if not replica.launch["snapshot"]:
        yield None
        return
    path = replica.data_dir / "snapshots" / replica.launch["snapshot"]["digest"]
    try:
        os.utime(path)
        file: IO[bytes] = path.open("rb")
    except FileNotFoundError:
        _make_room(path.parent)
        file = api.retrying(lambda: _download(api, path))
    with file:
        yield CachedSnapshot(file, path.name, Manifest.model_validate(json.loads(manifest_of(file) or "{}")))


def _download(api: ReplicaApi, path: Path) -> IO[bytes]:
    draft, digest = path.with_suffix(f".{os.getpid()}"), hashlib.sha256()
    with draft.open("wb") as file:
        for piece in api.download("/snapshot"):
            digest.update(piece)
            file.write(piece)
        os.fsync(file)
    if digest.hexdigest() != path.name:
        raise RefusedError("its snapshot is damaged in the blob store; tell an admin")
    whole = draft.open("rb")
    draft.replace(path)
    return whole


def _make_room(cache: Path) -> None:
    cache.mkdir(exist_ok=True)
    with contextlib.suppress(FileNotFoundError):
        size = 0
        for path in sorted(cache.iterdir(), key=lambda path: -path.stat().st_mtime):
            if (size := size + path.stat().st_size) > _CACHED_BYTES and not path.suffix:
                path.unlink()

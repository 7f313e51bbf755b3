"""Where logs, snapshots, checkpoints and outputs are kept. A store is a folder or a bucket."""

from allot_store.blobs.regional import open_regional
from allot_store.blobs.stores import (
    DRAFT,
    FILES,
    LOGS,
    SNAPSHOTS,
    BlobInfo,
    BlobStore,
    FolderStore,
    StoreUnavailableError,
    UnusableBlobStoreError,
    open_blobs,
)

__all__ = [
    "DRAFT",
    "FILES",
    "LOGS",
    "SNAPSHOTS",
    "BlobInfo",
    "BlobStore",
    "FolderStore",
    "StoreUnavailableError",
    "UnusableBlobStoreError",
    "open_blobs",
    "open_regional",
]

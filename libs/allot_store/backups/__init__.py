"""Backs a site up and restores it, whatever its database.

A backup is a zip file with `manifest.json` and the tables, and one more in each region that has a store of its own.
"""

from allot_store.backups.access import RevokedAccess
from allot_store.backups.archive import SITES_OWN, BackupError, Manifest, read_manifest
from allot_store.backups.making import back_up
from allot_store.backups.pool import INCREMENTAL_SUFFIX
from allot_store.backups.restoring import restore, restore_regions
from allot_store.backups.series import back_up_next

__all__ = [
    "INCREMENTAL_SUFFIX",
    "SITES_OWN",
    "BackupError",
    "Manifest",
    "RevokedAccess",
    "back_up",
    "back_up_next",
    "read_manifest",
    "restore",
    "restore_regions",
]

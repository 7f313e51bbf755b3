"""`allot backup` and `allot restore`. They find the site as `allot up` and `allot serve` do."""

import contextlib
import os
import sys
import time
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from allot_core.wording import count, moment
from allot_launcher.local_site import DATABASE, MOVED, REMEMBERED, Remembered, recall
from allot_launcher.options import say
from allot_protocol import folders
from allot_protocol.environment import give_up
from allot_protocol.problems import ProblemError
from allot_protocol.units import readable_size
from allot_store import backups, journal
from allot_store.backups import BackupError, Manifest
from allot_store.blobs import UnusableBlobStoreError, open_blobs
from allot_store.database import Database, DatabaseAwayError, UnusableDatabaseError


class Request(BaseModel):
    action: Literal["backup", "restore"]
    file: Path
    data: Path | None
    with_files: bool = True
    with_key: bool = True
    leaves_gap: bool = True
    migrates: bool = True


class Keeper:
    def __init__(self, request: Request) -> None:
        self._request, blob_dir = request, None if request.data else os.environ.get("ALLOT_BLOB_DIR")
        self._folder = None if blob_dir else request.data or folders.data_home() / "site"
        """None for services that are run one by one."""
        self._blobs = open_blobs(Path(blob_dir or f"{self._folder}/blobs"), os.environ.get("ALLOT_BLOB_URL"))
        self._url = os.environ.get("ALLOT_DATABASE_URL")
        if not (self._url or self._folder):
            raise BackupError("ALLOT_DATABASE_URL is not set. Set it as for the API, or give --data.")

    def back_up(self) -> None:
        request, folder = self._request, self._folder
        if folder and not (folder / REMEMBERED).exists():
            raise BackupError(f"{folder} holds no site. Give --data, or set ALLOT_DATABASE_URL and ALLOT_BLOB_DIR.")
        if folder and not self._url and not (folder / DATABASE).exists():
            raise BackupError(f"The site in {folder} has its database elsewhere. Set ALLOT_DATABASE_URL.")
        path = request.file
        path = path / time.strftime("allot-%Y%m%dT%H%M%SZ.zip", time.gmtime()) if path.is_dir() else path
        if path.exists() or path.suffix != ".zip":
            raise BackupError(f"Cannot back up to {path}. Name a new .zip file, or a folder that exists.")
        remembered = recall(folder) if folder else None
        key = os.environ.get("ALLOT_SECRETS_KEY") or (remembered and remembered.secrets_key)
        extras = remembered.without_tokens() if remembered else {}
        extras |= {"secrets_key": key} if key and request.with_key else {}
        stores = [*dict.fromkeys([self._blobs.spool, self._blobs])] if request.with_files else []
        with contextlib.closing(self._open()) as database:
            manifest = backups.back_up(database, path, stores, extras)
            with contextlib.suppress(DatabaseAwayError), database.writing() as session:
                journal.audit(session, "allot backup", "site.backup", "backups", file=str(path))
        say(f"{path} holds {_contents(manifest)}, in {readable_size(path.stat().st_size)}.")
        if manifest.rows.get("secrets") and "secrets_key" in extras:
            say("It holds people's secrets and their key, so keep it as safe as the site.")

    def restore(self) -> None:
        request, folder = self._request, self._folder
        with contextlib.ExitStack() as stack:
            extras = backups.read_manifest(request.file).extras
            if folder:
                stack.enter_context(folders.claim(folder, "allot up"))
            database = stack.enter_context(contextlib.closing(self._open()))
            blobs = self._blobs if request.with_files else None
            manifest = backups.restore(
                request.file, database, blobs, leaves_gap=request.leaves_gap, migrates=request.migrates
            )
            if folder and (folder / DATABASE).exists() and self._url and not self._url.endswith(f"/{DATABASE}"):
                for part in ("", "-wal", "-shm"):
                    with contextlib.suppress(FileNotFoundError):
                        (folder / f"{DATABASE}{part}").rename(folder / f"{MOVED}{part}")
                say(f"{DATABASE} is now {MOVED}. From here on, the site and its backups need ALLOT_DATABASE_URL.")
            if folder and not (folder / REMEMBERED).exists():
                folders.write_private(folder / REMEMBERED, Remembered.model_validate(extras).model_dump_json(indent=2))
        say(f"Restored {_contents(manifest)}, as of {moment(manifest.made_at)}.")
        key = os.environ.get("ALLOT_SECRETS_KEY") or (folder and recall(folder).secrets_key)
        if manifest.rows.get("secrets") and key != extras.get("secrets_key"):
            where = "manifest.json in the backup has it" if "secrets_key" in extras else "the backup does not hold it"
            say(f"People's secrets open only with the ALLOT_SECRETS_KEY that the site had; {where}.")

    def _open(self) -> Database:
        if self._folder:
            os.chdir(self._folder)
        return Database(self._url or f"sqlite:///{DATABASE}")


def _contents(manifest: Manifest) -> str:
    rows = f"{count(manifest.rows['jobs'], 'job')}, {count(sum(manifest.rows.values()), 'row')} in all"
    return f"{rows}, and {count(manifest.files, 'file')}"


def main() -> None:
    request = Request.model_validate_json(sys.argv[1])
    try:
        keeper = Keeper(request)
        keeper.back_up() if request.action == "backup" else keeper.restore()
    except DatabaseAwayError as error:
        give_up(f"Cannot use the database: {error.reason}. Check ALLOT_DATABASE_URL.")
    except PermissionError as error:
        give_up(f"Cannot use {error.filename}: {error.strerror}. Run this as the account that runs the site.")
    except (BackupError, UnusableDatabaseError, UnusableBlobStoreError, folders.FolderError, ProblemError) as error:
        give_up(str(error))
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()

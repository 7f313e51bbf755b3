"""Runs `allot backup` and `allot restore`, which find the site as `allot up` and `allot serve` do."""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NoReturn

from pydantic import BaseModel

from allot_core.api.units import count, moment
from allot_launcher.local_site import DATABASE, MOVED, STATE_FILE, LauncherState, load_state
from allot_launcher.options import say
from allot_protocol.base import folders
from allot_protocol.base.problems import ProblemError
from allot_protocol.base.service_settings import give_up
from allot_protocol.base.units import readable_size
from allot_store import backups, journal
from allot_store.backups import INCREMENTAL_SUFFIX, SITES_OWN, BackupError, Manifest, RevokedAccess
from allot_store.blobs import FolderStore, UnusableBlobStoreError, open_blobs
from allot_store.db import Database, DatabaseAwayError, UnusableDatabaseError
from allot_store.repositories import digest

_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Request(BaseModel):
    """Holds the options of `allot backup` or `allot restore`, which the CLI passes as JSON."""

    action: Literal["backup", "restore"]
    file: Path
    data: Path | None
    with_files: bool = True
    with_key: bool = True
    leaves_gap: bool = True
    migrates: bool = True
    keep: int | None = None
    without_regions: list[str] = []
    only_regions: list[str] = []


class BackupCommand:
    """Finds the site's database and blob store, backs them up or restores them, and says what it has done."""

    def __init__(self, request: Request) -> None:
        self._request, blob_dir = request, None if request.data else os.environ.get("ALLOT_BLOB_DIR")
        self._folder = None if blob_dir else request.data or folders.data_home() / "site"
        """The data folder of `allot up`. It is None for a site whose services are run one by one."""
        self._blobs = open_blobs(Path(blob_dir or f"{self._folder}/blobs").absolute(), os.environ.get("ALLOT_BLOB_URL"))
        self._url = os.environ.get("ALLOT_DATABASE_URL")
        if not (self._url or self._folder):
            raise BackupError("ALLOT_DATABASE_URL is not set. Set it as for the API, or give --data.")

    def back_up(self) -> None:
        request, folder = self._request, self._folder
        if folder and not (folder / STATE_FILE).exists():
            raise BackupError(f"{folder} holds no site. Give --data, or set ALLOT_DATABASE_URL and ALLOT_BLOB_DIR.")
        if folder and not self._url and not (folder / DATABASE).exists():
            raise BackupError(f"The site in {folder} has its database elsewhere. Set ALLOT_DATABASE_URL.")
        state = load_state(folder) if folder else None
        key = os.environ.get("ALLOT_SECRETS_KEY") or (state and state.secrets_key)
        extras = {"blob_dir": str(self._blobs.folder)} | (state.without_tokens() if state else {})
        extras |= {"secrets_key_digest": digest(key)} if key else {}
        extras |= {"secrets_key": key} if key and request.with_key else {}
        extras |= {"authority": state.authority} if state and state.authority and request.with_key else {}
        with contextlib.closing(self._open()) as database:
            path, manifest, troubles = self._write(database, extras)
            # The alert on old backups goes by this entry, so one that leaves a store out must not make it.
            with contextlib.suppress(DatabaseAwayError), database.writing() as session:
                action, subject = ("site.partial_backup", "site") if troubles else ("site.backup", "backups")
                journal.audit(session, "allot backup", action, subject, file=str(path))
        size = "" if request.keep else f", in {readable_size(path.stat().st_size)}"
        say(f"{path} holds {_contents(manifest, with_files=True)}{size}.")
        for name, part in manifest.regions.items():
            say(f"{part.path} holds {count(part.files, 'file')} of {name}.")
            if part.path.is_relative_to(part.store) and not part.bucket:
                say(f"That is lost if the store is. Set `backups` of {name} to a folder on other storage there.")
        if _has_secrets(manifest) and "secrets_key" in extras:
            say("It holds people's secrets and their key, so keep it as safe as the site.")
        elif "authority" in extras:
            say("It holds the key of the site's authority, so keep it as safe as the site.")
        if troubles:
            raise BackupError(" ".join(troubles))

    def _write(self, database: Database, extras: dict[str, Any]) -> tuple[Path, Manifest, list[str]]:
        """Writes the backup.

        Returns its path, its manifest, and what went wrong without keeping it from being written.
        """
        request, path, troubles = self._request, self._request.file, []
        blobs = self._blobs if request.with_files else None
        if blobs and not (self._folder or blobs.folder.is_dir()):
            raise BackupError(f"There is no folder {blobs.folder}. Mount it, check ALLOT_BLOB_DIR, or use --no-files.")
        if request.keep:
            if not path.is_dir():
                raise BackupError(f"--keep needs a folder that exists, and {path} is none. Make it, or name another.")
            path, manifest, removed, trouble = backups.back_up_next(database, path, blobs, extras, request.keep)
            for each in removed:
                say(f"Removed {each}, with the files that no other backup needs.")
            troubles += [f"Old backups were not all removed. {trouble}"] if trouble else []
        else:
            path = path / time.strftime("allot-%Y%m%dT%H%M%SZ.zip", time.gmtime()) if path.is_dir() else path
            if path.exists() or path.suffix != ".zip" or path.name.endswith(INCREMENTAL_SUFFIX):
                raise BackupError(f"Cannot back up to {path}. Name a new .zip file, or a folder that exists.")
            manifest = backups.back_up(database, path, blobs, extras)
        return path, manifest, [*_left_out(manifest), *troubles]

    def restore_regions(self) -> None:
        manifest = backups.read_manifest(self._request.file)
        backups.restore_regions(manifest, self._request.only_regions, self._blobs.folder)
        for name in self._request.only_regions:
            say(f"The store of {name} has all {count(manifest.regions[name].files, 'file')} of the backup again.")

    def restore(self) -> None:
        request, folder = self._request, self._folder
        with contextlib.ExitStack() as stack:
            extras = backups.read_manifest(request.file).extras
            if folder:
                stack.enter_context(folders.claim(folder, "allot up"))
            database = stack.enter_context(contextlib.closing(self._open()))
            blobs = self._blobs if request.with_files else None
            old_stores = [FolderStore(Path(extras["blob_dir"]))] if "blob_dir" in extras else []
            manifest, withdrawn = backups.restore(
                request.file,
                database,
                blobs,
                leaves_gap=request.leaves_gap,
                migrates=request.migrates,
                without_regions=request.without_regions,
                revocations_in=[self._blobs, *old_stores],
            )
            if folder and (folder / DATABASE).exists() and self._url and not self._url.endswith(f"/{DATABASE}"):
                for part in ("", "-wal", "-shm"):
                    with contextlib.suppress(FileNotFoundError):
                        (folder / f"{DATABASE}{part}").rename(folder / f"{MOVED}{part}")
                say(f"{DATABASE} is now {MOVED}. From here on, the site and its backups need ALLOT_DATABASE_URL.")
            if folder and not (folder / STATE_FILE).exists():
                folders.write_private(
                    folder / STATE_FILE, LauncherState.model_validate(extras).model_dump_json(indent=2)
                )
        say(f"Restored {_contents(manifest, with_files=request.with_files)}, as of {moment(manifest.made_at)}.")
        for name, regional in manifest.regions.items() if request.with_files else ():
            if name not in request.without_regions:
                say(f"The store of {name} has its {count(regional.files, 'file')}.")
        for sentence in (*_left_out(manifest), *_on_access(withdrawn, ran_on=request.leaves_gap)):
            say(sentence)
        key = os.environ.get("ALLOT_SECRETS_KEY") or (folder and load_state(folder).secrets_key)
        is_its_key = key and (key == extras.get("secrets_key") or digest(key) == extras.get("secrets_key_digest"))
        if _has_secrets(manifest) and not is_its_key:
            where = "manifest.json in the backup has it" if "secrets_key" in extras else "the backup does not hold it"
            say(f"Secrets and environments open only with the ALLOT_SECRETS_KEY that the site had; {where}.")

    def _open(self) -> Database:
        if self._folder:
            os.chdir(self._folder)
        return Database(self._url or f"sqlite:///{DATABASE}")


def _contents(manifest: Manifest, *, with_files: bool) -> str:
    rows = f"{count(manifest.rows['jobs'], 'job')}, {count(sum(manifest.rows.values()), 'row')} in all"
    return f"{rows}, and {count(manifest.files if with_files else 0, 'file')}"


def _has_secrets(manifest: Manifest) -> bool:
    return any(manifest.rows.get(table) for table in ("secrets", "environments"))


def _left_out(manifest: Manifest) -> list[str]:
    stores = {"the site's own store" if name == SITES_OWN else name: why for name, why in manifest.left_out.items()}
    return [f"The backup lacks the files of {store}. {why}" for store, why in stores.items()]


def _on_access(withdrawn: RevokedAccess, *, ran_on: bool) -> Iterator[str]:
    named = {
        "Disabled again": withdrawn.disabled,
        "No longer admins": withdrawn.demoted,
        "Unlinked from the sign-in provider, until `allot users set NAME --subject`": withdrawn.unlinked,
        "Removed or given another token since, and shut out until `allot nodes token NAME`": withdrawn.nodes,
    }
    yield from (f"{what}: {', '.join(sorted(names))}." for what, names in named.items() if names)
    if withdrawn.tokens:
        yield f"Revoked again: {count(withdrawn.tokens, 'token')}."
    if withdrawn.way_in:
        yield "That left no admin with a token, so here is one for {}: {}".format(*withdrawn.way_in)
    if ran_on and withdrawn.why_unknown:
        yield (
            f"Who was disabled and which tokens were revoked after the backup is not known, since "
            f"{withdrawn.why_unknown}. Check `allot users` and `allot tokens`, and disable or revoke them again."
        )
    if ran_on:
        yield "Roles in budgets, Unix accounts and secrets are as in the backup. Every browser has to sign in again."


def _leave(number: int, _: object) -> NoReturn:
    """Exits on a signal by raising an exception, so that drafts are removed on the way out."""
    for each in _ENDING_SIGNALS:
        signal.signal(each, signal.SIG_IGN)
    sys.exit(128 + number)


def main() -> None:
    request = Request.model_validate_json(sys.argv[1])
    for number in _ENDING_SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
            signal.signal(number, _leave)
    try:
        command = BackupCommand(request)
        if request.action == "backup":
            command.back_up()
        else:
            command.restore_regions() if request.only_regions else command.restore()
    except DatabaseAwayError as error:
        give_up(f"Cannot use the database: {error.reason}. Check ALLOT_DATABASE_URL.")
    except PermissionError as error:
        give_up(f"Cannot use {error.filename}: {error.strerror}. Run this as the account that runs the site.")
    except (BackupError, UnusableDatabaseError, UnusableBlobStoreError, folders.FolderError, ProblemError) as error:
        give_up(str(error))


if __name__ == "__main__":
    main()

"""Starts the API from its environment variables."""

import contextlib
import os
from pathlib import Path

import redis

from allot_api.admission.retention import keep_pruning
from allot_api.app import create_app
from allot_api.context import Context, Setup
from allot_api.infra.budget_service import BudgetService
from allot_api.operations.first_start import set_up
from allot_protocol.base import mounts, service_log, service_settings
from allot_protocol.base.folders import FolderError
from allot_protocol.base.sockets import DEFAULT_PORT
from allot_protocol.files.text_files import FileError
from allot_protocol.wire import heartbeats, serving, streams
from allot_store.blobs import UnusableBlobStoreError, open_blobs
from allot_store.db import Database, DatabaseAwayError, UnusableDatabaseError
from allot_store.tables import Writer


def main() -> None:
    service_log.start_logging("api")
    redis_url = service_settings.required("ALLOT_REDIS_URL")
    budgets = BudgetService(
        service_settings.required("ALLOT_BUDGET_URL"), service_settings.secret("ALLOT_SERVICE_TOKEN")
    )
    blob_dir = Path(service_settings.required("ALLOT_BLOB_DIR"))
    secrets_key = service_settings.secret("ALLOT_SECRETS_KEY") if os.environ.get("ALLOT_SECRETS_KEY") else None
    try:
        blobs = open_blobs(blob_dir, os.environ.get("ALLOT_BLOB_URL"))
        database = Database(service_settings.required("ALLOT_DATABASE_URL"))
        mounts.check_locks(blob_dir)
        _check_redis(redis_url)
        set_up(database, blob_dir / "backups")
    except (FolderError, UnusableDatabaseError, UnusableBlobStoreError, FileError) as error:
        service_settings.give_up(str(error))
    except DatabaseAwayError as error:
        service_settings.give_up(f"Cannot use the database: {error.reason}. Check ALLOT_DATABASE_URL.")
    database.write_as(Writer.API)  # Only now, since migrating and seeding write the tables of every service.
    os.environ["PYTHONSAFEPATH"] = "1"  # The process for dry runs must import nothing from the working folder.
    heartbeats.start_beating("api", redis_url)
    keep_pruning(database, blobs)
    authority = os.environ.get("ALLOT_AUTHORITY") or None
    setup = Setup(redis_url, os.environ.get("ALLOT_AGENT_REDIS_URL") or redis_url, blobs, secrets_key, authority)
    (context := Context(database, budgets, setup)).revocations.copy()
    serving.serve(create_app(context), DEFAULT_PORT)


def _check_redis(url: str) -> None:
    """Exits if Redis refuses to make users.

    One that is unreachable is let pass, since it may yet come and submissions are taken without it.
    """
    with contextlib.suppress(redis.ConnectionError, redis.TimeoutError):
        try:
            with streams.connect(url) as connection:
                connection.execute_command("ACL", "SETUSER", user := "allot-trial", "off")
                connection.acl_deluser(user)
        except redis.ResponseError as error:
            service_settings.give_up(
                f"This Redis refuses to make a user for each node ({error}). Allow ACL SETUSER and ACL DELUSER, "
                "or run a Valkey of your own: it needs no disk, since it keeps nothing."
            )

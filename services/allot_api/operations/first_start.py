"""Migrates the database when the API starts, and seeds an empty one from the API's environment variables."""

import logging
import os
from pathlib import Path

from pydantic import ValidationError

from allot_protocol.base import service_settings
from allot_protocol.base.problems import faults
from allot_protocol.files.yaml_files import read_file
from allot_protocol.models.nodes import NewNode
from allot_protocol.models.people import NewUser
from allot_protocol.settings.site import SiteFile
from allot_store.db import Database
from allot_store.repositories import add_token, enrol_node
from allot_store.schema import migrate
from allot_store.seed import FIRST_ADMIN, is_seeded, seed


def set_up(database: Database, backups: Path) -> None:
    if backup := migrate(database, backups):
        logging.getLogger(__name__).info("Migrated the database. Its backup is %s", backup)
    with database.writing() as session:
        if is_seeded(session):
            return
        site = read_file(Path(path), SiteFile) if (path := os.environ.get("ALLOT_SITE_FILE")) else SiteFile()
        try:
            admin = NewUser(name=FIRST_ADMIN, account=os.environ.get("ALLOT_ADMIN_ACCOUNT") or None)
            node = NewNode(name=name) if (name := os.environ.get("ALLOT_FIRST_NODE")) else None
        except ValidationError as error:
            fault = faults(error.errors())[0]
            service_settings.give_up(f"In ALLOT_ADMIN_ACCOUNT or ALLOT_FIRST_NODE, {fault.cause}. {fault.remedy}")
        seed(session, site, admin.account)
        add_token(session, admin.name, "ALLOT_ADMIN_TOKEN", service_settings.secret("ALLOT_ADMIN_TOKEN"))
        if node:
            enrol_node(
                session,
                node.name,
                site.cluster_names[0],
                service_settings.secret("ALLOT_FIRST_NODE_TOKEN"),
                admin.name,
            )

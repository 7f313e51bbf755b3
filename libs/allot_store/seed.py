"""Fills an empty database with a new site: its settings, its budgets and its first admin."""

import secrets

from sqlmodel import Session, select

from allot_core.api.model import BudgetTree
from allot_protocol.base.problems import ProblemError
from allot_protocol.files.text_files import FileError
from allot_protocol.models.budget_files import BudgetSpec, flatten
from allot_protocol.settings.series import shortened
from allot_protocol.settings.site import SiteFile
from allot_store import journal
from allot_store.budget_edits.named_in_settings import with_budget_ids
from allot_store.budget_edits.tree import Budgets, from_specs, new_budget_id, save_budgets
from allot_store.db.revisions import lock_for_setup
from allot_store.tables.api import SiteRow, UserRow

FIRST_ADMIN = "admin"


def is_seeded(session: Session) -> bool:
    lock_for_setup(session)
    return session.exec(select(SiteRow)).first() is not None


def seed(session: Session, site: SiteFile, account: str | None) -> None:
    """Creates the site that a site file describes.

    The people whom it names become users, with no token or Unix account.
    """
    admin = FIRST_ADMIN
    specs = site.budgets or [BudgetSpec(name="default", members=[admin])]
    ids = {path: new_budget_id() for path, _ in flatten(specs)}
    budgets, roles = from_specs(specs, ids)
    people = sorted({person for held in roles.values() for person in held} - {admin})
    empty, new = Budgets(BudgetTree(), {}), Budgets(BudgetTree(budgets.values()), roles)
    try:
        settings = with_budget_ids(site, new)
    except ProblemError as refusal:
        raise FileError(f"The site file, {refusal.problem.field}: {refusal.cause} Add it under `budgets`.") from None

    session.add(SiteRow(id=secrets.token_hex(6), settings=settings.as_written()))
    session.add_all([UserRow(name=admin, admin=True, account=account), *(UserRow(name=name) for name in people)])
    session.flush()
    journal.audit(session, admin, "site.create", "site", settings=shortened(site.as_written()), users=[admin, *people])
    differences = [f"+ {path} (share {spec.share:g})" for path, spec in flatten(specs)]
    save_budgets(session, empty, new, admin, "the site was created", differences)

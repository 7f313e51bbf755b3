"""Reads and locks the site's stored settings."""

from sqlmodel import Session, select

from allot_core.api.model import AttemptFloor
from allot_protocol.base.fields import did_you_mean
from allot_protocol.base.problems import ProblemError
from allot_protocol.settings.site import SiteSettings
from allot_store.tables.api import SiteRow


def site_row(session: Session) -> SiteRow:
    return session.exec(select(SiteRow)).one()


def load_settings(session: Session) -> SiteSettings:
    return SiteSettings.model_validate(site_row(session).settings)


def load_attempt_floor(session: Session) -> AttemptFloor:
    return AttemptFloor(*session.exec(select(SiteRow.attempt_floor, SiteRow.last_restored_job)).one())


def lock_site(session: Session) -> SiteSettings:
    """Locks the site and returns its settings.

    The lock keeps edits of the tree or the settings apart from each other, and from the submissions that were checked
    against them.
    """
    return SiteSettings.model_validate(session.exec(select(SiteRow).with_for_update()).one().settings)


def known_cluster(settings: SiteSettings, name: str | None, field: str) -> str:
    """Checks that a cluster exists and returns its name. If none is named, it returns the site's first cluster."""
    names = settings.cluster_names
    if name is not None and name not in names:
        remedy = f"{did_you_mean(name, names)}The clusters are {', '.join(names)}."
        raise ProblemError(422, f"There is no cluster '{name}'.", remedy, field)
    return name or names[0]

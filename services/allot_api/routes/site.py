from fastapi import APIRouter
from sqlmodel import col, select

from allot_api.context import Admin, Person, Services
from allot_protocol.problems import ProblemError
from allot_protocol.site import SiteSettings
from allot_store import journal
from allot_store.nodes import IS_PRESENT
from allot_store.settings import load_settings, lock_site, site_row
from allot_store.tables.api import NodeRow

router = APIRouter(prefix="/site", tags=["site"])


@router.get("")
def read_settings(services: Services, _: Person) -> SiteSettings:
    """A policy setting that is null has its default."""
    with services.database.reading() as session:
        return load_settings(session)


@router.put("")
def replace_settings(services: Services, admin: Admin, settings: SiteSettings) -> SiteSettings:
    """Takes effect at once. Protections that were granted stand."""
    with services.writing_news() as session:
        before = lock_site(session)
        present = select(NodeRow).where(IS_PRESENT)
        if node := session.exec(present.where(col(NodeRow.cluster).not_in(settings.cluster_names))).first():
            cause = f"Cluster {node.cluster} is left out, but still has nodes such as {node.name}."
            raise ProblemError(409, cause, "List it, or remove its nodes first.", "clusters")
        site_row(session).settings = settings.as_written()
        journal.post(session, journal.Topic.SITE)
        journal.audit(
            session,
            admin.name,
            "site.change",
            "site",
            before=before.as_written(),
            after=settings.as_written(),
        )
    return settings

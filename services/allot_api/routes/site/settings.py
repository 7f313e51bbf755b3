"""Defines the routes that read and replace the site's settings, run the doctor, and prune old files."""

import contextlib
from typing import Annotated

import redis
from fastapi import APIRouter, Query
from sqlmodel import col, select

from allot_api.admission import retention
from allot_api.context import Admin, Caller, Services
from allot_api.operations.doctor.examination import examine
from allot_protocol.base import units
from allot_protocol.base.paging import Page
from allot_protocol.base.problems import ProblemError
from allot_protocol.models.doctor import Finding
from allot_protocol.models.health import HealthSettings, RepairSettings
from allot_protocol.models.nodes import Pruned
from allot_protocol.settings.series import shortened
from allot_protocol.settings.site import SiteSettings
from allot_protocol.wire import streams
from allot_store import journal
from allot_store.budget_edits import check_settings_keep_bookings, with_budget_ids, with_budget_paths
from allot_store.repositories import IS_PRESENT, load_settings, lock_site, site_row
from allot_store.snapshot import RecordKey, RecordKind, TrialSetup, check_on_core, set_aside_records
from allot_store.tables import EarlierSettingsRow, NodeRow

router = APIRouter(prefix="/site", tags=["site"])


@router.get("")
def read_settings(services: Services, caller: Caller) -> SiteSettings:
    """Read the site's settings.

    A policy setting that is null has its default. Only admins see `health` and `repair`, which may hold secrets.
    """
    with services.database.reading() as session:
        settings = with_budget_paths(load_settings(session), services.site_cache.budgets(session))
    is_trusted = caller.user.admin and not caller.token.scope
    return (
        settings if is_trusted else settings.model_copy(update={"health": HealthSettings(), "repair": RepairSettings()})
    )


@router.put("")
def replace_settings(services: Services, admin: Admin, settings: SiteSettings) -> SiteSettings:
    """Replace the site's settings. They take effect at once, but protections that were granted stand."""
    for fault in settings.mistakes():
        raise ProblemError(422, fault._replace(location=()).sentence, fault.remedy, fault.field)
    with services.database.reading() as session:
        stores = services.stores(session)
    stores.check_replacement(settings)
    with services.writing_with_outbox() as session:
        before = lock_site(session)
        present = select(NodeRow).where(IS_PRESENT)
        if node := session.exec(present.where(col(NodeRow.cluster).not_in(settings.cluster_names))).first():
            cause = f"Cluster {node.cluster} is left out, but still has nodes such as {node.name}."
            raise ProblemError(409, cause, "List it, or remove its nodes first.", "clusters")
        budgets = services.site_cache.budgets(session)
        for path in (path for paths in settings.sign_in.groups.values() for path in paths) if settings.sign_in else ():
            budgets.find(path, "sign_in")
        check_settings_keep_bookings(session, before, settings, budgets, units.now())
        stored = with_budget_ids(settings, budgets)
        check_on_core(session, TrialSetup(before, budgets.tree), TrialSetup(stored, budgets.tree), units.now())
        if RecordKey(RecordKind.SETTINGS) not in set_aside_records(session):
            session.merge(EarlierSettingsRow(settings=site_row(session).settings))
        site_row(session).settings = stored.as_written()
        regions = {name: [each.region, each.store_region] for name, each in before.geography().cluster_info.items()}
        journal.post(session, journal.Topic.SITE, earlier_regions=regions)
        journal.audit(
            session,
            admin.name,
            "site.change",
            "site",
            before=shortened(with_budget_paths(before, budgets).as_written()),
            after=shortened(settings.as_written()),
        )
    return settings


@router.get("/doctor")
def examine_site(services: Services, _: Admin) -> Page[Finding]:
    """Run the checks of `allot doctor`. It asks every node, and so takes a few seconds if one does not answer."""
    return Page(items=examine(services))


@router.post("/prune")
def prune_now(
    services: Services,
    admin: Admin,
    dry_run: Annotated[bool, Query(description="Count what would be removed, and remove nothing.")] = False,
) -> Pruned:
    """Apply `retention` now, instead of within the hour. The nodes do their part in the background."""
    try:
        pruned, skipped = retention.prune(services.database, services.blobs, units.now(), is_dry=dry_run)
    except OSError as error:
        raise ProblemError(503, f"The blob folder cannot be pruned: {error}.", "Check its rights.") from None
    if not dry_run:
        with services.database.writing() as session:
            nodes = list(session.exec(select(NodeRow.name).where(IS_PRESENT)))
            journal.audit(session, admin.name, "site.prune", "site", **pruned.model_dump())
        with contextlib.suppress(redis.RedisError):
            streams.call(services.redis, nodes, {"prune": True})
    if skipped:
        others = "" if dry_run else "The other stores were pruned. "
        raise ProblemError(409, " ".join(skipped), f"{others}Prune again once it is back.")
    return pruned

"""Defines the routes from which squeue, sacct, sinfo, sshare and sacctmgr print their reports."""

from contextlib import nullcontext
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.concurrency import run_in_threadpool

from allot_api.admission.slurm.names import SiteNames
from allot_api.context import Person, Services
from allot_api.slurm_reports.associations import add_standings, add_use_by_person, associations
from allot_api.slurm_reports.job_search import Found, find_jobs
from allot_api.slurm_reports.jobs import job_page
from allot_api.slurm_reports.nodes import slurm_nodes
from allot_api.slurm_reports.users import Users
from allot_protocol.base import units
from allot_protocol.base.paging import Page
from allot_protocol.jobs.slurm_filter import SlurmJobFilter
from allot_protocol.models.budgets import Budgets
from allot_protocol.views.slurm_reports import Associations, JobPage, SlurmNode

router = APIRouter(prefix="/slurm", tags=["slurm"])

_SHORT_PAGE = 200


@router.get("/jobs", response_model=JobPage)
async def list_slurm_jobs(services: Services, user: Person, wanted: Annotated[SlurmJobFilter, Query()]) -> Response:
    """List everybody's jobs in compact form, with Slurm's states and reasons, for squeue and sacct.

    Jobs that have ended are listed only with `since` or `ended_within`.
    """

    def find() -> Found:
        with services.database.reading() as session:
            return find_jobs(session, user.name, wanted, units.now())

    def build() -> bytes:
        with services.database.reading() as session:
            return job_page(session, services.site_cache, user, wanted, found, units.now())

    found = await run_in_threadpool(find)
    # Long pages are built one at a time for all users, or else together they would starve the other requests' threads.
    async with services.queues.of("long pages", at_once=1) if len(found.ids) > _SHORT_PAGE else nullcontext():
        return Response(await run_in_threadpool(build), media_type="application/json")


@router.get("/nodes")
def list_slurm_nodes(services: Services, user: Person) -> Page[SlurmNode]:
    """List the nodes with Slurm's states, and with the CPUs, memory and GPUs that their jobs hold, for sinfo."""
    with services.database.reading() as session:
        inventory = services.site_cache.inventory(session)
        site = SiteNames(inventory, services.site_cache.budgets(session)).view(user)
        return Page(items=slurm_nodes(session, inventory.settings, site, Users(session, user.name)))


@router.get("/associations")
def read_slurm_associations(
    services: Services,
    user: Person,
    usage: Annotated[bool, Query(description="Add each account's standing and use.")] = False,
) -> Associations:
    """Read the budgets as accounts, with the users who may charge them, for sshare and sacctmgr."""
    with services.database.reading() as session:
        inventory, budgets, now = (
            services.site_cache.inventory(session),
            services.site_cache.budgets(session),
            units.now(),
        )
        answer = associations(session, SiteNames(inventory, budgets), budgets, user.name)
        if usage:
            add_use_by_person(session, answer, budgets, user.name, now - inventory.policy.window, now)
    if usage:
        standings = services.budgets.ask(user, "GET", "/budgets", all_clusters=True)
        add_standings(answer, Budgets.model_validate_json(bytes(standings.body)))
    return answer

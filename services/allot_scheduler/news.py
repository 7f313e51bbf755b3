"""Tells the core what the API and the budget service have written."""

from collections.abc import Sequence

from sqlalchemy import bindparam
from sqlmodel import Session, col, select

from allot_core import drain, requests
from allot_core.nodes import ADMIN, CANNOT_LAUNCH, Node
from allot_core.resources import NOTHING, Resources
from allot_core.site import Site
from allot_protocol.nodes import Hardware
from allot_store.budget_tree import load_tree
from allot_store.job_specs import StoredSpec
from allot_store.journal import News, Topic
from allot_store.live_jobs import CURRENT_BUDGET, live_ids
from allot_store.site_reader import new_job
from allot_store.tables.api import JobRow, NodeRow
from allot_store.tables.budget import JobMoveRow
from allot_store.tables.scheduler import JobStatusRow

_JOBS = (
    select(JobRow, CURRENT_BUDGET.label("budget"), JobStatusRow.state)
    .outerjoin(JobMoveRow)
    .outerjoin(JobStatusRow)
    .where(col(JobRow.id).in_(bindparam("ids")))
    .order_by(col(JobRow.id))
)


def needs_rebuild(session: Session, site: Site, rows: Sequence[News]) -> bool:
    """New settings, or a node that came back in another cluster: too rare to apply piece by piece."""
    named = (site.nodes.get(row.details["name"]) for row in rows if row.topic == Topic.NODE)
    moved = (node.cluster != session.get_one(NodeRow, node.name).cluster for node in named if node)
    return any(row.topic == Topic.SITE for row in rows) or any(moved)


def apply_news(session: Session, site: Site, rows: Sequence[News], now: int) -> None:
    job_ids = [row.job_id for row in rows if row.job_id is not None]
    found = session.connection().execute(_JOBS, {"ids": job_ids}).all() if job_ids else []
    # A long backlog is taken in parts, and a job may name a budget from a later part.
    unknown_budget = any(stored.budget and stored.budget not in site.tree.budgets for stored in found)
    if unknown_budget or any(row.topic == Topic.BUDGETS for row in rows):
        _read_budgets(session, site, now)
    for row in rows:
        if row.topic == Topic.NODE:
            _read_node(site, session.get_one(NodeRow, row.details["name"]), now)
            if row.details.get("resumed"):
                drain.resume(site, site.nodes[row.details["name"]], CANNOT_LAUNCH)
        elif row.topic == Topic.FORCE_DRAIN and (node := site.nodes.get(row.details["name"])):
            drain.force_drain(site, node, row.details["by"], now)
    for stored in found:
        if stored.state is None:
            spec = StoredSpec.model_validate(stored.spec)
            requests.submit(site, new_job(stored.id, stored.owner, stored.budget, spec, stored.submitted_at))
        if job := site.jobs.get(str(stored.id)):
            requests.set_held(site, job, stored.held_by is not None, now)
            if stored.cancelled_by:
                requests.cancel(site, job, stored.cancelled_by, now)


def _read_budgets(session: Session, site: Site, now: int) -> None:
    requests.set_budgets(site, load_tree(session))
    for move in session.exec(select(JobMoveRow).where(col(JobMoveRow.job_id).in_(live_ids()))):
        if job := site.jobs.get(str(move.job_id)):
            requests.move_job(site, job, move.budget_id, now)


def _read_node(site: Site, row: NodeRow, now: int) -> None:
    if row.name not in site.nodes:
        drain.add_node(site, Node(row.name, row.cluster, NOTHING, reachable=False))
    node = site.nodes[row.name]
    if row.removed:
        drain.remove_node(site, node, now)
    elif row.hardware:
        hardware = Hardware.model_validate(row.hardware)
        drain.set_hardware(site, node, Resources(hardware.gpus, hardware.millicpus, hardware.memory))
    if row.drain_reason is None:
        drain.resume(site, node, ADMIN)
    else:
        site.drain(node, ADMIN, row.drain_reason, now)

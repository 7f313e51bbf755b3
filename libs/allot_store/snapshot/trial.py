"""Tries new budgets or settings on the core before they are acknowledged.

The trial runs on a model of the site, so that it takes no longer on a large one: one node of each kind, the newest
jobs that have not ended, and a few made-up ones. What passes here and fails later is set aside by the scheduler.
"""

import itertools
import logging
from collections.abc import Iterator
from typing import NamedTuple

from sqlalchemy.exc import DBAPIError
from sqlmodel import Session, col, select

from allot_core.api.events import attempts, node_lifecycle, requests
from allot_core.api.explain import why_gated, why_promised, why_waiting
from allot_core.api.model import (
    LIVE_STATES,
    MILLI,
    NO_WISHES,
    Aim,
    BudgetTree,
    Ending,
    EndingKind,
    Job,
    Node,
    Policy,
    Resources,
    Shape,
    Wishes,
)
from allot_core.api.scheduling import Site, schedule
from allot_core.api.units import DAY
from allot_protocol.base.problems import ProblemError
from allot_protocol.settings.site import SiteSettings
from allot_store.repositories.job_specs import StoredSpec, new_job
from allot_store.repositories.live_jobs import CURRENT_BUDGET
from allot_store.repositories.shared_lists import SharedLists
from allot_store.snapshot.damaged_specs import SPEC_TEXT, WITHOUT_SPEC, read_spec
from allot_store.snapshot.set_aside import RecordKind, describe_error, load_set_aside
from allot_store.tables.api import JobRow, NodeRow
from allot_store.tables.scheduler import JobStatusRow, NodeStatusRow
from allot_store.tables.shared import JobMoveRow

_JOBS, _LEAVES, _KINDS_OF_NODE, _STEPS = 10, 4, 8, 3
_USUAL_NODE = Resources(8, 64 * MILLI, 2**39)

_log = logging.getLogger(__name__)


class TrialSetup(NamedTuple):
    """The settings and the budget tree with which the core is tried."""

    settings: SiteSettings
    tree: BudgetTree


def check_on_core(session: Session, before: TrialSetup, after: TrialSetup, now: int) -> None:
    """Refuses a change that the core fails on.

    If the core fails without the change too, it is allowed, since it may be the cure.
    """
    if before.settings == after.settings and before.tree.budgets == after.tree.budgets:
        return
    changed = {key for key, budget in after.tree.budgets.items() if budget != before.tree.budgets.get(key)}
    if (error := _failure(session, after, changed, now)) and not _failure(session, before, changed, now):
        _log.error("A change was refused, since the core fails on it", exc_info=error)
        cause = f"The scheduler could not work with this change, so it was not made: {describe_error(error)}."
        raise ProblemError(422, cause, "Try less extreme values. This is a bug in Allot, and the log has its details.")


def _failure(session: Session, setup: TrialSetup, changed: set[str], now: int) -> Exception | None:
    try:
        _run(_model(session, setup, changed, now), now)
    except DBAPIError:
        raise
    except Exception as error:
        return error
    return None


def _model(session: Session, setup: TrialSetup, changed: set[str], now: int) -> Site:
    settings, tree = setup
    site = Site(policy := settings.core_policy(), settings.cluster_names, tree, settings.geography())
    site.ladder = settings.repair.as_ladder(settings.health)
    sizes = NodeStatusRow.gpus, NodeStatusRow.millicpus, NodeStatusRow.memory
    kinds = session.exec(select(NodeRow.cluster, *sizes).join(NodeStatusRow).where(sizes[1] > 0).distinct()).all()
    for cluster in site.clusters:
        own = sorted(Resources(gpus, cpus, memory) for where, gpus, cpus, memory in kinds if where == cluster)[
            -_KINDS_OF_NODE:
        ]
        for hardware in own or [_USUAL_NODE]:
            node_lifecycle.add_node(site, Node(f"node{len(site.nodes)}", cluster, hardware))
    leaves = sorted(filter(tree.is_leaf, tree.lineage), key=lambda leaf: changed.isdisjoint(tree.lineage[leaf]))
    made_up = _made_up_jobs(policy, tuple(site.clusters), leaves[:_LEAVES], now)
    for job in itertools.chain(made_up, _newest_jobs(session, tree)):
        requests.submit(site, job)
    return site


def _made_up_jobs(policy: Policy, clusters: tuple[str, ...], leaves: list[str], now: int) -> Iterator[Job]:
    """Yields four jobs for each leaf: one that starts, a gang that has to wait, a flexible one and a free one."""
    serials, length = itertools.count(), max(policy.default_min_runtime, 1)
    for leaf in leaves:
        for budget, shape, wishes in (
            (leaf, Shape(1), NO_WISHES),
            (leaf, Shape(1, replicas=_USUAL_NODE.gpus), NO_WISHES),
            (leaf, Shape(1), Wishes(deadline=now + 2 * DAY, flexible=Aim.CHEAPEST)),
            (None, Shape(1), NO_WISHES),
        ):
            serial, lengths = next(serials), (length if budget else 0, policy.default_grace)
            yield Job(f"trial{serial}", "", budget, shape, clusters, *lengths, now, -serial, wishes=wishes)


def _newest_jobs(session: Session, tree: BudgetTree) -> Iterator[Job]:
    spared = load_set_aside(session).spares(RecordKind.JOB, JobStatusRow.job_id)
    live = select(JobStatusRow.job_id).where(col(JobStatusRow.state).in_(LIVE_STATES), spared)
    newest = live.order_by(col(JobStatusRow.job_id).desc()).limit(_JOBS)
    jobs = select(JobRow, CURRENT_BUDGET, SPEC_TEXT).options(WITHOUT_SPEC).outerjoin(JobMoveRow)
    lists = SharedLists(session)
    for row, budget, text in session.exec(jobs.where(col(JobRow.id).in_(newest))).all():
        spec = read_spec(row.id, text, lambda stored: StoredSpec.model_validate(lists.whole(stored)))
        if spec and (budget is None or (budget in tree.budgets and tree.is_leaf(budget))):
            yield new_job(row, spec, spec.terms(budget))


def _run(site: Site, now: int) -> None:
    """Takes a few steps of scheduling, in which jobs start, outlast their protections, and are preempted."""
    for _ in range(_STEPS):
        plan = schedule(site, now)
        list(why_waiting(site, list(site.lines.values()), now))
        for job in site.jobs.values():
            if job.gate:
                why_gated(site, job)
            elif job.promise:
                why_promised(job.promise)
        for attempt in plan.starts:
            for replica in attempt.replicas:
                attempts.replica_started(site, attempt, replica, now, now)
        now += site.policy.default_min_runtime + 1
        for attempt in plan.stops:
            for replica in attempt.replicas:
                attempts.replica_ended(site, attempt, replica, Ending(EndingKind.STOPPED, now, 0), now)

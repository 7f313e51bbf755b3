"""Applies edits of the budgets to the core.

Events may be read late, so it dates each change of a share, of a job's budget or of demand by when it really happened.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager

from pydantic import ValidationError
from sqlmodel import Session, col, select

from allot_core.api.events import requests
from allot_core.api.model import BudgetTree, ClusterInfo, Geography, Job
from allot_core.api.scheduling import Site
from allot_core.api.shares import (
    LATE,
    Payers,
    backdate_entitlements,
    backdating_demand,
    catch_up_with_calendars,
    rewrite_entitlements,
)
from allot_core.api.units import SECOND
from allot_store.budget_edits import load_tree
from allot_store.journal import OutboxEvent, Topic
from allot_store.repositories import ENTITLEMENT, live_ids, load_levels
from allot_store.tables import JobMoveRow


def happened_at(row: OutboxEvent, now: int) -> int:
    """Returns when an event took effect.

    A dated edit counts from its date, even if the budget service was down then.
    """
    return min(now, row.details.get("due") or row.at or now)


def read_budgets(session: Session, site: Site, rows: Sequence[OutboxEvent], now: int) -> dict[str, Payers]:
    """Loads the budget tree and moves jobs as the events say.

    Returns the earlier payers of the moved jobs, by job id.
    """
    requests.set_budgets(site, load_tree(session))
    payers: defaultdict[str, list[tuple[int, str | None]]] = defaultdict(list)
    for row in (row for row in rows if row.topic == Topic.BUDGETS):
        at = happened_at(row, now)
        for source, to, job_ids in row.details.get("moves", ()):
            for job_id in map(str, job_ids):
                payers[job_id].append((at, source))
                if (job := site.jobs.get(job_id)) and job.budget == source:
                    since = max(at, job.attempt.started_at if job.attempt else job.submitted_at)
                    with backdating_demand(site, job, since, now):
                        requests.move_job(site, job, to, at)
    for move in session.exec(select(JobMoveRow).where(col(JobMoveRow.job_id).in_(live_ids()))):
        if job := site.jobs.get(str(move.job_id)):
            requests.move_job(site, job, move.budget_id, now)
    return dict(payers)


class ShareHistory:
    """Backdates entitlement for each edit, node change or change of settings that is read late, by the terms of its
    time.
    """

    def __init__(self, session: Session, site: Site, rows: Sequence[OutboxEvent], now: int) -> None:
        self._session, self._site, self._version = session, site, None
        times = (
            (row.id, happened_at(row, now)) for row in rows if row.topic in (Topic.BUDGETS, Topic.NODE, Topic.SITE)
        )
        self._late = {row_id: at for row_id, at in times if now - at >= LATE}
        # A thousand nodes that join at once are one change.
        pairs = itertools.pairwise(self._late.items())
        self._followed = {row_id for (row_id, at), (_, then) in pairs if at // SECOND == then // SECOND}
        settings = [row for row in rows if row.topic == Topic.SITE and row.details]
        site.entitlements.geography, *later = *map(_geography_before, settings), site.geography
        self._geographies = {row.id: each for row, each in zip(settings, later, strict=True)}
        # A site that was just read has today's tree, which it has not entitled anybody by yet.
        if versions := [row.details["version"] for row in rows if row.topic == Topic.BUDGETS and row.details]:
            site.entitlements.tree = self._tree(min(versions) - 1)

    @contextmanager
    def dating(self, row: OutboxEvent) -> Iterator[None]:
        """Wraps the applying of one event. It must be called for the events in their order."""
        if (at := self._late.get(row.id)) is None:
            yield
            return
        catch_up_with_calendars(site := self._site, at)
        yield
        site.entitlements.geography = self._geographies.get(row.id, site.entitlements.geography)
        if row.topic == Topic.BUDGETS:
            self._version = row.details.get("version")
        if row.id in self._followed:
            return
        version, self._version = self._version, None
        tree = self._tree(version) if version else site.entitlements.tree or site.tree
        if version and at < site.entitlements.at:
            rewrite_entitlements(site, tree, at, load_levels(self._session, ENTITLEMENT, at))
        else:
            backdate_entitlements(site, tree, at)

    def _tree(self, version: int) -> BudgetTree:
        """Loads an earlier tree.

        Today's stands in for one that cannot be read any more, as when its time zone is gone.
        """
        try:
            return load_tree(self._session, version)
        except ValidationError:
            return self._site.tree


def _geography_before(row: OutboxEvent) -> Geography:
    """Returns the geography before a change of settings, as far as entitlement depends on it."""
    return Geography({name: ClusterInfo(*regions) for name, regions in row.details["earlier_regions"].items()})


class JobHistory:
    """Backdates each job's demand: a submission to its own time, and any other change to the job's latest event."""

    def __init__(self, site: Site, rows: Sequence[OutboxEvent], payers: Mapping[str, Payers], now: int) -> None:
        self._site, self._payers, self._now = site, payers, now
        self._changed_at = {row.job_id: happened_at(row, now) for row in rows}

    def submitting(self, job: Job) -> AbstractContextManager[None]:
        return backdating_demand(self._site, job, job.submitted_at, self._now, self._payers.get(job.id, ()))

    def changing(self, job: Job) -> AbstractContextManager[None]:
        at = max(self._changed_at[int(job.id)], job.submitted_at)
        return backdating_demand(self._site, job, at, self._now, self._payers.get(job.id, ()))

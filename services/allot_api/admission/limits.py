"""Counts the jobs that the site's admission limits cover, and refuses a job that would pass one."""

import json
from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, case, literal_column
from sqlmodel import Session, col, func, select

from allot_api.infra.site_cache import Inventory
from allot_api.views.jobs import NewJob
from allot_core.api.admission import InadmissibleError, Limit, Load, refusal
from allot_core.api.model import MILLI, Shape
from allot_core.api.units import HOUR
from allot_protocol.base.problems import ProblemError
from allot_store.budget_edits import Budgets, limits_by_path
from allot_store.repositories import CURRENT_BUDGET, live_ids
from allot_store.tables import JobMoveRow, JobRow

_LOCK = int.from_bytes(b"allotlim")


class Limiter:
    """Enforces the admission limits during one transaction, which has already locked the site and the submitters."""

    def __init__(
        self, session: Session, inventory: Inventory, budgets: Budgets, now: int, *, needs_lock: bool = True
    ) -> None:
        self._session, self._inventory, self._budgets, self._now = session, inventory, budgets, now
        self._needs_lock = needs_lock
        # Most sites have none, and every submission comes this way.
        named = limits_by_path(inventory.settings, budgets) if inventory.settings.admission else []
        self._limits = [each.as_limit() for each in named]
        self._loads: dict[Limit, Load] = {}

    def take(self, jobs: Sequence[NewJob]) -> None:
        """Counts new jobs against the limits, or refuses them all. Call it before they are stored."""
        added = {}
        for limit in self._limits:
            if covered := [job for job in jobs if limit.covers(job.job_class, job.spec["budget"])]:
                added[limit] = self._load_of(covered)
        if added:
            self._add(added)

    def move(self, job: NewJob, from_path: str | None) -> None:
        """Counts a job against the limits of its new budget.

        It is no new submission, so limits by the hour do not apply.
        """
        covering = (limit for limit in self._limits if limit.covers(job.job_class, job.spec["budget"]))
        load = self._load_of([job])._replace(submitted=())
        self._add({limit: load for limit in covering if not limit.covers(job.job_class, from_path)})

    def _add(self, added: dict[Limit, Load]) -> None:
        for limit in added.keys() - self._loads.keys():
            self._loads[limit] = self._count(limit)
        try:
            refused = refusal([(limit, self._loads[limit], load) for limit, load in added.items()], self._now)
        except InadmissibleError as never:
            raise ProblemError(422, never.cause, never.remedy, never.field) from None
        if refused:
            raise ProblemError(429, refused.cause, refused.remedy, retry_after=refused.retry_after)
        self._loads.update({limit: self._loads[limit].plus(load) for limit, load in added.items()})

    def _load_of(self, jobs: Sequence[NewJob]) -> Load:
        asked = (
            self._milligpus(spec["gpus"], spec.get("mig"), spec["clusters"] if spec.get("exclusive") else [])
            * spec["replicas"]
            for spec in (job.spec for job in jobs)
        )
        return Load(len(jobs), sum(asked), [self._now] * len(jobs))

    def _milligpus(self, gpus: int, mig: str | None, exclusive_in: list[str]) -> int:
        """Returns the least that one replica holds. In the clusters of `exclusive_in`, that is a whole node."""
        shape = Shape(gpus, mig=mig, exclusive=True)
        kinds = (kind for name in exclusive_in for kind in self._inventory.nodes.get(name, ()))
        whole = (shape.milligpus_on(kind) for kind in kinds if kind.covers(shape.need(kind)))
        return min(whole, default=gpus * MILLI + self._inventory.mig_parts.get(mig or "", 0))

    def _count(self, limit: Limit) -> Load:
        connection = self._session.connection()
        if self._needs_lock and connection.dialect.name == "postgresql":
            # One for all limits, so that no two APIs can deadlock. SQLite has one writer anyway.
            connection.execute(select(func.pg_advisory_xact_lock(_LOCK)))
            self._needs_lock = False
        covered: list[ColumnElement[bool]] = [col(JobRow.job_class) == limit.job_class] if limit.job_class else []
        if limit.budget:
            covered.append(CURRENT_BUDGET.in_(self._budgets.below(self._budgets.find(limit.budget, "budget"))))

        def of_covered(*columns: Any) -> Any:
            return select(*columns).select_from(JobRow).outerjoin(JobMoveRow).where(*covered)

        jobs = milligpus = 0
        if limit.jobs is not None or limit.gpus is not None:
            spec: Any = col(JobRow.spec)
            kind = {
                "gpus": spec["gpus"].as_integer(),
                "mig": spec["mig"].as_string(),
                "exclusive_in": case((spec["exclusive"].as_boolean(), spec["clusters"].as_string())),
            }
            labelled = (column.label(name) for name, column in kind.items())
            live = of_covered(*labelled, func.count(), func.sum(spec["replicas"].as_integer()))
            live = live.where(col(JobRow.id).in_(live_ids())).group_by(*map(literal_column, kind))
            for gpus, mig, exclusive_in, number, replicas in connection.execute(live):
                each = self._milligpus(gpus, mig, json.loads(exclusive_in or "[]"))
                jobs, milligpus = jobs + number, milligpus + each * replicas
        if limit.per_hour is None:
            return Load(jobs, milligpus)
        # Ids rise with time, so neither query reads more than the last hour's jobs.
        earlier = select(JobRow.id).where(JobRow.submitted_at <= self._now - HOUR).order_by(col(JobRow.id).desc())
        recent = of_covered(JobRow.submitted_at).where(JobRow.id > (connection.scalar(earlier.limit(1)) or 0))
        return Load(jobs, milligpus, sorted(connection.scalars(recent)))

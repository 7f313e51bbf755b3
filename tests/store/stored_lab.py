"""The core's test site, with everything that happens to it written to a real database."""

from datetime import timedelta

from sqlmodel import select

from allot_core.base.resources import MILLI
from allot_core.model.budgets import BudgetTree
from allot_protocol.base.units import to_datetime
from allot_protocol.job_fields.conditions import Condition, write_entry
from allot_protocol.jobs.specs import JobSpec
from allot_protocol.settings.site import SiteSettings
from allot_store.budget_edits.tree import Budgets, load_tree, save_budgets
from allot_store.snapshot.site_reader import load_site
from allot_store.snapshot.site_writer import save_changes
from allot_store.tables.api import BookingRow, GroupRow, JobRow, NodeRow, SiteRow, UserRow
from tests.core.lab import Lab


class StoredLab(Lab):
    """Job ids must be numbers, as the database's are."""

    def __init__(self, database, **options):
        self.database, self._saved_jobs, self._saved_tree = database, 0, None
        self.limits, self.changed = {}, set()
        self._policy = {
            name: value for name, value in options.items() if name not in ("nodes", "shares", "age", "places")
        }
        super().__init__(**options)

    def plan(self):
        plan = super().plan()
        self.save(plan.changes)
        return plan

    def rebuilt(self):
        """What a scheduler that started now would hold, had the last one committed all that it had heard."""
        self.save(self.site.plan.changes)
        with self.database.reading() as session:
            return load_site(session, self.now)

    def save(self, changes):
        with self.database.writing() as session:
            if self._saved_tree is None:
                self._seed(session)
            if self._saved_tree is not self.site.tree:
                old = Budgets(load_tree(session) if self._saved_tree else BudgetTree(), {})
                save_budgets(session, old, Budgets(self.site.tree, {}), "test", "", [])
            for job in list(self.jobs.values())[self._saved_jobs :]:
                if not session.exec(select(UserRow).where(UserRow.name == job.owner)).first():
                    session.add(UserRow(name=job.owner))
                    session.flush()
                session.add(_row_of(job, self.node_lists[job.id]))
                if job.group:
                    limit = self.limits.get(job.group)
                    session.merge(
                        GroupRow(id=int(job.group[1:]), owner=job.owner, name=None, limit=limit, submitted_at=0)
                    )
            for each in changes.bookings:
                group = {"group_id": int(each.group[1:]), "replicas": each.replicas} if each.group else {}
                terms = {name: getattr(each, name) for name in ("cluster", "gpus", "since", "until", "warm_up")}
                session.merge(
                    BookingRow(id=int(each.id), author="", budget_id=each.budget, reason="", **terms, **group)
                )
            for job in changes.jobs:
                if job.kind == "session" or job.next_terms or job in self.changed:
                    session.merge(_row_of(job, self.node_lists[job.id]))
            session.flush()
            self._saved_jobs, self._saved_tree = len(self.jobs), self.site.tree
            save_changes(session, self.site, changes, self.now)

    def _seed(self, session):
        policy = {name: value if name == "window_steps" else f"{value}ms" for name, value in self._policy.items()}
        settings = SiteSettings.model_validate(self.settings.as_written() | {"policy": policy})
        session.add(SiteRow(id="test", settings=settings.as_written()))
        session.add_all(NodeRow(name=n.name, cluster=n.cluster, token_digest=n.name) for n in self.site.nodes.values())


def _row_of(job, node_lists):
    terms = job.next_terms or job.terms
    spec = JobSpec(
        command=["true"],
        gpus=job.shape.gpus,
        replicas=job.replica_range[1] if job.replica_range else job.shape.replicas,
        cpus=job.shape.millicpus and job.shape.millicpus / MILLI,
        min_runtime=timedelta(milliseconds=terms.min_runtime),
        grace=timedelta(milliseconds=job.grace),
        resumable=job.resumable,
        priority=terms.priority,
        clusters=terms.clusters,
        retries=job.retries,
        name=job.name or None,
        depends_on=_entries(terms.after),
        time_limit=job.time_limit and timedelta(milliseconds=job.time_limit),
        one_per_node=job.shape.one_per_node,
        exclusive=job.shape.exclusive,
        leader=job.has_leader,
        **node_lists,
    )
    fields = {"owner": job.owner, "budget_id": job.budget, "free": job.free, "submitted_at": job.submitted_at}
    fields |= {"group_id": int(job.group[1:]) if job.group else None, "member": job.member}
    fields |= {"wanted_attempts": job.wanted_attempts}
    return JobRow(
        id=int(job.id), name=spec.name, spec=spec.model_dump(mode="json") | _extras(job, terms.wishes), **fields
    )


def _entries(dependencies):
    kinds = {
        "success": "succeeded",
        "failure": "failed",
        "no_success": "unsuccessful",
        "end": "ended",
        "start": "started",
    }
    entries = {}
    for each in dependencies:
        condition = Condition(kinds.get(each.when, each.when), each.id, each.delay // 1000)
        entries.setdefault(each.clause or each, []).append(condition)
    return [write_entry(conditions) for conditions in entries.values()]


def _extras(job, wishes):
    extras = {name: getattr(wishes, name) for name in ("regions", "datasets", "near", "flexible")}
    extras |= {
        name: time and to_datetime(time).isoformat()
        for name in ("not_before", "deadline")
        for time in [getattr(wishes, name)]
    }
    extras |= {
        "estimate": wishes.estimate and f"{wishes.estimate}ms",
        "mig": job.shape.mig,
        "service": job.kind == "service",
    }
    if topology := job.shape.topology:
        extras["require_same" if topology.is_required else "prefer_same"] = topology.label
    return extras | {"min_replicas": job.replica_range and job.replica_range[0]}

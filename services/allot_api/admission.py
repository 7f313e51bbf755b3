"""Turns a job spec into a row, or refuses a job that could never run."""

import hashlib
import json
from collections import Counter
from datetime import timedelta

from sqlmodel import Session, select

from allot_core import admission
from allot_core.resources import Resources
from allot_protocol import units
from allot_protocol.jobs import JobSpec
from allot_protocol.nodes import Hardware
from allot_protocol.problems import ProblemError
from allot_protocol.site import SiteSettings
from allot_store import journal
from allot_store.budget_tree import Budgets, load_budgets
from allot_store.live_jobs import count_live
from allot_store.nodes import IS_PRESENT
from allot_store.settings import known_cluster, lock_site
from allot_store.tables.api import JobRow, NodeRow, UserRow

_UNKNOWN = 2**60
"""The CPUs and memory of a node that has not joined yet: enough for anything."""


def submit(session: Session, user: UserRow, spec: JobSpec, idempotency_key: str | None) -> tuple[JobRow, bool]:
    """The job, and whether it is new."""
    settings = lock_site(session, shared=True)
    # One submission at a time for each person, so that neither a key nor the limit can be raced.
    session.exec(select(UserRow.name).where(UserRow.name == user.name).with_for_update(key_share=True)).one()
    digest = hashlib.sha256(json.dumps(spec.model_dump(mode="json", exclude_defaults=True), sort_keys=True).encode())
    if idempotency_key and (earlier := _earlier(session, user, idempotency_key, digest.hexdigest())):
        return earlier, False
    row = admit(session, settings, user, spec)
    row.idempotency_key, row.request_digest = idempotency_key, digest.hexdigest() if idempotency_key else None
    session.add(row)
    session.flush()
    journal.post(session, journal.Topic.JOB, row.id)
    journal.audit(session, user.name, "job.submit", f"jobs/{row.id}", budget=row.spec["budget"], name=row.name)
    return row, True


def admit(session: Session, settings: SiteSettings, user: UserRow, spec: JobSpec) -> JobRow:
    if user.account is None and settings.shared_account is None:
        remedy = f"An admin maps one with `allot users set {user.name} --account ACCOUNT`."
        raise ProblemError(403, f"{user.name} has no Unix account for jobs to run as.", remedy)
    clusters = [known_cluster(settings, name, "clusters") for name in dict.fromkeys(spec.clusters)]
    clusters = clusters or settings.cluster_names[:1]
    budgets = load_budgets(session)
    try:
        asked = (None if length is None else units.millis(length) for length in (spec.min_runtime, spec.grace))
        contract = admission.settle_contract(settings.core_policy(), *asked)
        free = not contract.min_runtime
        budget = None if free and spec.budget is None else _paying_leaf(budgets, user, spec.budget)
        if budget and not free:
            admission.check_caps(budgets.tree, budget, spec.shape)
        admission.check_hardware(spec.shape, _nodes_of(session, settings, clusters))
    except admission.InadmissibleError as refusal:
        raise ProblemError(422, refusal.cause, refusal.remedy, refusal.field) from None
    if count_live(session, user.name) >= (limit := settings.limits.jobs_per_person):
        cause = f"You have {limit:,} jobs queued or running, which is this site's limit for one person."
        raise ProblemError(429, cause, "Wait for some to end, or cancel some.")

    settled = {
        "budget": budget and budgets.tree.path(budget),
        "clusters": clusters,
        "min_runtime": timedelta(milliseconds=contract.min_runtime),
        "grace": timedelta(milliseconds=contract.grace),
    }
    stored = spec.model_copy(update=settled).model_dump(mode="json")
    return JobRow(owner=user.name, name=spec.name, budget_id=budget, free=free, spec=stored, submitted_at=units.now())


def _earlier(session: Session, user: UserRow, key: str, digest: str) -> JobRow | None:
    row = session.exec(select(JobRow).where(JobRow.owner == user.name, JobRow.idempotency_key == key)).first()
    if row and row.request_digest != digest:
        cause = f"This Idempotency-Key was used for job {row.id}, which is a different job."
        raise ProblemError(422, cause, "Use a new key for each job.", "Idempotency-Key")
    return row


def _paying_leaf(budgets: Budgets, user: UserRow, path: str | None) -> str:
    leaves = {known: key for known, key in budgets.by_path.items() if budgets.tree.is_leaf(key)}
    own = [known for known, key in leaves.items() if budgets.may_charge(user.name, key)]
    own = own or (list(leaves) if user.admin else [])
    if path is None and len(own) == 1:
        return leaves[own[0]]
    choices = f"Name one of {_listed(own)}" if own else "Ask a manager to add you to a budget"
    remedy = f"{choices}, or submit a free job with min_runtime 0."
    if path is None:
        raise ProblemError(422, f"You may charge {len(own) or 'no'} budgets, and named none.", remedy, "budget")
    budget = budgets.find(path, "budget")
    if not budgets.tree.is_leaf(budget):
        below = [known for known, key in leaves.items() if budget in budgets.tree.lineage[key]]
        cause = f"{path} has children, and only a leaf is charged."
        raise ProblemError(422, cause, f"Name one of {_listed(below)}.", "budget")
    if not (user.admin or budgets.may_charge(user.name, budget)):
        raise ProblemError(403, f"You are not a member of {path}.", remedy, "budget")
    return budget


def _listed(paths: list[str]) -> str:
    return ", ".join(paths[:8]) + (f" and {len(paths) - 8} more" if len(paths) > 8 else "")


def _nodes_of(session: Session, settings: SiteSettings, clusters: list[str]) -> dict[str, Counter[Resources]]:
    """The nodes that have joined, up or down, and those that are planned or added but have not."""
    rows = session.exec(select(NodeRow.cluster, NodeRow.hardware).where(IS_PRESENT)).all()
    nodes = {}
    for cluster in (cluster for cluster in settings.clusters if cluster.name in clusters):
        added = [hardware for name, hardware in rows if name == cluster.name]
        joined = [Hardware.model_validate(hardware) for hardware in added if hardware]
        kinds = Counter(Resources(node.gpus, node.millicpus, node.memory) for node in joined)
        if awaited := max(cluster.nodes, len(added)) - len(joined):
            alike = [kind for kind in kinds if kind.gpus == cluster.gpus_per_node]
            kinds[max(alike, default=Resources(cluster.gpus_per_node, _UNKNOWN, _UNKNOWN))] += awaited
        nodes[cluster.name] = kinds
    return nodes

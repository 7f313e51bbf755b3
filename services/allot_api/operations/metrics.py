"""Reports the whole site in Prometheus's format. No label holds a job or a user, and only a faulty node has its own."""

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

import redis
from prometheus_client import Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.parser import text_string_to_metric_families
from sqlmodel import Session, col, func, select

from allot_api.context import Context
from allot_api.views.nodes import all_nodes
from allot_core.api.model import LIVE_STATES, MILLI, NodeState
from allot_core.api.units import HOUR, SECOND
from allot_protocol.base import units
from allot_protocol.models.nodes import Node
from allot_protocol.wire import heartbeats
from allot_store.tables import AuditRow, ChargeRow, JobStatusRow, LeaderRow, NotificationRow, OutboxRow

_Values = Mapping[tuple[str, ...], float]


class _Collected:
    def __init__(self, metrics: Iterable[Metric]) -> None:
        self.collect = lambda: metrics


def exposition(services: Context) -> bytes:
    with services.database.reading() as session:
        settings = services.site_cache.inventory(session).settings
        nodes, clusters = all_nodes(session, settings), settings.cluster_names
        metrics = [*_of_nodes(nodes, clusters), *_of_work(services, session, nodes, clusters), *_of_the_site(session)]
    with contextlib.suppress(OSError):
        metrics.append(
            _gauge("blob_free_bytes", "Room in the blob folder.", [], {(): services.blobs.spool.room().free})
        )
    return generate_latest(_Collected([*metrics, *_of_services(services)]))


def _gauge(name: str, meaning: str, labels: Sequence[str], values: _Values) -> Metric:
    family = GaugeMetricFamily(f"allot_{name}", meaning, labels=labels)
    for key, value in sorted(values.items()):
        family.add_metric(key, value)
    return family


def _of_nodes(nodes: list[Node], clusters: list[str]) -> Iterator[Metric]:
    none: _Values = {(cluster, state.value): 0 for cluster in clusters for state in NodeState}
    states: _Values = Counter((node.cluster, node.state) for node in nodes)
    yield _gauge("nodes", "By state.", ["cluster", "state"], {**none, **states})
    versions: _Values = Counter((node.agent_version or "unknown",) for node in nodes if node.seen_at)
    yield _gauge("agents", "By release.", ["version"], versions)
    faults = [(node, fault) for node in nodes for fault in node.faults]
    failing: _Values = {(node.cluster, node.name, fault.check): 1 for node, fault in faults}
    yield _gauge("node_failing", "1 for each check that a node fails.", ["cluster", "node", "check"], failing)
    in_outbreaks = {(node.cluster, fault.check, node.name) for node, fault in faults if fault.is_outbreak}
    outbreaks: _Values = Counter(each[:2] for each in in_outbreaks)
    yield _gauge("outbreak_nodes", "Nodes that fail one check together.", ["cluster", "check"], outbreaks)
    waiting: _Values = {(name,): sum(n.is_over_limit for n in nodes if n.cluster == name) for name in clusters}
    yield _gauge("nodes_over_repair_limit", "Faulty nodes that are left in service.", ["cluster"], waiting)


def _of_work(services: Context, session: Session, nodes: list[Node], clusters: list[str]) -> Iterator[Metric]:
    by_state = select(JobStatusRow.state, func.count()).where(col(JobStatusRow.state).in_(LIVE_STATES))
    jobs = dict(session.exec(by_state.group_by(col(JobStatusRow.state))).all())
    yield _gauge("jobs", "That have not ended.", ["state"], {(each.value,): jobs.get(each, 0) for each in LIVE_STATES})

    tree, held = services.site_cache.budgets(session).tree, Counter[tuple[str, ...]]()
    open_charges = select(ChargeRow.cluster, ChargeRow.budget_id, ChargeRow.rate).where(col(ChargeRow.until).is_(None))
    for cluster, budget, rate in session.exec(open_charges):
        held[cluster, tree.path(budget).partition("/")[0] if budget else "(free)"] += rate
    by_budget = {key: rate / MILLI for key, rate in held.items()}
    yield _gauge("budget_gpus", "Held under each budget at the top of the tree.", ["cluster", "budget"], by_budget)
    for name, meaning, figure in (("gpus", "Of all nodes.", "gpus"), ("idle_gpus", "To be had now.", "idle_gpus")):
        totals: _Values = {(c,): sum(getattr(node, figure) for node in nodes if node.cluster == c) for c in clusters}
        yield _gauge(name, meaning, ["cluster"], totals)
    instances: Counter[tuple[str, ...]] = Counter((n.cluster, each.profile) for n in nodes for each in n.mig)
    idle = Counter[tuple[str, ...]]((n.cluster, each.profile) for n in nodes for each in n.mig if each.is_idle)
    yield _gauge("mig_instances", "Of all nodes.", ["cluster", "profile"], instances)
    yield _gauge("idle_mig_instances", "To be had now.", ["cluster", "profile"], {key: idle[key] for key in instances})


def _of_the_site(session: Session) -> Iterator[Metric]:
    now, renewed_at = units.now(), session.exec(select(func.max(LeaderRow.renewed_at))).one() or 0
    yield _gauge("leader_age_seconds", "Since a scheduler last worked.", [], {(): (now - renewed_at) / SECOND})
    yield _gauge("outbox_rows", "News that no service has taken in yet.", [], {(): backlog(session)})
    yield _gauge("notifications_failed", "Given up in the last hour.", [], {(): failed_notifications(session, now)})
    yield _gauge("last_backup_timestamp_seconds", "0 if there was none.", [], {(): last_backup(session) / SECOND})


def backlog(session: Session) -> int:
    """Returns how many outbox rows no service has handled yet."""
    return session.exec(select(func.count()).select_from(OutboxRow)).one()


def failed_notifications(session: Session, now: int) -> int:
    """Returns how many notifications were given up in the last hour."""
    undelivered = select(func.count()).where(NotificationRow.state == "failed", NotificationRow.due_at > now - HOUR)
    return session.exec(undelivered).one()


def last_backup(session: Session) -> int:
    """Returns the time of the last backup, or 0 if there was none."""
    return session.exec(select(func.max(AuditRow.at)).where(AuditRow.subject == "backups")).one() or 0


def _of_services(services: Context) -> Iterator[Metric]:
    try:
        beats = heartbeats.heartbeats(services.redis)
    except redis.RedisError:
        beats = None
    yield _gauge("redis_up", "Whether the API reaches Redis.", [], {(): beats is not None})
    if beats is None:
        return
    copies: _Values = {(name,): sum(beat.service == name for beat in beats) for name in heartbeats.SERVICES}
    yield _gauge("service_processes", "That are alive.", ["service"], copies)
    ahead: _Values = {(beat.service, beat.process): beat.ahead / SECOND for beat in beats}
    yield _gauge("clock_offset_seconds", "Ahead of Redis's clock.", ["service", "process"], ahead)
    families: dict[str, Metric] = {}
    for beat in beats:
        for own in text_string_to_metric_families(beat.metrics):
            family = families.setdefault(own.name, Metric(own.name, own.documentation, own.type))
            for sample in own.samples:
                labels = sample.labels | {"service": beat.service, "process": beat.process}
                family.add_sample(sample.name, labels, sample.value)
    yield from families.values()

"""What each node should be running."""

from collections.abc import Iterable
from typing import NamedTuple

from sqlmodel import select

from allot_core.jobs import Attempt, Replica
from allot_core.nodes import Node
from allot_core.policy import SECOND
from allot_core.site import Site
from allot_protocol.messages import Launch, NodeReport, Orders, ReplicaOrder
from allot_protocol.nodes import Hardware
from allot_scheduler.leader import Lead
from allot_scheduler.reports import current_replica
from allot_store.database import Database
from allot_store.job_specs import StoredSpec
from allot_store.settings import load_settings
from allot_store.tables.api import JobRow, NodeRow, UserRow

_LONGEST_HEARTBEAT = 5 * SECOND
_IN_FLIGHT = SECOND
"""How long orders may be on their way before a report that has not seen them means they were lost."""


class _Program(NamedTuple):
    spec: StoredSpec
    account: str | None
    master_address: str


class _Sent(NamedTuple):
    orders: Orders
    at: int


class Dispatcher:
    """Keeps nothing that the database and the next reports could not give again."""

    def __init__(self, database: Database, site: Site, lead: Lead) -> None:
        self._database, self._site, self._lead = database, site, lead
        with database.reading() as session:
            self._settings = load_settings(session)
        self._programs: dict[Attempt, _Program] = {}
        self._ports: dict[Attempt, int] = {}
        self._sent: dict[str, _Sent] = {}
        self._stale = set(site.nodes)

    def forget_what_was_sent(self) -> None:
        self._sent.clear()
        self._stale.update(self._site.nodes)

    def heard(self, node: Node, report: NodeReport, now: int) -> None:
        sent = self._sent.get(node.name)
        was_lost = sent and report.seen != sent.orders.sequence and now - sent.at >= _IN_FLIGHT
        if sent is None or report.seen is None or was_lost:
            self._sent.pop(node.name, None)
            self._stale.add(node.name)
        for seen in report.replicas:
            current = current_replica(self._site, node, seen) if seen.replica == 0 else None
            if current and seen.port and current[0].running_at is None and current[0] not in self._ports:
                self._ports[current[0]] = seen.port
                self._stale.update(current[0].takes)

    def orders_due(self, changed: Iterable[str], now: int) -> dict[str, Orders]:
        """New orders, for the nodes whose orders differ from those that they last got."""
        names, self._stale = self._stale.union(changed), set()
        heartbeat = min(_LONGEST_HEARTBEAT, self._site.policy.silence // 4)
        due = {}
        for name in sorted(names):
            replicas = self._replica_orders(self._site.nodes[name])
            if name not in self._sent or self._sent[name].orders.replicas != replicas:
                due[name] = Orders(sequence=self._lead.next_sequence(), heartbeat_ms=heartbeat, replicas=replicas)
                self._sent[name] = _Sent(due[name], now)
        for launching in (self._programs, self._ports):
            for attempt in [a for a in launching if a.running_at is not None or a.ended_at is not None]:
                del launching[attempt]
        return due

    def _replica_orders(self, node: Node) -> list[ReplicaOrder]:
        return [
            ReplicaOrder(
                job_id=attempt.job.id,
                attempt=attempt.number,
                replica=index,
                launch=None if attempt.stop or replica.started_at is not None else self._launch(attempt, replica),
                stop=attempt.stop is not None,
            )
            for attempt in sorted(node.attempts, key=lambda attempt: attempt.job.serial)
            for index, replica in enumerate(attempt.replicas)
            if replica.node == node.name and replica.ending is None
        ]

    def _launch(self, attempt: Attempt, replica: Replica) -> Launch:
        if attempt not in self._programs:
            self._programs[attempt] = self._read_program(attempt)
        spec, account, master_address = self._programs[attempt]
        ready = len(attempt.replicas) > 1 and all(other.acknowledged for other in attempt.replicas)
        return Launch(
            command=spec.command,
            env=spec.env,
            workdir=spec.workdir,
            account=account,
            replicas=len(attempt.replicas),
            gpus=list(replica.gpus),
            millicpus=replica.need.millicpus,
            memory=replica.need.memory,
            cpus_declared=spec.cpus is not None,
            memory_declared=spec.memory is not None,
            grace_ms=attempt.job.grace,
            kill_timeout_ms=self._site.policy.kill_timeout,
            log_limit=self._settings.limits.log_size,
            master_address=master_address,
            master_port=self._ports.get(attempt) if ready else None,
        )

    def _read_program(self, attempt: Attempt) -> _Program:
        """The account is read at each launch, so that a changed mapping holds for jobs that already wait."""
        first_node = select(NodeRow.hardware).where(NodeRow.name == attempt.replicas[0].node).scalar_subquery()
        query = select(JobRow.spec, UserRow.account, first_node).join(UserRow).where(JobRow.id == int(attempt.job.id))
        with self._database.reading() as session:
            spec, account, hardware = session.exec(query).one()
        address = Hardware.model_validate(hardware).address if len(attempt.takes) > 1 else "127.0.0.1"
        return _Program(StoredSpec.model_validate(spec), account or self._settings.shared_account, address)

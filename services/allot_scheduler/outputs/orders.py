"""Builds each node's orders, which list all that the node should be running."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import bindparam
from sqlmodel import Session, col, select

from allot_core.api.model import Attempt, Node, Replica
from allot_core.api.scheduling import Site
from allot_core.api.units import SECOND
from allot_protocol.models.nodes import Hardware
from allot_protocol.settings.site import SiteSettings
from allot_protocol.wire.messages import (
    Intervals,
    Launch,
    NodeReport,
    Orders,
    ReplicaOrder,
    SignalOrder,
    SlurmAllocation,
    program_of,
)
from allot_scheduler.inputs.reports import current_replica
from allot_scheduler.leader import Leadership
from allot_scheduler.outputs.upkeep_orders import check_plan, task_order
from allot_store.db import Database, batches
from allot_store.repositories import IS_PRESENT, StoredSpec, may_have_run
from allot_store.snapshot import RecordKind, SetAside
from allot_store.tables import AttemptRow, JobRow, NodeRow, SiteRow, UserRow

_LONGEST_HEARTBEAT = 5 * SECOND
_IN_FLIGHT = SECOND
"""How long orders may be on their way. After that, a report that has not seen them means that they were lost."""
_FENCE = 0.9
"""The fraction of `lost_after` within which a job on a cut-off node must be gone. The rest allows for clock drift."""
_LONGEST_LEASE = 60 * SECOND
"""A lease is shorter than `lost_after`, so that a dead node's has run out before its job starts again."""
_PROGRAMS = (
    select(JobRow.id, JobRow.spec, UserRow.account, JobRow.environment_id)
    .join(UserRow)
    .where(col(JobRow.id).in_(bindparam("ids")))
)


class _Program(NamedTuple):
    spec: StoredSpec
    account: str | None
    hosts: list[str]
    restores: bool
    inherits_env: bool
    shares_jobs_folder: bool
    allocation: SlurmAllocation | None


class _Sent(NamedTuple):
    orders: Orders
    at: int


class Dispatcher:
    """Works out which nodes need new orders.

    It keeps nothing that the database and the next reports could not supply again.
    """

    def __init__(
        self, database: Database, site: Site, lead: Leadership, settings: SiteSettings, aside: SetAside
    ) -> None:
        self._database, self._site, self._lead, self._settings = database, site, lead, settings
        self._frozen, self._nodes_set_aside = aside.frozen, aside.names(RecordKind.NODE)
        self._checks = functools.cache(functools.partial(check_plan, self._settings.health))
        self._programs: dict[Attempt, _Program] = {}
        self._ports: dict[Attempt, int] = {}
        self._sent: dict[str, _Sent] = {}
        self._clocks: dict[str, int] = {}
        """The last clock reading of each node that has asked to be told that it was heard."""
        self._stale = {*site.nodes, *self._nodes_set_aside}
        self._stores: tuple[int | None, set[tuple[str, str | None]]] = (None, set())
        """Caches the pairs of a cluster and one of its jobs folders, with the revision of the site that they are from.
        """

    def forget_what_was_sent(self) -> None:
        self._sent.clear()
        self._clocks.clear()
        self._stale.update(self._site.nodes, self._nodes_set_aside)

    def heard(self, name: str, report: NodeReport, now: int) -> None:
        node, sent = self._site.nodes.get(name), self._sent.get(name)
        if node is None and name not in self._nodes_set_aside:
            return
        was_lost = sent and report.seen != sent.orders.sequence and now - sent.at >= _IN_FLIGHT
        if report.clock is not None:
            self._clocks[name] = report.clock
        if sent is None or report.seen is None or was_lost or report.clock is not None:
            self._sent.pop(name, None)
            self._stale.add(name)
        for seen in report.replicas:
            current = current_replica(self._site, node, seen) if node and seen.replica == 0 else None
            if current and seen.port and current[0].running_at is None and current[0] not in self._ports:
                self._ports[current[0]] = seen.port
                self._stale.update(current[0].takes)

    def orders_due(self, changed: Iterable[str], now: int) -> dict[str, Orders]:
        """Returns new orders for the nodes whose orders differ from those that they last got."""
        names, self._stale = self._stale.union(changed), set()
        if not names:
            return {}
        self._read_programs(self._site.nodes[name] for name in names - self._nodes_set_aside)
        heartbeat = min(_LONGEST_HEARTBEAT, self._site.policy.silence // 4)
        due = {}
        for name in sorted(names):
            sent = self._sent[name].orders if name in self._sent else None
            # A node that is set aside is told this much, so that it stops a job which is cancelled.
            replicas, checks, task = self._frozen_orders(name), None, None
            if node := self._site.nodes.get(name):
                replicas += self._replica_orders(node)
                checks, task = self._checks(node.health.slate), task_order(node, self._settings.repair)
            if sent is None or (sent.replicas, sent.checks, sent.task) != (replicas, checks, task):
                sequence, heard = self._lead.next_sequence(), self._clocks.pop(name, None)
                due[name] = Orders(
                    sequence=sequence, heartbeat_ms=heartbeat, replicas=replicas, heard=heard, checks=checks, task=task
                )
                self._sent[name] = _Sent(due[name], now)
        for launching in (self._programs, self._ports):
            for attempt in [a for a in launching if a.running_at is not None or a.ended_at is not None]:
                del launching[attempt]
        return due

    def _frozen_orders(self, name: str) -> list[ReplicaOrder]:
        return [
            ReplicaOrder(
                job_id=each.job_id, attempt=each.attempt, replica=each.replica, launch=None, stop=each.is_stopping
            )
            for each in self._frozen.get(name, ())
            if not each.has_ended
        ]

    def _replica_orders(self, node: Node) -> list[ReplicaOrder]:
        return [
            ReplicaOrder(
                job_id=attempt.job.id,
                attempt=attempt.number,
                replica=index,
                launch=self._launch(attempt, replica) if self._may_launch(attempt, replica) else None,
                stop=attempt.stop is not None,
                stop_cause=attempt.stop.cause.value if attempt.stop else None,
                time_limit_ms=attempt.job.time_limit,
                signals=[
                    SignalOrder(number=each.number, signal=each.name, to=each.to, step=each.step)
                    for each in attempt.signals
                ],
            )
            for attempt in sorted(node.attempts, key=lambda attempt: attempt.job.serial)
            for index, replica in enumerate(attempt.replicas)
            if replica.node == node.name and replica.ending is None
        ]

    def _may_launch(self, attempt: Attempt, replica: Replica) -> bool:
        """Says whether a replica is still to be launched.

        One that was starting when a backup was made may have run since, and must not run twice.
        """
        is_from_a_backup = attempt.number <= self._site.attempt_floor.of(attempt.job.serial)
        return not (attempt.stop or replica.started_at is not None or is_from_a_backup)

    def _launch(self, attempt: Attempt, replica: Replica) -> Launch:
        spec, account, hosts, restores, inherits_env, shares_jobs_folder, allocation = self._programs[attempt]
        policy = self._site.policy
        ready = len(attempt.replicas) > 1 and all(other.acknowledged for other in attempt.replicas)
        return Launch(
            **program_of(spec),
            account=account,
            replicas=len(attempt.replicas),
            gpus=list(replica.gpus),
            millicpus=replica.need.millicpus,
            memory=replica.need.memory,
            cpus_declared=spec.cpus is not None,
            memory_declared=spec.memory is not None,
            grace_ms=attempt.job.grace,
            kill_timeout_ms=policy.kill_timeout,
            log_limit=self._settings.limits.log_size,
            processes=self._settings.limits.processes,
            master_address=hosts[0],
            master_port=self._ports.get(attempt) if ready else None,
            hosts=hosts if ready and attempt in self._ports else [],
            fence_ms=int(policy.lost_after * _FENCE) if self._is_fenced(attempt, spec) else None,
            min_runtime_ms=attempt.job.min_runtime,
            has_secrets=bool(spec.secrets or spec.signed_in or spec.ensemble or spec.slurm or inherits_env),
            restores=restores,
            lease_ms=min(_LONGEST_LEASE, policy.lost_after // 2, policy.launch_timeout // 2),
            shares_jobs_folder=shares_jobs_folder,
            allocation=allocation,
            rhythm=Intervals(
                launch_ms=policy.launch_timeout,
                copy_ms=policy.copy_interval,
                sample_ms=policy.gpu_sample,
                idle_ms=policy.idle_after,
                idle_warning_ms=policy.warning,
                protection_warning_ms=policy.warning_before(attempt.job.min_runtime),
            ),
        )

    def _is_fenced(self, attempt: Attempt, spec: StoredSpec) -> bool:
        defaults = (cluster.on_disconnect for cluster in self._settings.clusters if cluster.name == attempt.cluster)
        return (spec.on_disconnect or next(defaults, None)) == "stop"

    def _read_programs(self, nodes: Iterable[Node]) -> None:
        """Reads what the starting attempts are to run.

        The account is read at each launch, so that a changed mapping also holds for jobs that were already waiting.
        """
        launching = (a for node in nodes for a in node.attempts if a.running_at is None and a not in self._programs)
        if not (attempts := {int(attempt.job.id): attempt for attempt in launching}):
            return
        with self._database.reading() as session:
            for ids in batches(list(attempts)):
                for job_id, stored, account, environment in session.connection().execute(_PROGRAMS, {"ids": ids}).all():
                    attempt, spec = attempts[job_id], StoredSpec.model_validate(stored)
                    self._programs[attempt] = _Program(
                        spec,
                        account or self._settings.shared_account,
                        _hosts(session, attempt),
                        restores=bool(spec.resume_from or self._site.attempt_floor.of(job_id))
                        or (attempt.number > 1 and _has_run(session, job_id)),
                        inherits_env=environment is not None,
                        shares_jobs_folder=not (spec.workdir or spec.snapshot)
                        or self._is_shared(session, spec.clusters),
                        allocation=self._allocation(session, attempt, spec),
                    )

    def _allocation(self, session: Session, attempt: Attempt, spec: StoredSpec) -> SlurmAllocation | None:
        if (record := spec.slurm) is None:
            return None
        mapped, asked = self._settings.slurm, (record.mem, record.mem_per_cpu, record.mem_per_gpu)
        is_by_cpu = asked == (None, None, None) and not (spec.gpus and mapped.def_mem_per_gpu)
        return SlurmAllocation(
            name=attempt.job.name,
            partition=mapped.partition_with(attempt.cluster, record.partition, self._settings.clusters),
            nodes=[replica.node for replica in attempt.replicas],
            addresses=_addresses(session, attempt),
            default_mem_per_cpu=mapped.def_mem_per_cpu // 2**20 if is_by_cpu and mapped.def_mem_per_cpu else None,
        )

    def _is_shared(self, session: Session, clusters: list[str]) -> bool:
        """Says whether the nodes that have joined these clusters all see the same jobs folder."""
        if (revision := session.exec(select(SiteRow.revision)).one()) != self._stores[0]:
            nodes = session.exec(select(NodeRow.cluster, NodeRow.hardware).where(IS_PRESENT))
            self._stores = revision, {(cluster, hardware.get("storage_id")) for cluster, hardware in nodes if hardware}
        return len({store for cluster, store in self._stores[1] if cluster in clusters}) == 1


def _hosts(session: Session, attempt: Attempt) -> list[str]:
    """Returns the address of each replica's node. Replicas that all share one node reach each other by loopback."""
    return ["127.0.0.1"] * len(attempt.replicas) if len(attempt.takes) == 1 else _addresses(session, attempt)


def _addresses(session: Session, attempt: Attempt) -> list[str]:
    addresses = {
        name: Hardware.model_validate(session.get_one(NodeRow, name).hardware).address for name in attempt.takes
    }
    return [addresses[replica.node] for replica in attempt.replicas]


def _has_run(session: Session, job_id: int) -> bool:
    earlier = select(AttemptRow.replicas).where(AttemptRow.job_id == job_id, col(AttemptRow.ended_at).is_not(None))
    return any(map(may_have_run, session.exec(earlier)))

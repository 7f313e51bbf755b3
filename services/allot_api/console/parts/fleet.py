"""Reads which jobs hold which GPUs, now or in a period. Everyone may see all of this, as in `/v1/jobs`."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, or_, select
from sqlmodel import Session, col

from allot_api.console.framework.page_context import PageContext
from allot_api.routes.site.nodes import list_nodes
from allot_core.api.model import NodeState
from allot_protocol.models.nodes import Node
from allot_store.repositories import PUBLIC_NAME
from allot_store.tables import AttemptRow, JobRow, JobStatusRow

_ALLOCATIONS = (
    select(col(AttemptRow.replicas), col(AttemptRow.job_id), PUBLIC_NAME, col(JobRow.owner))
    .add_columns(col(JobStatusRow.budget_id), col(AttemptRow.started_at), col(AttemptRow.protected_until))
    .add_columns(col(AttemptRow.ended_at), col(AttemptRow.outcome))
    .join(JobRow, col(JobRow.id) == AttemptRow.job_id)
    .join(JobStatusRow, col(JobStatusRow.job_id) == AttemptRow.job_id)
)


class Allocation(NamedTuple):
    """Describes the GPUs that one attempt has on one node."""

    gpus: list[int]
    job_id: int
    name: str | None
    owner: str
    budget: str | None
    started_at: int
    protected_until: int
    ended_at: int | None
    outcome: str | None

    def is_protected(self, now: int) -> bool:
        return self.budget is not None and now < self.protected_until


class Occupancy(NamedTuple):
    """Counts a cluster's GPUs by what they do. `free` are those that free jobs hold."""

    charged: int
    free: int
    idle: int
    in_repair: int


@dataclass(frozen=True)
class Fleet:
    """Holds all nodes, and the running attempts on each by the node's name."""

    nodes: list[Node]
    allocations: dict[str, list[Allocation]]

    def of(self, cluster: str) -> list[Node]:
        return [node for node in self.nodes if node.cluster == cluster]

    def occupancy(self, cluster: str) -> Occupancy:
        """Counts the cluster's whole GPUs, which leaves out MIG instances."""
        nodes = self.of(cluster)
        allocations = [(node, allocation) for node in nodes for allocation in self.allocations.get(node.name, ())]
        are_charged = [
            bool(allocation.budget) for node, allocation in allocations for gpu in allocation.gpus if gpu < node.gpus
        ]
        charged, free = are_charged.count(True), are_charged.count(False)
        idle = sum(node.idle_gpus for node in nodes if node.state == NodeState.READY)
        return Occupancy(charged, free, idle, max(0, sum(node.gpus for node in nodes) - charged - free - idle))

    def gpus_of(self, node: Node) -> Iterator[Allocation | bool]:
        """Yields for each device the attempt that holds it, or else whether it is in service."""
        holders = {gpu: allocation for allocation in self.allocations.get(node.name, ()) for gpu in allocation.gpus}
        for gpu in range(node.device_count):
            yield holders.get(gpu) or (
                node.state == NodeState.READY and gpu not in node.withheld_gpus + node.unusable_gpus
            )


def fleet(ctx: PageContext) -> Fleet | None:
    services, user = ctx.services, ctx.user

    def look() -> Fleet:
        with services.database.reading() as session:
            allocations = _allocations(session, col(AttemptRow.ended_at).is_(None))
        return Fleet(list_nodes(services, user).items, allocations)

    return ctx.cached("fleet", look)


def running_allocations(ctx: PageContext, node: str) -> list[Allocation]:
    """Reads a node's attempts afresh, and not from the cache, for someone who is about to act on them."""
    with ctx.services.database.reading() as session:
        return _allocations(session, col(AttemptRow.ended_at).is_(None) & _may_be_on([node])).get(node, [])


def past_allocations(session: Session, nodes: Collection[str], since: int, until: int) -> dict[str, list[Allocation]]:
    in_the_period = (col(AttemptRow.ended_at) > since) & (col(AttemptRow.started_at) < until)
    found = _allocations(session, in_the_period & _may_be_on(nodes))
    return {node: found.get(node, []) for node in nodes}


def _may_be_on(nodes: Collection[str]) -> ColumnElement[bool]:
    replicas: Any = col(AttemptRow.replicas)
    return or_(replicas[0]["node"].as_string().in_(nodes), replicas[1]["node"].as_string().is_not(None))


def _allocations(session: Session, condition: ColumnElement[bool]) -> dict[str, list[Allocation]]:
    allocations = defaultdict(list)
    for replicas, *rest in session.connection().execute(_ALLOCATIONS.where(condition)):
        for replica in replicas:
            allocations[replica["node"]].append(Allocation(replica["gpus"], *rest))
    return dict(allocations)

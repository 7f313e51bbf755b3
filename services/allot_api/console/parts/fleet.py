"""Who holds which GPUs, now or in a period. Everyone may see all of this, as in `/v1/jobs`."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, or_, select
from sqlmodel import Session, col

from allot_api.console.framework.visit import Visit
from allot_api.routes.site.nodes import list_nodes
from allot_core.model.nodes import NodeState
from allot_protocol.models.nodes import Node
from allot_store.repositories import PUBLIC_NAME
from allot_store.tables import AttemptRow, JobRow, JobStatusRow

_HOLDS = (
    select(col(AttemptRow.replicas), col(AttemptRow.job_id), PUBLIC_NAME, col(JobRow.owner))
    .add_columns(col(JobStatusRow.budget_id), col(AttemptRow.started_at), col(AttemptRow.protected_until))
    .add_columns(col(AttemptRow.ended_at), col(AttemptRow.outcome))
    .join(JobRow, col(JobRow.id) == AttemptRow.job_id)
    .join(JobStatusRow, col(JobStatusRow.job_id) == AttemptRow.job_id)
)


class Hold(NamedTuple):
    """An attempt's GPUs on one node."""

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
    charged: int
    free: int
    idle: int
    in_repair: int


@dataclass(frozen=True)
class Fleet:
    nodes: list[Node]
    holds: dict[str, list[Hold]]

    def of(self, cluster: str) -> list[Node]:
        return [node for node in self.nodes if node.cluster == cluster]

    def occupancy(self, cluster: str) -> Occupancy:
        """Of whole GPUs."""
        nodes = self.of(cluster)
        holds = [(node, hold) for node in nodes for hold in self.holds.get(node.name, ())]
        are_charged = [bool(hold.budget) for node, hold in holds for gpu in hold.gpus if gpu < node.gpus]
        charged, free = are_charged.count(True), are_charged.count(False)
        idle = sum(node.idle_gpus for node in nodes if node.state == NodeState.READY)
        return Occupancy(charged, free, idle, max(0, sum(node.gpus for node in nodes) - charged - free - idle))

    def gpus_of(self, node: Node) -> Iterator[Hold | bool]:
        """Each device's holder, or else whether it is in service."""
        holders = {gpu: hold for hold in self.holds.get(node.name, ()) for gpu in hold.gpus}
        for gpu in range(node.device_count):
            yield holders.get(gpu) or (
                node.state == NodeState.READY and gpu not in node.withheld_gpus + node.unusable_gpus
            )


def fleet(visit: Visit) -> Fleet | None:
    services, user = visit.services, visit.user

    def look() -> Fleet:
        with services.database.reading() as session:
            holds = _holds(session, col(AttemptRow.ended_at).is_(None))
        return Fleet(list_nodes(services, user).items, holds)

    return visit.recent("fleet", look)


def running_holds(visit: Visit, node: str) -> list[Hold]:
    """Read afresh, for someone who is about to act on them."""
    with visit.services.database.reading() as session:
        return _holds(session, col(AttemptRow.ended_at).is_(None) & _may_be_on([node])).get(node, [])


def past_holds(session: Session, nodes: Collection[str], since: int, until: int) -> dict[str, list[Hold]]:
    in_the_period = (col(AttemptRow.ended_at) > since) & (col(AttemptRow.started_at) < until)
    found = _holds(session, in_the_period & _may_be_on(nodes))
    return {node: found.get(node, []) for node in nodes}


def _may_be_on(nodes: Collection[str]) -> ColumnElement[bool]:
    replicas: Any = col(AttemptRow.replicas)
    return or_(replicas[0]["node"].as_string().in_(nodes), replicas[1]["node"].as_string().is_not(None))


def _holds(session: Session, condition: ColumnElement[bool]) -> dict[str, list[Hold]]:
    holds = defaultdict(list)
    for replicas, *rest in session.connection().execute(_HOLDS.where(condition)):
        for replica in replicas:
            holds[replica["node"]].append(Hold(replica["gpus"], *rest))
    return dict(holds)

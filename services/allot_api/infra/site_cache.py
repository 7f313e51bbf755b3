"""Caches what nearly every request reads and few change: the settings, the kinds of node, and the budgets."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from sqlmodel import Session, func, select

from allot_core.api.admission import filters_of, passes
from allot_core.api.model import Geography, Node, Policy, Resources, Shape
from allot_protocol.models.nodes import Hardware
from allot_protocol.settings.clusters import ClusterSpec
from allot_protocol.settings.site import SiteSettings
from allot_store.budget_edits import Budgets, load_budgets
from allot_store.db import Prepared
from allot_store.repositories import IS_PRESENT, load_settings
from allot_store.tables import NodeRow, RevisionRow, SiteRow

UNKNOWN = 2**60
"""The CPUs and memory of a node that has not joined yet: enough for anything."""
_SITE_REVISION = Prepared(select(SiteRow.revision))
_LOCKED_SITE_REVISION = Prepared(select(SiteRow.revision).with_for_update(read=True))
_BUDGETS_VERSION = Prepared(select(func.max(RevisionRow.version)))


class ClusterNodes(NamedTuple):
    """The hardware of one cluster's nodes."""

    joined: dict[str, Resources]
    awaited: list[tuple[str, Resources]]
    """The nodes that are added but have not joined, and with an empty name, those that are only planned."""


class Inventory(NamedTuple):
    """The site's settings and hardware, as admission needs them."""

    settings: SiteSettings
    policy: Policy
    nodes: dict[str, Counter[Resources]]
    """How many nodes of each kind each cluster has, counting those that are down, and those that are only planned or
    added."""
    stores: dict[str, set[str | None]]
    """The ids of the jobs folders of each cluster's nodes, with None for nodes that are still to join."""
    store_of: dict[str, str]
    geography: Geography
    domains: dict[str, dict[str, list[Counter[Resources]]]]
    """The nodes of each rack, switch or the like, by cluster and label."""
    mig_parts: dict[str, int]
    """The least part of a GPU that each MIG profile is on any node, in thousandths."""
    rosters: dict[str, ClusterNodes]
    cluster_of: dict[str, str]
    """The cluster of each node that has been added."""
    joined: dict[str, Node]
    """The nodes that have joined, with as much of each as a filter may read."""

    def narrowed_to(self, shape: Shape) -> "Inventory":
        """Returns a copy that counts only the nodes which pass the shape's filters.

        Of a node that has not joined, only the name is known, so only the job's own lists can rule it out.
        """
        if not (filters := filters_of(shape)):
            return self

        def allows(name: str) -> bool:
            return passes(filters, node) if (node := self.joined.get(name)) else shape.lists_allow(name)

        nodes, domains = {}, {}
        for cluster in self.settings.clusters:
            joined, awaited = self.rosters[cluster.name]
            nodes[cluster.name] = Counter(kind for name, kind in (*joined.items(), *awaited) if allows(name))
            domains[cluster.name] = _domains(cluster, self.rosters[cluster.name], allows)
        return self._replace(nodes=nodes, domains=domains)

    @property
    def clusters_without_gpus(self) -> list[str]:
        return [name for name, kinds in self.nodes.items() if kinds and not any(kind.milligpus for kind in kinds)]

    def is_far_from_gpus(self, clusters: list[str], *, has_gpus: bool) -> bool:
        """Says whether a job asks for no GPU, and accepts only clusters that have none."""
        return not has_gpus and set(clusters) <= set(self.clusters_without_gpus)


class SiteCache:
    """The cache.

    It checks each answer against a counter in the database, so it is as fresh as the session's own reads.
    """

    def __init__(self) -> None:
        self._inventory: tuple[int, Inventory] | None = None
        self._budgets: tuple[int, Budgets] | None = None

    def inventory(self, session: Session, *, lock: bool = False) -> Inventory:
        """Returns the settings and the hardware.

        `lock` keeps them and the budgets from being edited until the transaction ends.
        """
        revision = (_LOCKED_SITE_REVISION if lock else _SITE_REVISION).value(session.connection())
        if (known := self._inventory) is None or known[0] != revision:
            known = self._inventory = (revision, _read_inventory(session))
        return known[1]

    def budgets(self, session: Session) -> Budgets:
        version = _BUDGETS_VERSION.value(session.connection())
        if (known := self._budgets) is None or known[0] != version:
            known = self._budgets = (version, load_budgets(session))
        return known[1]


def _read_inventory(session: Session) -> Inventory:
    settings = load_settings(session)
    rows = session.exec(select(NodeRow.name, NodeRow.cluster, NodeRow.hardware).where(IS_PRESENT)).all()
    inventory = Inventory(settings, settings.core_policy(), {}, {}, {}, settings.geography(), {}, {}, {}, {}, {})
    for cluster in settings.clusters:
        added = {name: hardware for name, home, hardware in rows if home == cluster.name}
        joined = {name: Hardware.model_validate(hardware) for name, hardware in added.items() if hardware}
        kinds = Counter(node.resources for node in joined.values())
        inventory.nodes[cluster.name] = kinds
        inventory.stores[cluster.name] = {node.storage_id for node in joined.values()}
        inventory.store_of.update({name: node.storage_id for name, node in joined.items()})
        alike = [kind for kind in kinds if kind.gpus == cluster.gpus_per_node]
        expected = max(alike, default=Resources(cluster.gpus_per_node, UNKNOWN, UNKNOWN))
        if awaited := max(cluster.nodes, len(added)) - len(joined):
            kinds[expected] += awaited
            inventory.stores[cluster.name].add(None)
        names = [*(name for name in added if name not in joined), *[""] * awaited][:awaited]
        roster = ClusterNodes(
            {name: node.resources for name, node in joined.items()}, [(name, expected) for name in names]
        )
        inventory.rosters[cluster.name], inventory.domains[cluster.name] = roster, _domains(cluster, roster)
        labels = inventory.geography.info_of(cluster.name).node_labels
        for name, kind in roster.joined.items():
            inventory.joined[name] = Node(name, cluster.name, kind, labels=labels.get(name, {}))
        inventory.cluster_of.update(dict.fromkeys(added, cluster.name))
        for profile, _ in (entry for kind in kinds for entry in kind.named):
            inventory.mig_parts[profile.name] = min(profile.part, inventory.mig_parts.get(profile.name, profile.part))
    return inventory


def _domains(
    cluster: ClusterSpec, roster: ClusterNodes, allows: Callable[[str], bool] = bool
) -> dict[str, list[Counter[Resources]]]:
    def kinds(names: set[str]) -> Counter[Resources]:
        known = [roster.joined[name] for name in names if name in roster.joined]
        return Counter(known + [kind for _, kind in roster.awaited[: len(names) - len(known)]])

    return {
        label: [kinds(set(filter(allows, names))) for names in each.values()]
        for label, each in cluster.topology.items()
    }

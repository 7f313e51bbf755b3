"""Defines the route that lists the site's clusters."""

from collections.abc import Sequence

from fastapi import APIRouter

from allot_api.context import Person, Services
from allot_api.views.nodes import all_nodes
from allot_core.api.model import ClusterInfo, NodeState, Series
from allot_core.api.units import SECOND
from allot_protocol.base import units
from allot_protocol.base.paging import Page
from allot_protocol.models.clusters import Cluster
from allot_protocol.models.nodes import Node

router = APIRouter(prefix="/clusters", tags=["site"])


@router.get("")
def list_clusters(services: Services, _: Person) -> Page[Cluster]:
    """List the clusters, in the order of site.yaml."""
    with services.database.reading() as session:
        inventory, regional = services.site_cache.inventory(session), services.stores(session).regional
        nodes = all_nodes(session, inventory.settings)
    return Page(
        items=[
            _view(name, info, [node for node in nodes if node.cluster == name], info.region in regional)
            for name, info in inventory.geography.cluster_info.items()
        ]
    )


def _at(series: Series | None, now: int) -> float | None:
    """Returns a series' present value, rounded since it is the difference of two long sums."""
    second = now - now % SECOND
    return None if series is None else float(f"{series.mean(second, second + SECOND):.6g}")


def _view(name: str, info: ClusterInfo, nodes: Sequence[Node], has_own_store: bool) -> Cluster:
    now, ready = units.now(), [node for node in nodes if node.state == NodeState.READY]
    rates = {"price": info.price, "carbon": info.carbon}
    return Cluster(
        name=name,
        region=info.region,
        gpu_type=info.gpu_type,
        labels=dict(info.labels),
        datasets=sorted(info.datasets),
        gpus=sum(node.gpus for node in nodes),
        gpus_in_service=sum(
            len(set(range(node.gpus)).difference(node.withheld_gpus, node.unusable_gpus)) for node in ready
        ),
        idle_gpus=sum(node.idle_gpus for node in ready),
        price=_at(info.price, now),
        carbon=_at(info.carbon, now),
        estimated=[rate for rate, series in rates.items() if series and not series.covers(now, now)],
        store="region" if has_own_store else "site",
        store_region=info.store_region,
    )

"""The command `allot clusters`."""

from typing import TYPE_CHECKING

from allot.cli.common.options import Json, connect, print_json
from allot.cli.common.tables import print_table
from allot.cli.parsing.declarations import CommandGroup
from allot_core.api.units import listed

if TYPE_CHECKING:
    from allot_protocol.models.clusters import Cluster

app = CommandGroup()

_COLUMNS = "CLUSTER,REGION,GPU TYPE,GPUS>,IN SERVICE>,IDLE>,PRICE>,CARBON>,LOGS IN,LABELS,DATASETS"


@app.command()
def clusters(as_json: Json = False) -> None:
    """Show where each cluster is, what it has, and what it costs now."""

    with connect() as client:
        answer = client.site.clusters()
    if as_json:
        return print_json(answer)
    print_table(_COLUMNS.split(","), map(_row, answer.items))
    if any(each.estimated for each in answer.items):
        print("~ is an estimate: its series does not reach the present, so its nearest day is repeated.")
    return None


def _row(cluster: "Cluster") -> list[str | None]:

    def rate(name: str, unit: str) -> str | None:
        value = getattr(cluster, name)
        return None if value is None else f"{'~' * (name in cluster.estimated)}{value:,g}{unit}"

    in_the_sites = f"{cluster.store_region} (the site's store)" if cluster.store_region else "the site's store"
    return [
        *(cluster.name, cluster.region, cluster.gpu_type),
        *map(str, (cluster.gpus, cluster.gpus_in_service, cluster.idle_gpus)),
        *(rate("price", "/GPU-h"), rate("carbon", " g/kWh")),
        cluster.store_region if cluster.store == "region" else in_the_sites,
        listed([f"{key}={value}" for key, value in cluster.labels.items()]),
        listed(cluster.datasets),
    ]

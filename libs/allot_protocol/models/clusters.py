"""A cluster as people see it."""

from allot_protocol.base.fields import Answer


class Cluster(Answer):
    name: str
    region: str | None
    gpu_type: str | None
    labels: dict[str, str]
    datasets: list[str]
    gpus: int
    """Whole ones, of the nodes that have joined. MIG instances are in `GET /v1/nodes`."""
    gpus_in_service: int
    """Those that can take work: usable ones, on nodes that are ready."""
    idle_gpus: int
    price: float | None
    """Of a GPU-hour, now."""
    carbon: float | None
    """Grams of CO2 for each kWh, now."""
    estimated: list[str]
    """`price` and `carbon`, if their series do not reach the present."""
    store: str
    """Which store keeps its attempts' logs, checkpoints and outputs: `region` or `site`."""
    store_region: str | None
    """Where that lies, if the site says."""

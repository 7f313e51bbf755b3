"""Defines a cluster as the API shows it."""

from allot_protocol.base.fields import Answer


class Cluster(Answer):
    """A pool of like nodes, with its capacity, price and carbon intensity."""

    name: str
    """The cluster's name."""
    region: str | None
    """The region that it lies in."""
    gpu_type: str | None
    """The type of its GPUs."""
    labels: dict[str, str]
    """Its labels, by which jobs may choose it."""
    datasets: list[str]
    """The datasets that it holds a copy of."""
    gpus: int
    """The whole GPUs of the nodes that have joined. MIG instances are in `GET /v1/nodes`."""
    gpus_in_service: int
    """The GPUs that can take work: usable ones, on nodes that are ready."""
    idle_gpus: int
    """The GPUs that a job could have now."""
    price: float | None
    """The price of a GPU-hour now."""
    carbon: float | None
    """The grams of CO2 for each kWh now."""
    estimated: list[str]
    """Lists `price` and `carbon` if their series do not reach the present."""
    store: str
    """Which store keeps its attempts' logs, checkpoints and outputs: `region` or `site`."""
    store_region: str | None
    """The region that this store lies in, if the site says."""

"""A job's spec as it is stored."""

from allot_core.resources import Shape
from allot_protocol.fields import Answer
from allot_protocol.units import Duration, Size


class StoredSpec(Answer):
    """Not `JobSpec`: what was accepted once must stay readable, whatever a later release would refuse."""

    command: list[str]
    env: dict[str, str]
    workdir: str | None
    gpus: int
    replicas: int
    cpus: float | None
    memory: Size | None
    clusters: list[str]
    min_runtime: Duration
    grace: Duration
    timeout: Duration | None
    resumable: bool
    priority: int
    retries: int
    on_disconnect: str | None = None

    @property
    def shape(self) -> Shape:
        return Shape.of(self.gpus, self.replicas, self.cpus, self.memory)

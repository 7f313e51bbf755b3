"""Holds what the first node knows of a step."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from allot_protocol.wire import steps as wire
from allot_protocol.wire.steps import Share


class Client(NamedTuple):
    """Names an `srun`, `salloc` or `scancel`, and the node to whose server it is connected."""

    node: int
    name: str


@dataclass
class Step:
    """Holds the state of a step that has started. Times are in seconds."""

    number: int
    client: Client
    request: wire.StartStep
    shares: list[Share]
    started_at: float
    unfinished: dict[int, set[int]]
    """The ranks that still run, for each node whose daemon has not exited."""
    cancel_at: float
    kill_at: float = math.inf
    ended_at: float | None = None
    cut_short: str | None = None
    """It is `cancelled` or `timeout` if the step was told to end."""
    status: int = 0
    """The exit code of the worst task, or minus the signal that killed it."""
    abort_code: int | None = None
    fences: dict[str, dict[int, bytes]] = field(default_factory=dict)

    @property
    def state(self) -> str:
        if self.ended_at is None:
            return "running"
        return self.cut_short or ("cancelled" if self.status < 0 else "failed" if self.status else "completed")

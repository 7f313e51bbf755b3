"""What the actions of one scheduling pass share, and the signatures that they have."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from allot_core.model.jobs import Job, Promise
from allot_core.model.nodes import Node
from allot_core.state.cluster import Cluster
from allot_core.state.site import Site


class Actions(NamedTuple):
    """The actions of a pass, in order. Each returns whether it decided anything."""

    stages: Sequence[Sequence[Callable[[Pass], bool]]]
    """These work on a whole cluster. The actions of a stage are repeated until none decides anything more."""
    to_start: Sequence[Callable[[Pass, Job, list[Node] | None], bool]]
    """These are tried for a job whose turn it is, until one succeeds. They are told where it fits on idle GPUs."""
    to_wait: Sequence[Callable[[Pass, Job], bool]]
    """These are tried for a job at the front of its leaf's queue that could not be started."""


@dataclass(slots=True)
class Pass:
    """One scheduling pass over one cluster."""

    site: Site
    cluster: Cluster
    now: int
    moving_in: Container[Job]
    """The jobs for which booked GPUs are coming free. Nobody else is stopped for them."""
    actions: Actions
    settled: set[str | Promise] = field(default_factory=set)
    """The leaves and promises for which nothing could be done. Any decision empties it."""

"""What a search for nodes is asked to find."""

from enum import Enum, auto
from typing import NamedTuple

from allot_core.base.resources import Shape
from allot_core.state.cluster import Cluster


class Purpose(Enum):
    """What the nodes are wanted for. A scorer may hold an opinion on some purposes only."""

    START = auto()
    """The job starts now on idle GPUs."""
    START_ON_BOOKING = auto()
    """The job starts now on booked GPUs."""
    PREEMPT = auto()
    """Other jobs are stopped for it now."""
    PROMISE = auto()
    """It is promised GPUs that come free later."""
    BOOK = auto()
    """A booking claims a part of one node."""


class Request(NamedTuple):
    """One search for nodes, as the scorers see it."""

    cluster: Cluster
    shape: Shape
    purpose: Purpose
    now: int
    min_runtime: int = 0

"""Scorers, which order the nodes that a job could take at the same cost. `SCORERS` lists all of them."""

from typing import Protocol

from allot_core.model.nodes import Node
from allot_core.placement.request import Purpose, Request


class Scorer(Protocol):
    """A preference among nodes. It never keeps a job waiting, and never makes it stop costlier victims."""

    def __call__(self, request: Request, node: Node, gpus_left: int, /) -> float:
        """Returns a penalty for putting a replica on the node, where it would leave `gpus_left` GPUs unused.

        The lowest penalty wins. It must not be negative: the victim search skips nodes that could not win with 0.
        """


def tightest_fit(request: Request, node: Node, gpus_left: int) -> int:
    """Prefers the fullest node, which keeps whole nodes idle for large jobs."""
    return gpus_left


def aligned_protection(request: Request, node: Node, gpus_left: int) -> int:
    """Prefers a node whose protections end when the new job's would, so that all its GPUs can be had together."""
    if request.purpose is not Purpose.START:
        return 0
    last = now = request.now
    for attempt in node.attempts:
        if attempt.protected_until > last:
            last = attempt.protected_until
    return abs(last - now - request.min_runtime)


SCORERS: list[Scorer] = [
    tightest_fit,
    aligned_protection,
]
"""Each scorer breaks the ties of those before it."""

Score = list[float]
BEST_SCORE: Score = [0] * len(SCORERS)


def score(request: Request, node: Node, gpus_left: int) -> Score:
    """Returns the penalties of all scorers, which sort the better node first."""
    return [scorer(request, node, gpus_left) for scorer in SCORERS]

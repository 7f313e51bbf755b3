"""The order inside one leaf, and the grounds that teammates have against one another."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from allot_core.gpu_map import GpuMap
from allot_core.grounds import Ground, IfSmall, Right
from allot_core.holdings import Holder
from allot_core.jobs import Job
from allot_core.queue import Line

if TYPE_CHECKING:
    from allot_core.cluster import Cluster


class Teammates(NamedTuple):
    """Those whom one person has a ground against, at one priority."""

    grounds: dict[Holder, Ground]
    exposed: GpuMap
    exposed_if_small: IfSmall


class Team:
    """Serves until the leaf's queue, attempts or use change."""

    def __init__(self, cluster: Cluster, leaf: str) -> None:
        self._cluster, self._leaf = cluster, leaf
        self._teammates: dict[Holder, Teammates] = {}
        self.lines: list[Line] = list(cluster.lines.get(leaf, {}).values())
        """In the order in which they are served."""
        if len(self.lines) > 1:
            self.lines.sort(key=lambda line: self.rank(line.jobs[0]))

    def rank(self, job: Job) -> tuple[int, int, tuple[int, int]]:
        return -job.priority, self._cluster.fair_share.used_by(self._leaf, job.owner), job.age

    def outranked_by(self, job: Job) -> Teammates:
        if (known := self._teammates.get(job.holder)) is None:
            known = self._teammates[job.holder] = self._compare(job.owner, job.priority)
        return known

    def _compare(self, us: str, priority: int) -> Teammates:
        cluster, leaf = self._cluster, self._leaf
        used_by, held, margin = cluster.fair_share.used_by, cluster.holdings[leaf].gpus_of, 1 + cluster.policy.margin
        grounds: dict[Holder, Ground] = {}
        exposed, ours = 0, used_by(leaf, us)
        if_small: IfSmall = ()
        for holder, holding in cluster.holdings[leaf].by_holder.items():
            them, their_priority = holder
            if priority > their_priority:
                grounds[holder] = Ground(Right.PRIORITY, priority, their_priority)
                exposed += holding.exposed_gpus
            elif priority < their_priority or us == them:
                continue
            elif (theirs := used_by(leaf, them)) > ours * margin:
                grounds[holder] = Ground(Right.TEAMMATE_USE, ours, theirs, (us, them))
                exposed += holding.exposed_gpus
            elif ours <= theirs * margin and (gap := (held[them] - held[us]) / 2) > 0:
                grounds[holder] = Ground(Right.TEAMMATE_SHARE, held[us], held[them], (us, them), gap, gap)
                if_small += ((gap, holding.exposed_up_to(gap)),)
        return Teammates(grounds, exposed, if_small)

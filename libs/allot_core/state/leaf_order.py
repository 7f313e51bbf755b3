"""Orders the queued jobs within one leaf budget, and says which of its people may preempt which."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from allot_core.base.resources import Shape
from allot_core.model.jobs import Age, Attempt, Job
from allot_core.state.allocations import Allocations
from allot_core.state.gpu_map import GpuMap
from allot_core.state.holdings import Holder
from allot_core.state.preemption_reasons import Candidates, GpusBySizeLimit, PreemptionReason, PreemptionRule
from allot_core.state.queue import Line

_OWN_TURN = PreemptionReason(PreemptionRule.OWN_TURN)


class OutrankedTeammates(NamedTuple):
    """The holders in a leaf that one person outranks with a job of one priority, and their GPUs."""

    reasons: dict[Holder, PreemptionReason]
    preemptible_below: GpuMap
    """The preemptible GPUs that are held at a lower priority."""
    preemptible: GpuMap
    """The preemptible GPUs that are held at the same priority."""
    preemptible_if_small: GpusBySizeLimit

    @property
    def are_any_preemptible(self) -> bool:
        return bool(self.preemptible_below or self.preemptible or any(gpus for _, gpus in self.preemptible_if_small))


class LeafOrder:
    """Caches the order of one leaf's queue. It is valid until the leaf's queue, attempts or use change."""

    def __init__(self, cluster: Allocations, leaf: str) -> None:
        self._cluster, self._leaf = cluster, leaf
        self._teammates: dict[Holder, OutrankedTeammates] = {}
        self._reservable: dict[Job, Candidates] = {}
        self._lines = cluster.lines.get(leaf, {}).values()
        self._sorted: list[list[Line]] = []

    def lines(self) -> Iterator[Line]:
        """Yields the leaf's lines in the order in which they are served. It sorts only as far as it is read."""
        for turn, lines in enumerate(self._turns):
            if turn == len(self._sorted):
                self._sorted.append(self.in_order(lines))
            yield from self._sorted[turn]

    @cached_property
    def _turns(self) -> list[list[Line]]:
        """Groups the lines by priority and by their owners' use, the first to be served first."""
        if self._leaf in self._cluster.tree.shortest_first:
            return [list(self._lines)]
        used_by, turns = self._cluster.fair_share.used_by, defaultdict[tuple[int, int], list[Line]](list)
        for (owner, priority), lines in self._cluster.queued[self._leaf].by_holder.items():
            turns[-priority, used_by(self._leaf, owner)] += lines
        return [turns[turn] for turn in sorted(turns)]

    def in_order(self, lines: Iterable[Line]) -> list[Line]:
        """Sorts some of the leaf's lines into the order in which they are served."""
        return sorted(lines, key=lambda line: self.rank(line.jobs[0]))

    @cached_property
    def _requeued(self) -> list[Job]:
        return [line.jobs[0] for line in self._lines if line.jobs[0].attempts]

    @cached_property
    def lacks(self) -> float:
        """The GPUs of its share that the leaf does not hold, and has jobs waiting for."""
        short = self._cluster.share_in_gpus[self._leaf] - self._cluster.held[self._leaf]
        return min(short, self._cluster.queued[self._leaf].gpus)

    @cached_property
    def gang_lines(self) -> list[Line]:
        by_shape = self._cluster.queued[self._leaf].by_shape
        return self.in_order(line for shape, lines in by_shape.items() if shape.replicas > 1 for line in lines)

    @cached_property
    def able_to_stop_a_teammate(self) -> dict[Shape, list[Line]]:
        """The lines that might preempt an attempt of the same leaf, by shape. No others can."""
        able = defaultdict(list)
        for lines in self._cluster.queued[self._leaf].by_holder.values():
            if self.outranked_by(next(iter(lines)).jobs[0]).are_any_preemptible:
                for line in lines:
                    able[line.key.shape].append(line)
        return able

    def rank(self, job: Job) -> tuple[int, int, int, Age, bool, Age]:
        """Returns a job's sort key: its priority, its expected length, its owner's use, and then its age.

        A gang that has never run goes just before its owner's requeued jobs.
        """
        place = job.age
        if is_untried_gang := job.is_untried_gang:
            place = min([place, *[head.age for head in self._requeued if head.holder == job.holder]])
        return (
            -job.precedence,
            job.length,
            self._cluster.fair_share.used_by(self._leaf, job.owner),
            place,
            not is_untried_gang,
            job.age,
        )

    def outranked_by(self, job: Job) -> OutrankedTeammates:
        """Returns the holders in the leaf that a job outranks."""
        if (known := self._teammates.get(job.holder)) is None:
            known = self._teammates[job.holder] = self._compare(*job.holder)
        return known

    def reservable(self, job: Job) -> Candidates:
        """Returns the leaf's own attempts, protected or not, whose GPUs may be promised to a job."""
        if (known := self._reservable.get(job)) is None:
            outranked, reasons = self.outranked_by(job).reasons, {}
            for holder, holding in self._cluster.holdings[self._leaf].by_holder.items():
                reason = outranked.get(holder)
                for attempt in holding.attempts if holder[1] <= job.precedence else ():
                    if _overtook(attempt, job) or _is_its_turn(job, attempt):
                        reasons[attempt] = _OWN_TURN
                    elif reason and reason.covers(job, attempt.job):
                        reasons[attempt] = reason
            known = self._reservable[job] = Candidates(reasons.get, sum([attempt.gpu_map for attempt in reasons]))
        return known

    def _compare(self, us: str, priority: int) -> OutrankedTeammates:
        cluster, leaf = self._cluster, self._leaf
        used_by, held, margin = cluster.fair_share.used_by, cluster.holdings[leaf].gpus_of, 1 + cluster.policy.margin
        reasons: dict[Holder, PreemptionReason] = {}
        below, preemptible, ours = 0, 0, used_by(leaf, us)
        if_small: GpusBySizeLimit = ()
        for holder, holding in cluster.holdings[leaf].by_holder.items():
            them, their_priority = holder
            if priority > their_priority:
                reasons[holder] = PreemptionReason(PreemptionRule.PRIORITY, priority, their_priority)
                below += holding.preemptible_gpus
            elif priority < their_priority or us == them:
                continue
            elif (theirs := used_by(leaf, them)) > ours * margin:
                reasons[holder] = PreemptionReason(PreemptionRule.TEAMMATE_USE, ours, theirs, (us, them))
                preemptible += holding.preemptible_gpus
            elif ours <= theirs * margin and (gap := (held[them] - held[us]) / 2) > 0:
                reasons[holder] = PreemptionReason(
                    PreemptionRule.TEAMMATE_SHARE, held[us], held[them], (us, them), gap, gap
                )
                if_small += ((gap, holding.preemptible_up_to(gap)),)
        return OutrankedTeammates(reasons, below, preemptible, if_small)


def _overtook(attempt: Attempt, job: Job) -> bool:
    """Says whether the attempt is of a smaller, younger job that started while this job waited."""
    return attempt.job.size < job.size and _came_later(attempt, job)


def _came_later(attempt: Attempt, job: Job) -> bool:
    return attempt.job.age > job.age and attempt.started_at >= job.queued_at


def _is_its_turn(job: Job, attempt: Attempt) -> bool:
    """Says whether a gang may have the GPUs of its owner's attempt: for its first run, or back after making way."""
    other = attempt.job
    if not job.is_gang or other.owner != job.owner or not other.resumable:
        return False
    return job.is_untried_gang or (other.size <= job.size and _came_later(attempt, job))

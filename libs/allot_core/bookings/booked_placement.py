"""Places jobs on booked GPUs: first the jobs of the booking's budget, and then free jobs on what those leave idle."""

import math
from collections.abc import Iterator

from allot_core.base.resources import MILLI, NOTHING, Resources, total
from allot_core.base.usage import Lane
from allot_core.model.booked_slots import Booking
from allot_core.model.endings import Cause, Stop
from allot_core.model.jobs import Attempt, Job, Replica
from allot_core.model.nodes import Node
from allot_core.placement.request import Purpose, Request
from allot_core.placement.search import best_first, fill
from allot_core.state import caps
from allot_core.state.site import Site


def place_on_booked_gpus(site: Site, booking: Booking, now: int, *, free_jobs_too: bool) -> Job | None:
    """Starts all the jobs that fit a booking. Returns the job for which GPUs are coming free there, if any."""
    while booking.held_gpus:
        capacity = _BookedCapacity(site, booking, now)
        for job in _own_jobs(site, booking, now):
            if capacity.start(job, f"It runs on the GPUs of its budget's booking {booking.id}."):
                break
            if capacity.evict_for(job):
                return job
        else:
            reason = f"It is a free job, and these GPUs of booking {booking.id} were idle."
            if not free_jobs_too or not any(capacity.start(job, reason) for job in _free_jobs(site, booking)):
                break
    return None


def _own_jobs(site: Site, booking: Booking, now: int) -> Iterator[Job]:
    """Yields the budget's waiting jobs in their order, except those that are about to start elsewhere.

    A service's booking has none, since its controller starts its jobs.
    """
    if booking.group or caps.is_over_a_cap(site, booking.budget):
        return
    promised = (each.job for cluster in site.clusters.values() for each in cluster.promises if not each.firm)
    in_line = (line.jobs[0] for line in site.clusters[booking.cluster].leaf_order(booking.budget).lines())
    wanted_at = wanted_by_others(site, booking)
    for job in (*promised, *in_line):
        is_ours = job.budget == booking.budget and booking.cluster in job.open_clusters
        if is_ours and now + site.hold_time(job) <= wanted_at:
            yield job


def wanted_by_others(site: Site, booking: Booking) -> float:
    """Returns the start of the first later booking of another leaf that has found too few nodes, and so needs these."""
    times = (
        other.since
        for other in site.bookings.values()
        if other.cluster == booking.cluster and other.budget != booking.budget and other.unplaced_gpus
        if booking.until is not None and booking.until <= other.since
    )
    return min(times, default=math.inf)


def booked_allowance(site: Site, booking: Booking, now: int) -> int:
    """Returns how many more GPUs a leaf may protect through bookings.

    A protection outlasts the booking that it began on, so short bookings in a row could otherwise take the whole
    cluster.
    """
    cluster, leaf = site.clusters[booking.cluster], booking.budget
    share = int(site.tree.fractions(cluster.name, site.geography)[leaf] * cluster.milligpus / MILLI)
    held = sum(each.held_gpus for each in site.bookings.values() if (each.cluster, each.budget) == (cluster.name, leaf))
    protected = sum(
        attempt.job.size
        for holding in cluster.holdings[leaf].by_holder.values()
        for attempt in holding.attempts
        if attempt.charge.lane is Lane.BOOKED and attempt.is_protected(now)
        if all(site.nodes[name].in_service for name in attempt.takes)
    )
    return max(share, held) - protected


def _free_jobs(site: Site, booking: Booking) -> list[Job]:
    """Returns the free jobs that may use idle GPUs.

    A service's booking takes none, since its GPUs are idle only between two attempts, and the next must not wait.
    """
    turns = site.clusters[booking.cluster].free_job_order
    if booking.group or not turns.shapes:
        return []
    return [line.jobs[0] for line in turns.in_order(dict.fromkeys(turns.shapes, math.inf))]


class _BookedCapacity:
    """Holds what is vacant of a booking on each of its nodes. It is out of date after the next start."""

    def __init__(self, site: Site, booking: Booking, now: int) -> None:
        self._site, self._booking, self._now = site, booking, now
        self._allowance = booked_allowance(site, booking, now)
        self._gpus: dict[Node, list[int]] = {}
        self._vacant: dict[Node, Resources] = {}
        self._giving_way: dict[Node, list[tuple[Attempt, Replica]]] = {}
        for node in dict.fromkeys(site.nodes[slot.node] for slot in booking.slots if slot.gpus):
            slots, booked_replicas = (
                [each for each in node.slots if each.booking is booking and each.gpus],
                node.booked_replicas(booking),
            )
            taken = node.withheld.union(node.unusable, *(replica.gpus for _, replica in booked_replicas))
            self._gpus[node] = sorted(gpu for slot in slots for gpu in slot.gpus if gpu not in taken)
            left = total(map(node.slots.__getitem__, slots)).minus(
                total(replica.need for _, replica in booked_replicas)
            )
            self._vacant[node] = left._replace(gpus=len(self._gpus[node]))
            evictable = (pair for pair in booked_replicas if pair[0].job.free or pair[0].stop)
            self._giving_way[node] = sorted(evictable, key=lambda pair: (not pair[0].stop, -pair[0].job.serial))

    def start(self, job: Job, reason: str) -> bool:
        if nodes := self._place(job, self._vacant):
            self._site.start(job, nodes, reason, self._now, self._gpus)
        return bool(nodes)

    def evict_for(self, job: Job) -> bool:
        """Returns whether room is coming free for it."""
        at_most = {
            node: room.plus(total(replica.need for _, replica in self._giving_way[node]))
            for node, room in self._vacant.items()
        }
        coming = {
            node: room.plus(total(replica.need for attempt, replica in self._giving_way[node] if attempt.stop))
            for node, room in self._vacant.items()
        }
        if not (nodes := self._place(job, coming) or self._place(job, at_most)):
            return False
        reason = f"Gave way to job {job.id}: these GPUs are booked for {self._site.tree.path(self._booking.budget)}."
        for node in dict.fromkeys(nodes):
            room, need = self._vacant[node], job.shape.need(node.hardware).times(nodes.count(node))
            for attempt, replica in self._giving_way[node]:
                if not room.covers(need):
                    self._site.stop(attempt, Stop(Cause.PREEMPTED, self._now, reason))
                    room = room.plus(replica.need)
        return True

    def _place(self, job: Job, room: dict[Node, Resources]) -> list[Node] | None:
        if not job.size or (not job.free and job.size > self._allowance):
            return None
        most = job.replica_range[1] if job.replica_range else job.shape.replicas
        most = most if job.free else min(most, self._allowance // job.shape.gpus)
        gone_by = self._now + self._site.hold_time(job)
        cluster = self._site.clusters[self._booking.cluster]
        request = Request(cluster, job.shape, Purpose.START_ON_BOOKING, self._now, job.min_runtime)
        nodes = best_first(request, room, lambda node: room[node].gpus)
        return fill(request, most, nodes, lambda node: room[node] if node.is_open_until(gone_by) else NOTHING)

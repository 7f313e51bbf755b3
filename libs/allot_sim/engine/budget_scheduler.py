"""Adapts the core that the live scheduler runs to the simulator's interface. Launches take no time."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from allot_core.api.events import attempts, maintenance, node_lifecycle, requests, reserving
from allot_core.api.model import (
    ADMIN,
    BATCH,
    GROUP_MARK,
    MILLI,
    NO_WISHES,
    Booking,
    Devices,
    Ending,
    EndingKind,
    Group,
    Job,
    Node,
    Outcome,
    Resources,
    Window,
    Wishes,
    dimensions,
)
from allot_core.api.scheduling import Plan, ServiceController, Site, next_wake, schedule
from allot_protocol.base.units import millis
from allot_sim.engine.scheduler import Decisions, Promised
from allot_sim.scenario.model import JobRequest, Maintenance, NodeHardware, Scenario, SimulatedBooking, SimulatedJob

_CPUS_PER_GPU, _MEMORY_PER_GPU = 16 * MILLI, 2**36
_SLICES_OF_A_GPU = 7


class BudgetScheduler:
    """Runs Allot's own policy, and converts between the core's dates and times from the scenario's start."""

    def __init__(self, scenario: Scenario, on_plan: Callable[[Plan], None] = lambda _: None) -> None:
        self._on_plan = on_plan
        self._clusters, self._epoch = tuple(scenario.site.cluster_names), scenario.epoch
        self._grace = millis(scenario.site.simulation.stop_time)
        policy = replace(scenario.site.core_policy(), launch_timeout=0)
        self._site = Site(policy, self._clusters, scenario.tree, scenario.geography)
        self._submitted, self._service_of = 0, dict[str, str]()
        for name, (cluster, gpus) in scenario.nodes.items():
            _, hardware, devices = scenario.machines[name] if scenario.machines else _machine(scenario, cluster, gpus)
            node_lifecycle.add_node(self._site, Node(name, cluster, hardware, devices=devices))

    def submit(self, job: JobRequest) -> None:
        self._submitted += 1
        if group := self._service_of.get(job.id, ""):
            self._site.groups.setdefault(group, Group(group, None))
        requests.submit(
            self._site,
            Job(
                id=job.id,
                owner=job.user,
                budget=job.budget if job.min_runtime else None,
                shape=job.shape,
                clusters=job.clusters or self._clusters,
                min_runtime=job.min_runtime,
                grace=self._grace,
                submitted_at=job.submit + self._epoch,
                serial=self._submitted,
                resumable=job.resumable,
                priority=job.priority,
                wishes=self._wishes_of(job),
                replica_range=(job.min_replicas, job.replicas) if job.min_replicas else None,
                forecast=job.forecast,
                group=group,
                kind=ServiceController.kind if group else BATCH,
            ),
        )

    def cancel(self, job_id: str, now: int) -> None:
        if job := self._site.jobs.get(job_id):
            requests.cancel(self._site, job, job.owner, now + self._epoch)

    def released(self, job_id: str, now: int, *, finished: bool) -> None:
        attempt = self._site.jobs[job_id].attempt
        assert attempt is not None
        ending = Ending(EndingKind.EXITED if finished else EndingKind.STOPPED, now + self._epoch, 0)
        for replica in attempt.replicas:
            attempts.replica_ended(self._site, attempt, replica, ending, ending.at)

    def drain(self, node: str, now: int, *, wait: bool) -> None:
        if wait:
            node_lifecycle.mark_unreachable(self._site, self._site.nodes[node], "is draining")
        else:
            self._site.drain(self._site.nodes[node], ADMIN, "repair", now + self._epoch)

    def resume(self, node: str) -> None:
        with self._site.changing(known := self._site.nodes[node]):
            known.reachable = True
        self._site.resume(known, ADMIN)

    def plan_for(self, windows: Sequence[Maintenance]) -> bool:
        def as_window(each: Maintenance) -> Window:
            opens = each.at + self._epoch
            return Window(None, each.nodes, each.length, "", lambda time: opens if opens > time else None)

        maintenance.set_windows(self._site, map(as_window, windows), self._epoch)
        return True

    def book(self, booked: SimulatedBooking) -> list[SimulatedJob]:
        name, since = str(len(self._site.bookings) + 1), booked.at + self._epoch
        jobs = booked.jobs(f"service{name}")
        group = f"{GROUP_MARK}{name}" if jobs else ""
        self._service_of.update({job.request.id: group for job in jobs})
        terms = (booked.gpus * max(booked.replicas, 1), since, since + booked.length, group, booked.replicas)
        reserving.add_booking(self._site, Booking(name, booked.budget, booked.cluster, *terms))
        return jobs

    def decide(self, now: int) -> Decisions:
        epoch = self._epoch
        plan = schedule(self._site, date := now + epoch)
        self._on_plan(plan)
        for attempt in plan.starts:
            for replica in attempt.replicas:
                attempts.replica_started(self._site, attempt, replica, date, date)
        wake_at = next_wake(self._site, date) if plan.starts else plan.wake_at
        if self._service_of and any(attempt.job.kind == ServiceController.kind for attempt in plan.starts):
            wake_at = date + 1  # As a live scheduler would, on hearing that it runs.
        return Decisions(
            starts=[(a.job.id, [(replica.node, replica.gpus) for replica in a.replicas]) for a in plan.starts],
            stops=[(a.job.id, Outcome(a.stop.cause)) for a in plan.stops if a.stop and a.ended_at is None],
            promises=[
                Promised(p.job.id, now, p.start_by - epoch, tuple(dict.fromkeys(p.nodes))) for p in plan.promises
            ],
            wake_at=None if wake_at is None else wake_at - epoch,
        )

    def _wishes_of(self, job: JobRequest) -> Wishes:
        wishes = job.wishes
        if not job.min_runtime and job.budget in self._site.tree.resident:
            wishes = wishes._replace(sponsor=job.budget)
        if wishes is NO_WISHES:
            return wishes
        not_before, deadline = (None if at is None else at + self._epoch for at in (wishes.not_before, wishes.deadline))
        return wishes._replace(not_before=not_before, deadline=deadline)


def _machine(scenario: Scenario, cluster: str, gpus: int) -> NodeHardware:
    counts = scenario.site.simulation.mig.get(cluster, {})
    profiles = tuple(_profile(profile) for profile, count in counts.items() for _ in range(count))
    hardware = Resources(gpus, named=dimensions.counted(profiles))
    size = max(1, round(hardware.milligpus / MILLI))
    hardware = hardware._replace(millicpus=size * _CPUS_PER_GPU, memory=size * _MEMORY_PER_GPU)
    return NodeHardware(cluster, hardware, Devices(profiles))


def _profile(name: str) -> dimensions.Dimension:
    slices = int(name.rpartition("g.")[0].rpartition(".")[2])
    return dimensions.Dimension(name, min(MILLI, round(slices * MILLI / _SLICES_OF_A_GPU)))

"""Allot's own policy: the core that the live scheduler runs, with launches that take no time."""

from collections.abc import Sequence
from dataclasses import replace

from allot_core import drain, lifecycle, maintenance, requests
from allot_core.jobs import Ending, EndingKind, Job, Outcome
from allot_core.nodes import ADMIN, Node, Window
from allot_core.resources import MILLI, Resources, Shape
from allot_core.schedule import next_wake, schedule
from allot_core.site import Site
from allot_protocol.units import millis
from allot_sim.scenario import Maintenance, Request, Scenario
from allot_sim.scheduler import Decisions, Promised

_CPUS_PER_GPU, _MEMORY_PER_GPU = 16 * MILLI, 2**36


class BudgetScheduler:
    def __init__(self, scenario: Scenario) -> None:
        self._clusters = tuple(scenario.site.cluster_names)
        self._grace = millis(scenario.site.simulation.stop_time)
        self._site = Site(replace(scenario.site.core_policy(), launch_timeout=0), self._clusters, scenario.tree)
        self._submitted = 0
        for name, (cluster, gpus) in scenario.nodes.items():
            hardware = Resources(gpus, max(gpus, 1) * _CPUS_PER_GPU, max(gpus, 1) * _MEMORY_PER_GPU)
            drain.add_node(self._site, Node(name, cluster, hardware))

    def submit(self, job: Request) -> None:
        self._submitted += 1
        requests.submit(
            self._site,
            Job(
                id=job.id,
                owner=job.user,
                budget=job.budget if job.min_runtime else None,
                shape=Shape(job.gpus, job.replicas),
                clusters=job.clusters or self._clusters,
                min_runtime=job.min_runtime,
                grace=self._grace,
                submitted_at=job.submit,
                serial=self._submitted,
                resumable=job.resumable,
                priority=job.priority,
            ),
        )

    def cancel(self, job_id: str, now: int) -> None:
        if job := self._site.jobs.get(job_id):
            requests.cancel(self._site, job, job.owner, now)

    def released(self, job_id: str, now: int, *, finished: bool) -> None:
        attempt = self._site.jobs[job_id].attempt
        assert attempt is not None
        ending = Ending(EndingKind.EXITED if finished else EndingKind.STOPPED, now, 0)
        for replica in attempt.replicas:
            lifecycle.replica_ended(self._site, attempt, replica, ending, now)

    def drain(self, node: str, now: int, *, wait: bool) -> None:
        if wait:
            drain.take_out_of_reach(self._site, self._site.nodes[node], "is draining")
        else:
            self._site.drain(self._site.nodes[node], ADMIN, "repair", now)

    def resume(self, node: str) -> None:
        with self._site.changing(known := self._site.nodes[node]):
            known.reachable = True
        self._site.resume(known, ADMIN)

    def plan_for(self, windows: Sequence[Maintenance]) -> bool:
        def as_window(each: Maintenance) -> Window:
            return Window(None, each.nodes, each.length, "", lambda time: each.at if each.at > time else None)

        maintenance.set_windows(self._site, map(as_window, windows), 0)
        return True

    def decide(self, now: int) -> Decisions:
        plan = schedule(self._site, now)
        for attempt in plan.starts:
            for replica in attempt.replicas:
                lifecycle.replica_started(self._site, attempt, replica, now, now)
        return Decisions(
            starts=[(a.job.id, [(replica.node, replica.gpus) for replica in a.replicas]) for a in plan.starts],
            stops=[(a.job.id, Outcome(a.stop.cause)) for a in plan.stops if a.stop and a.ended_at is None],
            promises=[Promised(p.job.id, now, p.start_by, tuple(dict.fromkeys(p.nodes))) for p in plan.promises],
            wake_at=next_wake(self._site, now) if plan.starts else plan.wake_at,
        )

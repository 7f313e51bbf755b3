"""Simulates node faults and their repair.

Under every policy the core's own rules drain and repair a node, on a separate site that has the nodes and no jobs. The
policies differ only in how soon a node is empty.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

from allot_core.api.events import advance_upkeep, health_checks, node_lifecycle, repairs
from allot_core.api.model import Action, Cure, Fault, Node, NodeEventKind, Resources, Result, Task
from allot_core.api.scheduling import Site
from allot_core.api.units import DAY
from allot_protocol.base.units import millis
from allot_sim.scenario.model import FIXES, NodeFault, Scenario

_CURES = dict(zip(FIXES, (Cure.RESET, Cure.REBOOT, Cure.REBOOT, Cure.REBOOT), strict=True))
"""This maps a fault's real fix to the cure that its check suggests.

That only a command or a person can fix it shows only when the rest has failed.
"""


@dataclass(eq=False)
class Incident:
    """An incident follows one fault from its start until its node is back in service."""

    fault: NodeFault
    emptied_at: int | None = None
    """This is when the drained node had no job left."""
    drained_at: int | None = None
    closed_at: int | None = None
    needed_a_person: bool = False


class NodeControl(Protocol):
    """The repair simulator uses this interface to drain and resume nodes, and to set timers."""

    def is_empty(self, node: str) -> bool: ...

    def begin_drain(self, node: str) -> None: ...

    def end_drain(self, node: str) -> None: ...

    def force_drain(self, node: str) -> None:
        """Stops the node's jobs as their protections end, even where the scenario's drains wait for jobs to finish."""

    def later(self, delay: int, happen: Callable[[], None]) -> None: ...


class RepairSimulator:
    """Runs the core's health checks and repair ladder against a scenario's faults, and records the incidents."""

    def __init__(self, scenario: Scenario, nodes: NodeControl) -> None:
        settings, self._timings, self._nodes = scenario.site, scenario.site.simulation, nodes
        policy = replace(settings.core_policy(), launch_timeout=365 * DAY)  # No simulated agent falls silent.
        self._site = Site(policy, settings.cluster_names, scenario.tree)
        self._site.ladder = settings.repair.as_ladder(settings.health)
        for name, (cluster, gpus) in scenario.nodes.items() if scenario.faults else ():
            node_lifecycle.add_node(self._site, Node(name, cluster, Resources(gpus, 1, 1)))
        self.incidents: list[Incident] = []
        self.outages: list[tuple[str, int, int]] = []
        self._open: defaultdict[str, list[Incident]] = defaultdict(list)
        self._unfixed: defaultdict[str, list[NodeFault]] = defaultdict(list)
        self._closed_since: dict[str, int] = {}
        self._now = 0

    @property
    def wake_at(self) -> int | None:
        return self._site.timers.next_at()

    def inject_fault(self, fault: NodeFault) -> None:
        self.incidents.append(incident := Incident(fault))
        self._open[fault.node].append(incident)
        self._unfixed[fault.node].append(fault)
        self._check(fault.node, fault.at)

    def advance(self, now: int) -> None:
        site, self._now = self._site, now
        if not self._open:
            return
        for node in site.unhealthy:
            node.is_handing_over = not self._nodes.is_empty(node.name)
        advance_upkeep(site, now)
        events, site.plan.changes.events = site.plan.changes.events, []
        for event in events:
            if event.kind is NodeEventKind.STEP and (repair := site.nodes[event.node].health.repair) and repair.task:
                self._begin(event.node, repair.task)
            elif event.kind is NodeEventKind.NEEDS_HUMAN:
                self._call_a_person(event.node)
        for name in list(self._open):
            self._follow(name, now)

    def finish(self, now: int) -> None:
        self.outages += [(name, since, now) for name, since in self._closed_since.items()]

    def _follow(self, name: str, now: int) -> None:
        node, incidents = self._site.nodes[name], self._open[name]
        is_out = bool(node.drains) or any(each.is_fatal for each in self._unfixed[name])
        if is_out and name not in self._closed_since:
            self._closed_since[name] = now
            self._nodes.begin_drain(name)
            self._nodes.later(millis(self._timings.patience), lambda: self._escalate_drain(name, now))
        elif not is_out and name in self._closed_since:
            self.outages.append((name, self._closed_since.pop(name), now))
            self._nodes.end_drain(name)
        for incident in incidents if is_out else ():
            incident.drained_at = now if incident.drained_at is None else incident.drained_at
            if incident.emptied_at is None and self._nodes.is_empty(name):
                incident.emptied_at = now
        if not node.health.needs_attention:
            for incident in self._open.pop(name):
                incident.closed_at = now

    def _escalate_drain(self, name: str, since: int) -> None:
        """Escalates a drain that has lasted too long: a person has to ask the owners of its jobs to give way."""
        if self._closed_since.get(name) == since and not self._nodes.is_empty(name):
            for incident in self._open[name]:
                incident.needed_a_person = True
            self._nodes.force_drain(name)

    def _begin(self, name: str, task: Task) -> None:
        action, timings = task.step.action, self._timings
        # A power step is only for a host that has fallen silent, and no simulated one does.
        times = {
            Action.RESET_GPU: timings.reset_time,
            Action.REBOOT: timings.reboot_time,
            Action.COMMAND: timings.command_time,
            Action.VERIFY: timings.burn_in_time,
        }
        length = millis(times[action])
        ends_at = self._now + length

        def end() -> None:
            if action is not Action.VERIFY:
                beyond = FIXES[FIXES.index(action) + 1 :]
                self._unfixed[name] = [each for each in self._unfixed[name] if each.fixed_by in beyond]
                self._check(name, ends_at)
            result = Result.FAILED if action is Action.VERIFY and self._unfixed[name] else Result.SUCCEEDED
            repairs.task_reported(self._site, self._site.nodes[name], task.id, result, "")

        self._nodes.later(length, end)

    def _call_a_person(self, name: str) -> None:
        for incident in self._open[name]:
            incident.needed_a_person = True
        ends_at = self._now + (length := millis(self._timings.person_time))

        def mend() -> None:
            self._unfixed[name] = []
            self._check(name, ends_at)
            repairs.ask_for_repair(self._site, self._site.nodes[name], "a person", ends_at)

        self._nodes.later(length, mend)

    def _check(self, name: str, now: int) -> None:
        # Each under a check of its own, since the simulated faults are independent and so make no outbreak.
        faults = [Fault(f"{name} {each.at}", "", _CURES[each.fixed_by]) for each in self._unfixed[name]]
        health_checks.node_checked(self._site, self._site.nodes[name], faults, (), now)

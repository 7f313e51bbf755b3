"""Faults and their repair in the simulated world. Under every policy the core's own rules drain and repair a node,
on a site that has the nodes and no jobs. The policies differ in how soon a node is empty."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

from allot_core.base.policy import DAY
from allot_core.base.resources import Resources
from allot_core.health import checkups, repairs
from allot_core.health.upkeep import advance_upkeep
from allot_core.lifecycle import drain
from allot_core.model.faults import Cure, Fault
from allot_core.model.health_records import Action, NodeEventKind, Result, Task
from allot_core.model.nodes import Node
from allot_core.state.site import Site
from allot_protocol.base.units import millis
from allot_sim.scenario.model import FIXES, Breakdown, Scenario

_CURES = dict(zip(FIXES, (Cure.RESET, Cure.REBOOT, Cure.REBOOT, Cure.REBOOT), strict=True))
"""What a fault looks like. That only a command or a person can fix it shows only when the rest has failed."""


@dataclass(eq=False)
class Case:
    breakdown: Breakdown
    emptied_at: int | None = None
    """When its node was drained and had no job left."""
    drained_at: int | None = None
    closed_at: int | None = None
    needed_a_person: bool = False


class Floor(Protocol):
    """What the workshop needs of the world."""

    def is_empty(self, node: str) -> bool: ...

    def close(self, node: str) -> None: ...

    def reopen(self, node: str) -> None: ...

    def insist(self, node: str) -> None:
        """Stop its jobs as their protections end, even where drains wait."""

    def later(self, delay: int, happen: Callable[[], None]) -> None: ...


class Workshop:
    def __init__(self, scenario: Scenario, floor: Floor) -> None:
        settings, self._physics, self._floor = scenario.site, scenario.site.simulation, floor
        policy = replace(settings.core_policy(), launch_timeout=365 * DAY)  # No simulated agent falls silent.
        self._site = Site(policy, settings.cluster_names, scenario.tree)
        self._site.ladder = settings.repair.as_ladder(settings.health)
        for name, (cluster, gpus) in scenario.nodes.items() if scenario.faults else ():
            drain.add_node(self._site, Node(name, cluster, Resources(gpus, 1, 1)))
        self.cases: list[Case] = []
        self.outages: list[tuple[str, int, int]] = []
        self._open: defaultdict[str, list[Case]] = defaultdict(list)
        self._unfixed: defaultdict[str, list[Breakdown]] = defaultdict(list)
        self._closed_since: dict[str, int] = {}
        self._now = 0

    @property
    def wake_at(self) -> int | None:
        return self._site.timers.next_at()

    def break_down(self, breakdown: Breakdown) -> None:
        self.cases.append(case := Case(breakdown))
        self._open[breakdown.node].append(case)
        self._unfixed[breakdown.node].append(breakdown)
        self._check(breakdown.node, breakdown.at)

    def work(self, now: int) -> None:
        site, self._now = self._site, now
        if not self._open:
            return
        for node in site.ailing:
            node.is_handing_over = not self._floor.is_empty(node.name)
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
        node, cases = self._site.nodes[name], self._open[name]
        is_out = bool(node.drains) or any(each.is_fatal for each in self._unfixed[name])
        if is_out and name not in self._closed_since:
            self._closed_since[name] = now
            self._floor.close(name)
            self._floor.later(millis(self._physics.patience), lambda: self._lose_patience(name, now))
        elif not is_out and name in self._closed_since:
            self.outages.append((name, self._closed_since.pop(name), now))
            self._floor.reopen(name)
        for case in cases if is_out else ():
            case.drained_at = now if case.drained_at is None else case.drained_at
            if case.emptied_at is None and self._floor.is_empty(name):
                case.emptied_at = now
        if not node.health.needs_attention:
            for case in self._open.pop(name):
                case.closed_at = now

    def _lose_patience(self, name: str, since: int) -> None:
        """Someone has to ask the owners of its jobs to give way."""
        if self._closed_since.get(name) == since and not self._floor.is_empty(name):
            for case in self._open[name]:
                case.needed_a_person = True
            self._floor.insist(name)

    def _begin(self, name: str, task: Task) -> None:
        action, physics = task.step.action, self._physics
        times = (physics.reset_time, physics.reboot_time, physics.command_time, physics.burn_in_time)
        length = millis(dict(zip(Action, times, strict=True))[action])
        ends_at = self._now + length

        def end() -> None:
            if action is not Action.VERIFY:
                beyond = FIXES[FIXES.index(action) + 1 :]
                self._unfixed[name] = [each for each in self._unfixed[name] if each.fixed_by in beyond]
                self._check(name, ends_at)
            result = Result.FAILED if action is Action.VERIFY and self._unfixed[name] else Result.SUCCEEDED
            repairs.task_reported(self._site, self._site.nodes[name], task.id, result, "")

        self._floor.later(length, end)

    def _call_a_person(self, name: str) -> None:
        for case in self._open[name]:
            case.needed_a_person = True
        ends_at = self._now + (length := millis(self._physics.person_time))

        def mend() -> None:
            self._unfixed[name] = []
            self._check(name, ends_at)
            repairs.ask_for_repair(self._site, self._site.nodes[name], "a person", ends_at)

        self._floor.later(length, mend)

    def _check(self, name: str, now: int) -> None:
        # Each under a check of its own, since the simulated faults are independent and so make no outbreak.
        faults = [Fault(f"{name} {each.at}", "", _CURES[each.fixed_by]) for each in self._unfixed[name]]
        checkups.node_checked(self._site, self._site.nodes[name], faults, (), now)

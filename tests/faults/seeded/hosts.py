"""A host: its processes, which are the truth, and an agent that may die between any two instructions."""

import itertools
from dataclasses import dataclass

from allot_agent.control_plane.state import Forget, MoveFence, NodeState, Start, Stop
from allot_core.model.endings import Ending, EndingKind
from allot_protocol.wire.messages import Launch
from tests.faults.seeded.store import GPUS


@dataclass(eq=False)
class Process:
    replica: tuple
    node: str
    launch: Launch
    port: int
    started_at: int
    fence: int | None
    signalled_at: int | None = None
    was_fenced: bool = False
    is_orphan: bool = False
    is_forgotten: bool = False
    said_to_run_at: int = 0
    """An agent that has just started says so of all that it finds, until it has looked at each."""
    ended_at: int | None = None
    ending: Ending | None = None
    """As its supervisor recorded it."""


class Host:
    def __init__(self, world, name):
        self._world, self.name, self._rng = world, name, world.rng
        self._offset = world.rng.randrange(10**9) - world.now
        self.agent, self._life, self._newest = None, 0, (0, 0)
        self._folders, self._ports = {}, itertools.count(1000)
        self.cut_off_until, self._reports, self.has_shrunk = 0, 0, False
        self.gpus = self._installed = GPUS
        """Those that its agent offers, and those that the next agent finds."""
        self.start_agent()

    @property
    def _clock(self):
        return self._world.now + self._offset

    @property
    def running(self):
        return [process for process in self._folders.values() if process.ended_at is None]

    def start_agent(self):
        if self.agent is None:
            self.agent = NodeState(self._ports.__next__, self._newest)
            for replica, process in self._folders.items():
                self.agent.adopted(replica, process.launch.gpus, process.port, process.launch.fence_ms, self._clock)
                self._later(self._rng.randrange(50), self._observe, process)
            self.gpus = self._installed
            self.join()

    def join(self):
        if self.agent:
            self._world.node_joins(self)
            self.agent.joined(self._world.epoch())
            self._report()

    def shrink(self):
        """What runs on the GPU that it gives up goes on until it is stopped."""
        self._world.note("node shrinks", self.name)
        self.has_shrunk = True
        self._install(self._rng.randrange(GPUS))
        self._world.after(self._rng.randrange(1000, 30_000), self._install, GPUS)

    def _install(self, gpus):
        self._installed, self.agent, self._life = gpus, None, self._life + 1
        self._world.after(self._rng.randrange(500), self.start_agent)

    def kill_agent(self):
        self._world.note("agent crashes", self.name)
        self.agent, self._life = None, self._life + 1
        self._world.after(self._world.outage(), self.start_agent)

    def kill_supervisor(self):
        if self.running:
            process = self._rng.choice(self.running)
            self._world.note("supervisor crashes", process.replica)
            process.is_orphan = True
            self._later(1, self._observe, process)

    def reboot(self):
        self._world.note("host crashes", self.name)
        self.kill_agent()
        for process in self.running:
            process.ended_at = self._world.now

    def receive(self, orders):
        if self.agent and self.agent.ordered(orders):
            self._newest = self.agent.newest
            self._converge()

    def _later(self, delay, act, *arguments):
        """Unless this agent has died by then."""
        life = self._life
        self._world.after(delay, lambda: self.agent and self._life == life and act(*arguments))

    def _report(self, number=None):
        if number in (None, self._reports):
            self._reports += 1
            report = self.agent.report(self._clock)
            for each in report.replicas:
                if not each.ended and (process := self._folders.get(each.id)):
                    process.said_to_run_at = self._world.now
            self._world.to_schedulers(self, report)
            self._later(max(2000, self._world.away_until - self._world.now), self._report, self._reports)

    def _converge(self):
        for instruction in [*self.agent.converge(self._clock), None]:
            if self._world.strikes(0.004):
                return self.kill_agent()
            match instruction:
                case Start(replica, launch) if max(launch.gpus) >= self.gpus:
                    self.agent.observed(replica, None, Ending(EndingKind.NODE_FAULT, self._clock))
                    self.agent.logs_shipped(replica)
                    self._world.after(3000, self._world.drain, self.name, None)
                case Start(replica, launch, port, fence):
                    self._start(Process(replica, self.name, launch, port, self._world.now, fence))
                case Stop(replica) if self._folders[replica].ended_at is None:
                    self._world.judge.told_to_stop(self._folders[replica])
                    self._signal(self._folders[replica], self._folders[replica].launch.grace_ms)
                case MoveFence(replica, until) if not self._folders[replica].was_fenced:
                    self._folders[replica].fence = until
                case Forget(replica):
                    assert replica not in [process.replica for process in self.running], "a live process was forgotten"
                    if process := self._folders.pop(replica, None):
                        process.is_forgotten = True
        return self._report()

    def _start(self, process):
        self._world.judge.started(process, self.running)
        self._folders[process.replica] = process
        runtime, exit_code = map(int, process.launch.command[1:])
        self._world.after(runtime + self._rng.randrange(200), self._exit, process, exit_code)
        self._later(self._rng.randrange(50), self._observe, process)
        if process.fence is not None:
            self._watch_fence(process)

    def _watch_fence(self, process):
        stop_in = process.fence - min(process.launch.grace_ms, process.launch.fence_ms // 2) - self._clock
        if process.ended_at is None and stop_in > 0:
            self._world.after(stop_in, self._watch_fence, process)
        elif process.ended_at is None:
            self._world.note("fence stops a job", process.replica)
            process.was_fenced = process.signalled_at is None
            self._signal(process, max(0, process.fence - self._clock))

    def _signal(self, process, grace):
        if not process.is_orphan:
            process.signalled_at = process.signalled_at or self._world.now
            self._world.after(self._rng.choice([0, grace // 2, grace]), self._exit, process, self._rng.choice([0, 143]))

    def _exit(self, process, exit_code):
        if process.ended_at is None:
            process.ended_at = self._world.now
            kind = EndingKind.STOPPED if process.signalled_at else EndingKind.EXITED
            if not process.is_orphan:
                process.ending = Ending(EndingKind.LOST if process.was_fenced else kind, self._clock, exit_code)
            self._later(self._rng.randrange(20), self._observe, process)

    def _observe(self, process):
        if self._folders.get(process.replica) is not process:
            return
        if process.is_orphan and process.ended_at is None:
            process.ended_at = self._world.now
        ending = process.ending
        if process.ended_at is not None:
            ending = ending or Ending(EndingKind.LOST, process.ended_at + self._offset)
            self.agent.logs_shipped(process.replica)
        self.agent.observed(process.replica, process.started_at + self._offset, ending)
        self._converge()

"""Decides when each step of a job starts and ends, and routes its messages. It has no I/O and no clock."""

import math
import signal
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from allot_agent.steps.server.placement import NeverFitsError, place, settle
from allot_protocol.slurm.fields import MOST_STEPS
from allot_protocol.wire import steps as wire
from allot_protocol.wire.steps import Message, OfClient, OfStep, Share

_CANCELLED = f"Job step aborted: Waiting up to {wire.KILL_WAIT_SECONDS + 2} seconds for job step to finish."
_IS_ENDING = "Job/step already completing or completed"


class Client(NamedTuple):
    """Names an `srun`, `salloc` or `scancel`, and the node to whose server it is connected."""

    node: int
    name: str


@dataclass
class Step:
    """Holds the state of a step that has started. Times are in seconds."""

    number: int
    client: Client
    request: wire.StartStep
    shares: list[Share]
    started_at: float
    unfinished: dict[int, set[int]]
    """The ranks that still run, for each node whose daemon has not exited."""
    cancel_at: float
    kill_at: float = math.inf
    ended_at: float | None = None
    cut_short: str | None = None
    """It is `cancelled` or `timeout` if the step was told to end."""
    status: int = 0
    """The exit code of the worst task, or minus the signal that killed it."""
    abort_code: int | None = None
    fences: dict[str, dict[int, bytes]] = field(default_factory=dict)

    @property
    def state(self) -> str:
        if self.ended_at is None:
            return "running"
        return self.cut_short or ("cancelled" if self.status < 0 else "failed" if self.status else "completed")


class Lead:
    """Takes the messages of every node's server, and answers through `send`. `report` hears of each start and end."""

    def __init__(
        self,
        node_count: int,
        variables: dict[bytes, bytes],
        secret: str,
        send: Callable[[int, Message], None],
        report: Callable[[Step], None],
    ) -> None:
        self._node_count, self._variables, self._secret = node_count, variables, secret
        self._send, self._report = send, report
        self._nodes: dict[int, wire.NodeInfo] = {}
        self._early: list[tuple[Client, Message | None]] = []
        """What clients have sent before all nodes were there."""
        self._waiting: dict[Client, wire.StartStep] = {}
        self._of_client: dict[Client, Step] = {}
        self._started, self._now = 0, 0.0
        self.running: dict[int, Step] = {}
        self.holder: Client | None = None
        self.is_stopping = False
        self.exit_code: int | None = None
        """It is set when the job is to end."""

    def handle(self, node: int, message: Message, now: float) -> None:
        self._now = now
        match message:
            case wire.NodeInfo():
                self._welcome(message)
            case wire.Stopping(why):
                self._stop(why)
            case wire.Done():  # It leaves a job that is stopping, perhaps before it has heard of the newest step.
                self._lose(node)
            case OfClient(name, inner) if len(self._nodes) < self._node_count:
                self._early.append((Client(node, name), inner))
            case OfClient(name, inner):
                self._from_client(Client(node, name), inner)
            case OfStep(number, inner) if (step := self.running.get(number)) and node in step.unfinished:
                self._from_daemon(step, node, inner)

    def advance(self, now: float) -> None:
        """Ends the steps whose time is up."""
        self._now = now
        for step in self.running.values():
            if now >= step.cancel_at:
                self._cancel(step, wire.Cancel(signal.SIGTERM, why="TIME LIMIT"), "timeout")
            if now >= step.kill_at:
                step.kill_at = math.inf
                self._to_daemons(step, wire.Signal(signal.SIGKILL))

    def end(self, exit_code: int) -> None:
        """Ends the job. Its steps are killed, unless they have had the stop signal and may be saving their work."""
        if self.exit_code is None:
            self.exit_code = exit_code
            for step in self.running.values():
                self._cancel(step, wire.Cancel(signal.SIGKILL))
            self._refuse_the_waiting()

    def _welcome(self, info: wire.NodeInfo) -> None:
        if info.node in self._nodes:  # Its link broke, so messages may be lost, and it has killed its tasks.
            self._lose(info.node)
        self._nodes[info.node] = info
        if len(self._nodes) == self._node_count:
            self._nodes = dict(sorted(self._nodes.items()))
            while self._early:
                self._from_client(*self._early.pop(0))

    def _lose(self, node: int) -> None:
        for client in [each for each in (*self._waiting, *self._of_client) if each.node == node]:
            self._forget(client)
        for step in [each for each in self.running.values() if node in each.unfinished]:
            self._cancel(step, wire.Cancel(signal.SIGKILL, why="NODE FAILURE"))
            self._from_daemon(step, node, None)

    def _stop(self, why: str) -> None:
        """Notes that the job is stopping. Each node signals its own tasks, and the site kills them after the grace."""
        if self.is_stopping:
            return
        self.is_stopping = True
        self._refuse_the_waiting()
        if self.holder:
            self._tell(self.holder, wire.Revoked(why))
        for step in self.running.values():
            if not step.cut_short:
                step.cut_short, step.cancel_at = "cancelled", math.inf
                self._tell(step.client, wire.Notice(_CANCELLED))

    def _refuse_the_waiting(self) -> None:
        for client in {*self._waiting, *(client for client, _ in self._early)}:
            self._tell(client, wire.Refused(_IS_ENDING))
        self._waiting.clear()
        self._early.clear()

    def _from_client(self, client: Client, message: Message | None) -> None:
        match message:
            case None:
                self._forget(client)
            case wire.StartStep() | wire.Hold() if self.is_stopping or self.exit_code is not None:
                self._tell(client, wire.Refused(_IS_ENDING))
            case wire.StartStep() if client not in self._of_client:
                self._queue(client, message)
            case wire.Hold():
                self.holder = client
                self._tell(client, wire.Allocated(self._variables))
            case wire.Release(exit_code) if client == self.holder:
                self.end(exit_code)
                self._tell(client, wire.Done())
            case wire.Signal(step=int(number)) | wire.Cancel(step=int(number)):
                if step := self.running.get(number):
                    self._control(step, message)
                unknown = _IS_ENDING if number < self._started else "Invalid job id specified"
                self._tell(client, wire.Done() if step else wire.Refused(unknown))
            case _ if step := self._of_client.get(client):
                self._control(step, message)

    def _control(self, step: Step, message: Message) -> None:
        match message:
            case wire.Cancel():
                self._cancel(step, message)
            case wire.OutputTaken(node) if node in step.unfinished:
                self._send(node, OfStep(step.number, message))
            case wire.Signal() | wire.Input() | wire.Resize():
                self._to_daemons(step, message)

    def _forget(self, client: Client) -> None:
        self._waiting.pop(client, None)
        if step := self._of_client.pop(client, None):
            self._cancel(step, wire.Cancel(signal.SIGKILL))
            self._to_daemons(step, wire.OutputTaken(0, 2**62))
        if client == self.holder:
            self.holder = None
            self.end(1)

    def _queue(self, client: Client, request: wire.StartStep) -> None:
        try:
            request.shape = settle(request.shape, list(self._nodes.values()))
        except NeverFitsError as error:
            return self._tell(client, wire.Refused(str(error)))
        if not self._try_to_start(client, request):
            self._waiting[client] = request
            self._tell(client, wire.Busy())
        return None

    def _try_to_start(self, client: Client, request: wire.StartStep) -> bool:
        """Starts or refuses a step, and returns False if it must wait."""
        held = (share for each in self.running.values() if not each.request.shape.overlap for share in each.shares)
        if not (shares := place(request.shape, list(self._nodes.values()), held)):
            return False
        if refusal := self._refusal(request, sum(len(share.ranks) for share in shares)):
            self._tell(client, wire.Refused(refusal))
            return True
        unfinished, cancel_at = {each.node: set(each.ranks) for each in shares}, request.time_limit or math.inf
        step = Step(self._started, client, request, shares, self._now, unfinished, self._now + cancel_at)
        self.running[step.number] = self._of_client[client] = step
        self._started += 1
        self._tell(client, wire.Started(step.number, shares))
        self._to_daemons(step, wire.Launch(step.number, request, shares, f"{self._secret}.{step.number}"))
        self._report(step)
        return True

    def _refusal(self, request: wire.StartStep, tasks: int) -> str | None:
        if self._started >= MOST_STEPS:
            return f"Step limit reached for this job: it may have {MOST_STEPS:,}"
        if isinstance(request.input, int) and request.input >= tasks:
            return f"--input names task {request.input}, and the last is {tasks - 1}"
        if all(each.ranks for each in request.programs):
            runs = (range(first, min(last + 1, tasks)) for each in request.programs for first, last in each.ranks)
            if missing := set(range(tasks)).difference(*runs):
                return f"Configuration file {request.name} invalid, no record for task id {min(missing)}"
        return None

    def _cancel(self, step: Step, cancel: wire.Cancel, state: str = "cancelled") -> None:
        if self.is_stopping and cancel.step is None:
            return
        if cancel.notice:
            self._tell(step.client, wire.Notice(cancel.notice))
        if step.cut_short:
            if cancel.number == signal.SIGKILL:
                self._to_daemons(step, wire.Signal(signal.SIGKILL))
            return
        step.cut_short, step.cancel_at, step.kill_at = state, math.inf, self._now + wire.KILL_WAIT_SECONDS
        if cancel.number == signal.SIGKILL or cancel.why:
            self._tell(step.client, wire.Notice(_CANCELLED))
        self._to_daemons(step, cancel)

    def _from_daemon(self, step: Step, node: int, message: Message | None) -> None:
        match message:
            case wire.Output() | wire.InputTaken():
                self._tell(step.client, message)
            case wire.TasksEnded(_, ranks, status):
                step.unfinished[node] -= set(ranks)
                step.status = max(step.status, status, key=_exit_code)
                self._tell(step.client, message)
            case wire.Fence(name, nodes, data):
                (parts := step.fences.setdefault(name, {}))[node] = data
                if len(parts) == len(nodes):
                    whole = wire.Fence(name, [], b"".join(step.fences.pop(name).values()))
                    for each in nodes:
                        self._send(each, OfStep(step.number, whole))
            case wire.Abort(exit_code, cause) if not step.cut_short:
                step.abort_code = exit_code
                self._cancel(step, wire.Cancel(signal.SIGKILL, notice=f"error: {cause}"))
            case None:
                if lost := step.unfinished[node]:
                    self._from_daemon(step, node, wire.TasksEnded(node, sorted(lost), -signal.SIGKILL))
                del step.unfinished[node]
                if not step.unfinished:
                    self._finish(step)

    def _finish(self, step: Step) -> None:
        step.ended_at, step.status = self._now, step.abort_code or step.status
        del self.running[step.number]
        self._of_client.pop(step.client, None)
        self._tell(step.client, wire.StepEnded(_exit_code(step.status)))
        self._report(step)
        too_large: list[wire.Shape] = []
        for client, request in list(self._waiting.items()):
            if request.shape in too_large:
                continue
            if self._try_to_start(client, request):
                del self._waiting[client]
            else:
                too_large.append(request.shape)

    def _tell(self, client: Client, message: Message) -> None:
        self._send(client.node, OfClient(client.name, message))

    def _to_daemons(self, step: Step, message: Message) -> None:
        for node in step.unfinished:
            self._send(node, OfStep(step.number, message))


def _exit_code(status: int) -> int:
    return status if status >= 0 else 128 - status

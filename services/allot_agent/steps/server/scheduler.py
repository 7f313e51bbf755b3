"""Decides when each step of a job starts and ends, and routes its messages. It has no I/O and no clock."""

import math
import signal
from collections.abc import Callable, Sequence

from allot_agent.steps.server.placement import NeverFitsError, place, settle
from allot_agent.steps.server.step import Client, Step
from allot_protocol.base.node_ranges import fold_in_order
from allot_protocol.slurm.fields import MOST_STEPS
from allot_protocol.wire import steps as wire
from allot_protocol.wire.steps import Message, OfClient, OfStep

_CANCELLED = f"Job step aborted: Waiting up to {wire.KILL_WAIT_SECONDS + 2} seconds for job step to finish."
_IS_ENDING = "Job/step already completing or completed"
JOIN_SECONDS, _LEAST_JOIN_SECONDS = 60, 5
"""How long a request waits for a node that has no link to the first, and how short `--immediate` can make that."""


class StepScheduler:
    """Takes the messages of every node's server, and answers through `send`. `report` hears of each start and end."""

    def __init__(
        self,
        names: Sequence[str],
        port: int,
        variables: dict[bytes, bytes],
        secret: str,
        send: Callable[[int, Message], None],
        report: Callable[[Step], None],
    ) -> None:
        self._names, self._port, self._variables, self._secret = names, port, variables, secret
        self._send, self._report = send, report
        self._nodes: dict[int, wire.NodeInfo] = {}
        self._missing = set(range(len(names)))
        self._early: dict[Client, tuple[wire.StartStep | wire.Hold, float]] = {}
        """The requests that wait for missing nodes, each with the time at which it is refused."""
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
            case OfClient(name, inner):
                self._from_client(Client(node, name), inner)
            case OfStep(number, inner) if (step := self.running.get(number)) and node in step.unfinished:
                self._from_daemon(step, node, inner)

    def advance(self, now: float) -> None:
        """Ends the steps whose time is up, and refuses the requests that have waited too long for a node."""
        self._now = now
        for client in [client for client, (_, deadline) in self._early.items() if now >= deadline]:
            del self._early[client]
            missing = fold_in_order(self._names[node] for node in sorted(self._missing))
            cause = f"{missing} cannot reach {self._names[0]} on TCP port {self._port}"
            self._tell(client, wire.Refused(f"{cause}. Ask an operator whether a firewall lies between the nodes."))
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

    def give_up_on(self, node: int) -> bool:
        """Ends the steps of a node that has long been silent, if the job is ending, and returns whether it is.

        Only the site declares a node lost. A script that went on before that would end the job as if by its own choice.
        """
        if not self.is_stopping and self.exit_code is None:
            return False
        self._lose(node)
        self._send(node, wire.Revoked("NODE FAILURE"))
        return True

    def _welcome(self, info: wire.NodeInfo) -> None:
        self._nodes[info.node] = info
        self._missing.discard(info.node)
        if not self._missing:
            self._nodes, early, self._early = dict(sorted(self._nodes.items())), self._early, {}
            for client, (request, _) in early.items():
                self._from_client(client, request)

    def _lose(self, node: int) -> None:
        for client in [each for each in (*self._early, *self._waiting, *self._of_client) if each.node == node]:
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
        for client in (*self._waiting, *self._early):
            self._tell(client, wire.Refused(_IS_ENDING))
        self._waiting.clear()
        self._early.clear()

    def _from_client(self, client: Client, message: Message | None) -> None:
        match message:
            case None:
                self._forget(client)
            case wire.StartStep() | wire.Hold() if self.is_stopping or self.exit_code is not None:
                self._tell(client, wire.Refused(_IS_ENDING))
            case wire.StartStep() | wire.Hold() if self._missing:
                patience = message.patience if isinstance(message, wire.StartStep) else None
                seconds = JOIN_SECONDS if patience is None else min(max(patience, _LEAST_JOIN_SECONDS), JOIN_SECONDS)
                self._early[client] = message, self._now + seconds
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
        self._early.pop(client, None)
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

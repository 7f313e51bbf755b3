"""Runs the agent's main loop, which does the I/O for the state machine in `control_plane.state`."""

import asyncio
import functools
import json
import logging
from pathlib import Path
from typing import Any

import redis.asyncio
from pydantic import ValidationError

from allot_agent.control_plane import state
from allot_agent.control_plane.api_client import ApiClient, RejectedError, wait_at_most
from allot_agent.control_plane.sequence_file import SequenceFile
from allot_agent.devices.identity import numbers_held
from allot_agent.health.containers import may_be_the_runtimes_fault
from allot_agent.node_manager import NodeManager
from allot_agent.replicas.forkserver import ForkServer
from allot_agent.replicas.launch_record import Host, launch_record, needs_preparing
from allot_agent.replicas.supervisor_handle import Status, SupervisorHandle
from allot_agent.sampler import Sampler
from allot_agent.supervisor import files
from allot_core.api.model import Ending, EndingKind, Explanation
from allot_protocol.base import folders, service_settings
from allot_protocol.base.sockets import free_port
from allot_protocol.models.nodes import Hardware, JoinResponse
from allot_protocol.runtime.ensembles import KEY
from allot_protocol.wire import streams
from allot_protocol.wire.messages import Orders, ReplicaId
from allot_protocol.wire.replicas import Variables

_LOG_PATIENCE_SECONDS = 10
"""An ending is reported after the rest of its log is stored, unless the upload is stalled for this long."""
_LAST_REPORT_SECONDS = 5

_log = logging.getLogger(__name__)


class Agent:
    """Reads the scheduler's orders from Redis, starts and stops supervisors to match them, and reports back."""

    def __init__(self, api: ApiClient, hardware: Hardware, host: Host, data_dir: Path) -> None:
        self._api, self._hardware = api, hardware
        self._host = host
        self._handing_over: set[ReplicaId] = set()
        self._site_file, self._replicas_dir = data_dir / "site", data_dir / "replicas"
        self._forkserver, self._sequence_file = ForkServer(data_dir), SequenceFile(data_dir / "sequence")
        self._state = state.NodeState(free_port, self._sequence_file.at_start)
        self._supervised: dict[ReplicaId, SupervisorHandle] = {}
        self._fetching: dict[ReplicaId, state.Start] = {}
        """The replicas that start as soon as their variables have arrived from the API."""
        self._heartbeat_seconds = 1.0
        self._has_news, self._changed = asyncio.Event(), asyncio.Event()
        self._tasks = asyncio.TaskGroup()
        self._being_checked: set[ReplicaId] = set()
        self._node_manager = NodeManager(api, host, data_dir, self._busy_gpus, self._running, self._has_news.set)
        self._sampler = Sampler(api, self._node_manager.real)

    async def run(self) -> None:
        """Adopts running replicas, joins the site and serves it. Cancelling this leaves every replica running."""
        self._replicas_dir.mkdir(exist_ok=True)
        async with self._tasks:
            for supervised in SupervisorHandle.adopt_all(self._replicas_dir):
                launch = supervised.launch
                gpus = numbers_held(launch, self._host.gpus)
                self._state.adopted(supervised.id, gpus, launch["port"], launch["fence_ms"], files.uptime())
                self._watch(supervised)
            for background_task in (self._sampler.send(), *self._node_manager.background_tasks()):
                self._tasks.create_task(background_task)
            while True:
                welcome = await self._api.join(self._hardware)
                self._check_site(welcome.site_id)
                self._node_manager.joined(welcome)
                _log.info("Joined as %s with %d GPUs", welcome.node, self._hardware.gpus)
                try:
                    await self._exchange_messages(welcome)
                except* redis.RedisError as errors:
                    _log.warning("Lost Redis, and will join again: %s", errors.exceptions[0])
                await asyncio.sleep(1)

    def close(self) -> None:
        self._forkserver.close()
        self._sequence_file.close()

    def start_leaving(self) -> None:
        """Begins to shut the node down by stopping every replica. A second call skips their grace."""
        if self._state.leaving:
            for supervised in self._supervised.values():
                supervised.tell(files.KILL)
        self._state.leaving = True
        self._converge()

    async def has_left(self) -> None:
        """Waits until the node has shut down.

        An ending that is not acknowledged in time stays on disk for the next agent.
        """
        while self._handing_over or not (self._state.leaving and self._state.is_quiet):
            self._changed.clear()
            await self._changed.wait()
        deadline = files.uptime() + _LAST_REPORT_SECONDS * 1000
        while (not self._state.is_empty or self._has_news.is_set()) and files.uptime() < deadline:
            await asyncio.sleep(0.02)

    def _check_site(self, site_id: str) -> None:
        """Remembers the site's id, and refuses to go on if this data folder holds jobs of another site."""
        known = self._site_file.read_text() if self._site_file.exists() else site_id
        if known != site_id and self._supervised:
            raise RejectedError(f"{self._replicas_dir} holds jobs of another site. Give this agent its own --data.")
        folders.write_private(self._site_file, site_id)
        self._host = self._host._replace(site_id=site_id)

    async def _exchange_messages(self, welcome: JoinResponse) -> None:
        options = streams.connection_options(welcome.redis_url, blocking=True)
        async with (
            redis.asyncio.from_url(welcome.redis_url, **options) as connection,
            asyncio.TaskGroup() as tasks,
        ):
            readers = {
                streams.orders_stream(welcome.node): self._apply_orders,
                streams.calls_stream(welcome.node): self._handle_call,
            }
            # What is already there may be old. The first report asks for fresh orders.
            read_up_to: dict[Any, Any] = dict.fromkeys(readers, "0")
            read_up_to |= {stream: last for stream, last, _ in streams.entries(await connection.xread(read_up_to))}
            self._state.joined(welcome.epoch)
            tasks.create_task(self._report(connection, streams.reports_stream(welcome.node)))
            while True:
                _raise_if_cancelled()
                answer = await connection.xread(read_up_to, block=streams.LONGEST_BLOCK_MS)
                for stream, entry_id, message in streams.entries(answer):
                    read_up_to[stream] = entry_id
                    readers[stream](message)
                service_settings.show_health()

    def _handle_call(self, message: bytes) -> None:
        call = json.loads(message)
        if "tunnel" not in call:
            self._tasks.create_task(self._node_manager.handle_call(call))
        elif supervised := self._supervised.get(tuple(call["replica"])):
            supervised.tell(b"%b%d\n" % (files.TUNNEL, int(call["tunnel"])))

    def _apply_orders(self, message: bytes) -> None:
        try:
            orders = Orders.model_validate_json(message)
        except ValidationError as error:
            _log.error("Ignoring orders that this release cannot read. Upgrade the agent. %s", error)
            return
        if self._state.ordered(orders):
            self._heartbeat_seconds = orders.heartbeat_ms / 1000
            self._sequence_file.write(self._state.newest)
            self._node_manager.follow(orders)
            self._converge()

    async def _report(self, connection: redis.asyncio.Redis, stream: str) -> None:
        while True:
            self._has_news.clear()
            report = self._state.report(files.uptime())
            report.health, report.task = self._node_manager.monitor.report, self._node_manager.repair_steps.report
            report.refusal = self._host.confinement.refusal
            await connection.xadd(stream, **streams.latest_only(report))
            _raise_if_cancelled()
            await wait_at_most(self._has_news, self._heartbeat_seconds)

    def _converge(self) -> None:
        """Carries out the state machine's instructions, which bring the node in line with its orders."""
        instructions = self._state.converge(files.uptime())
        self._direct()  # Before any stop, so that its cause is known.
        for instruction in instructions:
            match instruction:
                case state.Start(replica, launch) if launch.has_secrets and not needs_preparing(launch):
                    self._fetching[replica] = instruction
                    self._tasks.create_task(self._start_with_variables(replica))
                case state.Start():
                    self._start(instruction)
                case state.Stop(replica) if self._fetching.pop(replica, None):
                    self._end_unstarted(replica, Ending(EndingKind.STOPPED, files.uptime()))
                case state.MoveFence(replica, until) if replica in self._fetching:
                    self._fetching[replica] = self._fetching[replica]._replace(fenced_until=until)
                case state.Stop(replica):
                    self._supervised[replica].tell(files.STOP)
                case state.MoveFence(replica, until):
                    self._supervised[replica].tell(b"%b%d\n" % (files.FENCE, until))
                case state.Forget(replica) if replica in self._supervised:
                    self._supervised.pop(replica).remove()
        # A start is reported a moment later, when it has happened; a report now would only compete with it.
        if not any(isinstance(instruction, state.Start) for instruction in instructions):
            self._has_news.set()
        self._changed.set()

    def _direct(self) -> None:
        for order in self._state.current_orders():
            if supervised := self._supervised.get(order.id):
                supervised.direct(order)

    async def _start_with_variables(self, replica: ReplicaId) -> None:
        """Fetches a replica's secrets and starts it. Leaving that to an errand would take far longer."""
        given = await self._api.variables(replica)
        # A token is of no use without the site's address, which only an errand adds. A Slurm job's runner is one.
        calls_the_site = given is not None and not given.env.keys().isdisjoint(["ALLOT_TOKEN", KEY])
        if start := self._fetching.pop(replica, None):
            self._start(start, None if calls_the_site and not start.launch.slurm else given)

    def _start(self, start: state.Start, given: Variables | None = None) -> None:
        try:
            record = launch_record(self._host, start, has_variables=given is not None)
            self._watch(SupervisorHandle.start(self._forkserver, self._replicas_dir, record, given))
        except OSError as error:
            _log.error("Cannot start %s: %r", start.replica, error, extra={"job_id": start.replica[0]})
            self._node_manager.monitor.look_soon()
            self._end_unstarted(start.replica, Ending(EndingKind.NODE_FAULT, files.uptime(), None, str(error)))

    def _end_unstarted(self, replica: ReplicaId, ending: Ending) -> None:
        self._state.observed(replica, None, ending)
        self._state.logs_shipped(replica)
        self._has_news.set()
        self._changed.set()

    def _watch(self, supervised: SupervisorHandle) -> None:
        self._supervised[supervised.id] = supervised
        self._tasks.create_task(self._follow(supervised))

    async def _follow(self, supervised: SupervisorHandle) -> None:
        """Ships one replica's log and passes its status on to the state machine, until its supervisor is gone."""
        grew, ended, advanced = asyncio.Event(), asyncio.Event(), asyncio.Event()
        shipping = self._tasks.create_task(self._api.ship_log(supervised.id, supervised.log, grew, ended, advanced))
        known, explanation = None, None
        if supervised.launch["gpus"] and supervised.launch["rhythm"] and not self._host.virtual:
            report_idle = functools.partial(self._state.idled, supervised.id)
            self._tasks.create_task(self._sampler.watch(supervised, ended, report_idle))
        async for status in supervised.statuses():
            grew.set()
            if status.ending and not ended.is_set():
                # So that whoever sees the job end can read its whole log.
                ended.set()
                self._handing_over |= {supervised.id} if status.ending.hands_over else set()
                explanation = await self._check_after(supervised, status.ending)
                await _while_it_advances(shipping, advanced)
            if status != known and (status.started_at is not None or status.ending):
                known, ending = status, status.ending and _explained(status.ending, explanation)
                self._state.observed(supervised.id, status.started_at, ending)
                self._being_checked.discard(supervised.id)
                self._converge()
                _log_status(supervised.id, status)
        self._handing_over.discard(supervised.id)
        self._changed.set()
        await shipping
        self._state.logs_shipped(supervised.id)
        self._converge()

    async def _check_after(self, supervised: SupervisorHandle, ending: Ending) -> Explanation | None:
        """Runs the health checks after a replica.

        Its ending frees its GPUs, so that is reported only with their result.
        """
        self._being_checked |= set() if ending.stuck else {supervised.id}
        has_failed = ending.is_failure or ending.kind is EndingKind.NODE_FAULT
        by_runtime = may_be_the_runtimes_fault(supervised.launch, ending.exit_code)
        return await self._node_manager.monitor.after_attempt(
            supervised.launch["gpus"], has_failed=has_failed, by_runtime=by_runtime
        )

    def _running(self) -> list[SupervisorHandle]:
        return [each for replica, each in self._supervised.items() if self._state.may_have_processes(replica)]

    def _busy_gpus(self) -> set[int]:
        return self._state.busy_gpus(apart_from=self._being_checked)


def _explained(ending: Ending, explanation: Explanation | None) -> Ending:
    """Adds to an ending what the health checks found, which may put the blame on a GPU and not on the job."""
    if explanation and explanation.excuses_job and ending.kind is EndingKind.EXITED:
        return ending._replace(kind=EndingKind.HURT, detail=explanation.detail)
    return ending._replace(detail=ending.detail or explanation.detail) if explanation else ending


async def _while_it_advances(shipping: asyncio.Task[None], advanced: asyncio.Event) -> None:
    """Waits for a log's upload to finish, for as long as it makes progress."""
    advanced.set()
    while advanced.is_set() and not shipping.done():
        advanced.clear()
        await asyncio.wait([shipping], timeout=_LOG_PATIENCE_SECONDS)


def _log_status(replica: ReplicaId, status: Status) -> None:
    what = f"has ended as {status.ending.kind}, with code {status.ending.exit_code}" if status.ending else "runs"
    _log.info("job %s attempt %d replica %d %s", *replica, what, extra={"job_id": replica[0], "attempt": replica[1]})


def _raise_if_cancelled() -> None:
    """Raises a cancellation that was lost.

    Before Python 3.12, a Redis command swallows one that comes just as its write completes.
    """
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError

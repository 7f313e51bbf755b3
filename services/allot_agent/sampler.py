"""Reads the GPUs of running replicas, sends the figures on, and warns a session that is idle."""

import asyncio
import collections
from collections.abc import Callable

from allot_agent.control_plane.api_client import ApiClient, wait_at_most
from allot_agent.devices.meters import UsageMeter
from allot_agent.devices.probes import RealGpus
from allot_agent.errands.terminals import tell_session
from allot_agent.replicas.supervisor_handle import SupervisorHandle
from allot_agent.supervisor import files
from allot_core.api.units import duration
from allot_protocol.wire.replicas import Sample

_READINGS_PER_SAMPLE, _LONGEST_PAUSE_SECONDS = 10, 2
_MOST_UNSENT, _PATIENCE_SECONDS = 8000, 30


class Sampler:
    """Measures how busy each replica's GPUs are, and queues the samples until the API has taken them."""

    def __init__(self, api: ApiClient, gpus: RealGpus) -> None:
        self._api, self._gpus = api, gpus
        self._unsent: collections.deque[Sample] = collections.deque(maxlen=_MOST_UNSENT)
        self._has_more = asyncio.Event()

    async def watch(
        self, supervised: SupervisorHandle, ended: asyncio.Event, report_idle: Callable[[int], None]
    ) -> None:
        rhythm, gpus = supervised.launch["rhythm"], supervised.launch["gpus"]
        meter, is_warned = UsageMeter(supervised.id, rhythm["sample_ms"], files.uptime()), False
        while True:
            await wait_at_most(ended, min(_LONGEST_PAUSE_SECONDS, rhythm["sample_ms"] / 1000 / _READINGS_PER_SAMPLE))
            if ended.is_set():
                return self._keep(meter.close(files.uptime()))
            readings = await self._gpus.use(_PATIENCE_SECONDS, gpus)
            self._keep(meter.add(readings, now := files.uptime()))
            report_idle(idle_for := meter.idle_for(now))
            was_warned, is_warned = is_warned, idle_for >= rhythm["idle_ms"]
            if is_warned and not was_warned and supervised.launch["session"]:
                left = duration(rhythm["idle_warning_ms"])
                text = f"Its GPUs have been idle for {duration(rhythm['idle_ms'])}. Unless they are used, this session"
                tell_session(
                    supervised.folder, f"{text} is parked in {left}, or when its protection ends if that is later."
                )

    async def send(self) -> None:
        while True:
            await self._has_more.wait()
            self._has_more.clear()
            batch, now = list(self._unsent), files.uptime()
            if await self._api.send_samples([each.model_copy(update={"ago_ms": now - each.mark}) for each in batch]):
                for sent in batch:
                    if self._unsent and self._unsent[0] is sent:
                        self._unsent.popleft()

    def _keep(self, sample: Sample | None) -> None:
        if sample:
            self._unsent.append(sample)
            self._has_more.set()

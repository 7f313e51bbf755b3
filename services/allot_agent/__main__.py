"""Runs the agent.

SIGTERM ends the agent and leaves its jobs running. SIGUSR1 shuts the node down, and its jobs with it.
"""

import asyncio
import os
import signal
import socket
from importlib.metadata import version
from pathlib import Path

import httpx

from allot_agent.agent import Agent
from allot_agent.control_plane.api_client import ApiClient, RejectedError
from allot_agent.control_plane.credentials import Credentials
from allot_agent.devices.gpu_groups import groups_of
from allot_agent.devices.gpus import Gpu, NoGpusError, find_gpus, offered_instances
from allot_agent.devices.identity import forget_gpus, load_identity, real_devices, storage_id
from allot_agent.host import describe_host
from allot_agent.replicas import systemd
from allot_core.api.model import MILLI
from allot_protocol.base import folders, mounts, service_log, service_settings, tls
from allot_protocol.base.virtual import parse_offer
from allot_protocol.models.nodes import PROTOCOL_VERSION, Hardware


def _gpus_found(data_dir: Path, virtual: str | None) -> list[Gpu]:
    """Finds the GPUs. A node that once had some joins even with none left, so that it can be repaired."""
    is_cpu_only = bool(os.environ.get("ALLOT_CPU_ONLY"))
    if (is_cpu_only or virtual) and real_devices(data_dir):
        forget_gpus(data_dir)
    try:
        return [] if is_cpu_only else find_gpus(*parse_offer(virtual)) if virtual else find_gpus(None)
    except NoGpusError:
        if real_devices(data_dir):
            return []
        raise


async def main() -> None:
    url, token = service_settings.required("ALLOT_URL"), service_settings.required("ALLOT_NODE_TOKEN")
    virtual = os.environ.get("ALLOT_VIRTUAL_GPUS")
    data_dir = Path(os.environ.get("ALLOT_AGENT_DIR") or folders.data_home() / "agent").absolute()
    jobs_dir = Path(os.environ.get("ALLOT_JOBS_DIR") or folders.default_jobs_dir(data_dir)).absolute()
    cache_dir = Path(os.environ.get("ALLOT_CACHE_DIR") or folders.default_cache_dir(data_dir)).absolute()

    with folders.claim(data_dir, "allot agent"):
        agent_id, gpus = load_identity(data_dir, _gpus_found(data_dir, virtual))
        host = describe_host(gpus, jobs_dir, cache_dir, virtual=bool(virtual))
        hardware = Hardware(
            gpus=sum(gpu.instance is None for gpu in gpus),
            mig=offered_instances(gpus),
            gpu_groups=groups_of([gpu.wiring for gpu in gpus]),
            gpu_model=next((gpu.model for gpu in gpus if not gpu.missing), None),
            virtual=bool(virtual),
            millicpus=len(os.sched_getaffinity(0)) * MILLI,
            memory=os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
            agent_id=agent_id,
            storage_id=storage_id(jobs_dir) or agent_id,
            address=os.environ.get("ALLOT_NODE_ADDRESS") or socket.gethostname(),
            version=version("allot-scheduler"),
            protocol=PROTOCOL_VERSION,
            why_not_isolated=host.confinement.why_not_isolated,
            missing_limits=host.confinement.missing_limits,
        )
        mounts.check_locks(jobs_dir)
        systemd.keep_shared_memory()
        async with httpx.AsyncClient(base_url=url, timeout=30, verify=tls.context_for(url) or False) as http:
            agent = Agent(ApiClient(http, Credentials(data_dir, url, token)), hardware, host, data_dir)
            running, leaving = asyncio.create_task(agent.run()), asyncio.create_task(agent.has_left())
            loop = asyncio.get_running_loop()
            loop.add_signal_handler(signal.SIGUSR1, agent.start_leaving)
            for number in (signal.SIGTERM, signal.SIGINT):
                loop.add_signal_handler(number, leaving.cancel)
            await asyncio.wait([running, leaving], return_when=asyncio.FIRST_COMPLETED)
            if running.done():
                running.result()
            running.cancel()
            await asyncio.wait([running])
            agent.close()


service_log.start_logging("agent")
try:
    asyncio.run(main())
except* NoGpusError as errors:
    service_settings.give_up(f"{errors.exceptions[0]}. Add --virtual 8 for pretend GPUs, or --cpu-only for none.")
except* RejectedError as errors:
    service_settings.give_up(str(errors.exceptions[0]), os.EX_NOPERM)
except* (folders.FolderError, tls.TlsError) as errors:
    service_settings.give_up(str(errors.exceptions[0]))

"""Real supervisors, started as an agent starts them."""

import contextlib
import os

import pytest

from allot_agent.control_plane.state import Start
from allot_agent.devices.gpus import find_gpus
from allot_agent.replicas.forkserver import ForkServer
from allot_agent.replicas.launch_record import Host, launch_record
from allot_agent.replicas.supervisor_handle import SupervisorHandle
from allot_protocol.wire.messages import Launch, ReplicaOrder, SignalOrder
from tests.harness import ACCOUNT, unique, wait_for

LAUNCH = {
    "env": {},
    "workdir": None,
    "account": ACCOUNT,
    "replicas": 1,
    "gpus": [0],
    "millicpus": 1000,
    "memory": 2**30,
    "cpus_declared": False,
    "memory_declared": False,
    "grace_ms": 60_000,
    "kill_timeout_ms": 60_000,
    "log_limit": 2**20,
    "master_address": "127.0.0.1",
    "master_port": None,
}


@pytest.fixture
def start(folder):
    def start(script, fenced_until=None, replica=None, given=None, jobs="jobs", **changes):
        command = ["sh", "-c", script] if isinstance(script, str) else script
        host = Host(f"test{os.getpid()}", find_gpus(virtual=1), True, folder / jobs, folder / "cache")
        order = Start(replica or (unique(""), 1, 0), Launch(command=command, **LAUNCH | changes), 5000, fenced_until)
        return SupervisorHandle.start(forkserver, folder / "replicas", launch_record(host, order), given)

    (folder / "replicas").mkdir()
    with contextlib.closing(ForkServer(folder)) as forkserver:
        yield start


def direct(supervised, *signals, **changes):
    """Gives a supervisor the rest of an order. Each signal is a name and whom it is for."""
    numbered = [SignalOrder(number=number, signal=name, to=to) for number, (name, to) in enumerate(signals, 1)]
    order = ReplicaOrder(job_id="1", attempt=1, replica=0, launch=None, stop=False, signals=numbered, **changes)
    supervised.direct(order)


async def ending_of(supervised):
    return [status async for status in supervised.statuses()][-1].ending


def printed(supervised, words=1):
    return wait_for(
        lambda: supervised.log.exists() and len(found := supervised.log.read_text().split()) >= words and found
    )

"""MIG instances and groups of GPUs, read from the stand-in for NVML."""

import asyncio
import contextlib
import json
import runpy
import sys
from unittest import mock

import pynvml
import pytest

from allot_agent.control_plane.state import Start
from allot_agent.devices import device_numbers
from allot_agent.devices.gpu_groups import groups_of
from allot_agent.devices.gpus import NoGpusError, find_gpus, offered_instances
from allot_agent.devices.identity import load_identity, numbers_held, real_devices
from allot_agent.devices.nvml import Driver
from allot_agent.devices.probes import VirtualGpus
from allot_agent.health import infiniband, kernel_log
from allot_agent.replicas.confinement import Confinement
from allot_agent.replicas.launch_record import Host, launch_record
from allot_agent.supervisor import files
from allot_core.model.faults import GpuHistory, GpuState, diagnose
from allot_core.model.xids import XIDS
from allot_protocol.base.virtual import parse_offer
from allot_protocol.models.nodes import Injection
from allot_protocol.wire.messages import Launch
from tests.agent.conftest import LAUNCH
from tests.fleet.test_real_driver import STAND_IN

SMALL, HALF = [1, 1, 9728], [3, 3, 40192]


@pytest.fixture
def host(tmp_path):
    """Sets what the driver tells, and returns the devices that are then found."""

    def set_host(**facts):
        (tmp_path / "host.json").write_text(json.dumps({"mib": dict.fromkeys(range(8), 81920)} | facts))
        return find_gpus(None)

    (tmp_path / "stand_in.py").write_text(STAND_IN)
    with contextlib.ExitStack() as stack:
        for module in (pynvml, files, kernel_log, infiniband, device_numbers):
            stack.enter_context(mock.patch.dict(vars(module)))
        with mock.patch.object(sys, "orig_argv", ["allot_agent"]):
            runpy.run_path(str(tmp_path / "stand_in.py"))
        yield set_host


def offered(gpus):
    return [(each.profile, each.part) for each in offered_instances(gpus)]


def names(gpus):
    return " ".join(gpu.device + "?" * gpu.missing for gpu in gpus)


def test_whole_gpus_come_first_and_one_in_mig_mode_is_not_among_them(host):
    gpus = host(count=4, mig={0: [HALF, None, SMALL], 2: [], 3: "pending"})
    assert names(gpus) == "GPU-1 GPU-3 MIG-0.0 MIG-0.2"
    with pytest.raises(NoGpusError, match="MIG mode without an instance"):
        host(mig={0: [], 1: []})


@pytest.mark.parametrize(
    ("size", "facts", "expected"),
    [
        (SMALL, {}, ("1g.10gb", 143)),
        ([1, 1, 19968], {}, ("1g.20gb", 250)),
        (HALF, {}, ("3g.40gb", 500)),
        ([4, 4, 40192], {}, ("4g.40gb", 571)),
        ([7, 7, 80896], {}, ("7g.80gb", 1000)),
        ([3, 1, 40192], {}, ("1c.3g.40gb", 167)),
        ([1, 1, 5952], {"mib": {0: 24576}, "slices": {0: 4}}, ("1g.6gb", 250)),
        (SMALL, {"name": {"0.0": "NVIDIA A100-SXM4-80GB MIG 1g.10gb+me"}}, ("1g.10gb+me", 143)),
        (HALF, {"mib": {}}, ("3g.40gb", 429)),
    ],
)
def test_an_instance_is_the_larger_of_its_parts_of_compute_and_memory(host, size, facts, expected):
    assert offered(host(mig={0: [size]}, **facts)) == [expected]


def test_a_profile_has_one_part_on_a_node_of_unlike_gpus(host):
    assert offered(host(mig={0: [SMALL], 1: [SMALL]}, mib={0: 40960, 1: 81920})) == [("1g.10gb", 250)] * 2


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ({}, []),
        (
            {"peers": {0: [2], 2: [0], 1: [3], 3: [1]}, "numa": {0: 0, 1: 0, 2: 1, 3: 1}},
            [[0, 2], [1, 3], [0, 1], [2, 3]],
        ),
        ({"peers": {0: [3], 1: [3], 3: [0, 1]}}, [[0, 1, 3]]),
        ({"peers": {gpu: ["switch"] for gpu in range(4)}, "links": {2: 0}}, [[0, 1, 3]]),
        ({"numa": {0: 0, 1: 0, 2: 1, 3: 1}, "mig": {0: [SMALL]}}, [[1, 2]]),
        ({"peers": {0: [1], 1: [0]}, "numa": {0: 0, 1: 0}}, [[0, 1]]),
    ],
)
def test_gpus_are_grouped_by_nvlink_and_then_by_numa_node(host, facts, expected):
    assert groups_of([gpu.wiring for gpu in host(count=4, **facts)]) == expected


def test_an_instance_has_its_gpus_health_its_own_processes_and_no_utilisation(host, tmp_path):
    host(mig={1: [SMALL, SMALL]}, ecc={1: 2}, pids={1: [1], "1.1": [1]}, mib={0: 81920, "1.0": 9728})
    driver, devices = Driver(), ["GPU-0", "GPU-1/MIG-1.0", "GPU-1/MIG-1.1"]
    (tmp_path / "xid").write_text("31 1")
    found = [(s["ecc_errors"], len(s["processes"]), s["xids"], s["links"]) for s in driver.states(*devices)]
    assert found == [(0, 0, [], 4), (2, 0, [], None), (2, 1, [31], None)]
    (tmp_path / "xid").write_text("79")
    assert [state["xids"] for state in driver.states(*devices)] == [[], [79], [79]]
    assert driver.use(*devices[:2]) == [(0, 2**20), (None, 2**20)]

    host(mig={0: [SMALL], 1: [None, SMALL]})
    assert [state["is_present"] for state in driver.states(*devices)] == [False, False, True]
    host(lost=[1])
    assert [state["is_present"] for state in driver.states(*devices)] == [True, False, False]


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ({"ecc_error": {0: "NOT_SUPPORTED"}, "links_error": {0: "INVALID_ARGUMENT"}, "fabric": {0: [0, 0]}}, []),
        ({"recovery": {0: 0}, "fabric": {0: [3, 0]}, "pids_error": {0: "NOT_FOUND"}}, []),
        ({"mib_error": {0: "RESET_REQUIRED"}}, [("says that it needs a reset", "certain")]),
        ({"recovery": {0: 2}}, [("says that it needs a reboot", "certain")]),
        ({"recovery": {0: 4}}, [("says that it needs a reset", "possible")]),
        ({"ecc_error": {0: "UNKNOWN"}}, [("answers with an error (Unknown Error)", "possible")]),
        ({"pending_error": {0: "NOT_FOUND"}}, [("answers with an error (Not Found)", "possible")]),
        ({"reasons_error": {0: "GPU_IS_LOST"}}, [("has gone missing", "certain")]),
        ({"fabric": {0: [2, 0]}}, [("has not been set up by Fabric Manager", "certain")]),
        ({"fabric": {0: [3, 999]}}, [("has not been set up by Fabric Manager", "certain")]),
        (
            {"events_error": {0: "FUNCTION_NOT_FOUND"}, "reasons": {0: 8}},
            [("is slowed by heat or a power brake", "none")],
        ),
    ],
)
def test_a_query_that_a_sick_gpu_fails_is_a_fault_and_one_that_it_lacks_is_none(host, facts, expected):
    host(**facts)
    state, history = GpuState(**json.loads(json.dumps(Driver().states("GPU-0")[0]))), GpuHistory()
    history.add(state, 0)
    assert [
        (each.detail.removeprefix("GPU 0 "), each.harm) for each in diagnose(0, state, history, XIDS, 0)
    ] == expected


@pytest.mark.parametrize(
    ("gpus", "visible", "uuids", "denied"),
    [
        ([0], "0", "GPU-0", [(61, 84), (61, 85), (61, 86), (61, 87), (195, 1), (195, 6)]),
        ([2], "0", "MIG-1.1", [(61, 84), (61, 85), (195, 1), (195, 7)]),
        ([], "", "", [(61, 84), (61, 85), (61, 86), (61, 87), (195, 1), (195, 6), (195, 7)]),
    ],
)
def test_a_job_is_denied_other_devices_by_their_minor_numbers(host, tmp_path, gpus, visible, uuids, denied):
    found, isolating = host(mig={1: [SMALL, SMALL]}), Confinement(None, [])
    node = Host("s", found, False, tmp_path, confinement=isolating, other_devices=((195, 1),))
    record = launch_record(node, Start(("1", 1, 0), Launch(command=["true"], **LAUNCH | {"gpus": gpus}), 5000, None))
    env = record["env"]
    assert (env["CUDA_VISIBLE_DEVICES"], env["ALLOT_GPU_UUIDS"], record["denied_devices"]) == (visible, uuids, denied)


def test_a_new_layout_is_taken_up_only_when_no_replica_is_held(host, tmp_path):
    before = load_identity(tmp_path, host(mig={1: [HALF, SMALL]})).gpus
    (replica := tmp_path / "replicas/1-1-0").mkdir(parents=True)
    changed = host(count=3, mig={0: [SMALL], 1: [None, SMALL, SMALL]})
    assert names(held := load_identity(tmp_path, changed).gpus) == "GPU-0? MIG-1.0? MIG-1.1"
    assert offered(held) == offered(before)
    replica.rmdir()
    assert names(load_identity(tmp_path, changed).gpus) == "GPU-2 MIG-0.0 MIG-1.1 MIG-1.2"


def test_an_agent_that_has_forgotten_a_gpu_is_the_same_and_offers_none_that_is_in_use(host, tmp_path):
    before = load_identity(tmp_path, found := host(count=4))
    launches = [{"gpus": [number], "env": {"CUDA_VISIBLE_DEVICES": f"GPU-{number}"}} for number in (2, 3)]
    for job, launch in enumerate(launches):
        (replica := tmp_path / f"replicas/{job}-1-0").mkdir(parents=True)
        files.write(str(replica / files.LAUNCH), launch)
    (tmp_path / "agent.json").unlink()
    after = load_identity(tmp_path, found[1:])
    assert (after.agent_id, names(after.gpus)) == (before.agent_id, "GPU-1 GPU-3 GPU-2")
    assert [numbers_held(launch, after.gpus) for launch in launches] == [[2], [1, 3]]


def test_fewer_instances_are_no_loss_but_a_gpu_without_any_is(host, tmp_path):
    load_identity(tmp_path, host(mig={0: [SMALL] * 7}))
    assert names(load_identity(tmp_path, host(mig={0: [HALF]})).gpus) == "GPU-1 MIG-0.0"
    assert names(load_identity(tmp_path, host(mig={0: []})).gpus) == "GPU-1 MIG-0.0?"
    assert names(load_identity(tmp_path, host()).gpus) == "GPU-0 GPU-1"


def test_virtual_instances_fill_pretend_gpus_and_share_their_faults(tmp_path):
    gpus = load_identity(tmp_path, find_gpus(*parse_offer("1+2x3g.40gb+1x1G.10gb"))).gpus
    assert (offered(gpus), real_devices(tmp_path)) == ([("3g.40gb", 500), ("3g.40gb", 500), ("1g.10gb", 143)], [])
    probe = VirtualGpus(gpus, tmp_path / "faults.json")
    for fault in ("ecc", "foreign_process"):
        probe.inject(Injection(fault=fault, gpu=2))
    states = asyncio.run(probe.states(1))
    assert [(state.ecc_errors, len(state.processes)) for state in states] == [(0, 0), (1, 0), (1, 1), (0, 0)]

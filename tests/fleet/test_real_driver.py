"""The code for real GPUs and real reboots, against a stand-in for NVML. No step is left at its usual command."""

import json
import os

import psutil
import pytest

from allot_protocol.base.folders import write_private
from tests.harness import FOREVER, is_alive, wait_for

STAND_IN = """
import json, os, pathlib, sys, time, types

def host():
    return json.loads(pathlib.Path(__file__).with_name("host.json").read_text())

def answer(handle, name, usual):
    if handle in host().get("lost", ()):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)
    if error := host().get(f"{name}_error", {}).get(str(handle)):
        raise pynvml.NVMLError(getattr(pynvml, f"NVML_ERROR_{error}"))
    return host().get(name, {}).get(str(handle), usual)

def wait(*_):
    if not (event := pathlib.Path(__file__).with_name("xid")).exists():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_TIMEOUT)
    (xid, instance, *_), _ = [*map(int, event.read_text().split()), 0xFFFFFFFF], event.unlink()
    return types.SimpleNamespace(device=1, eventData=xid, gpuInstanceId=instance)

def told(handle, name):
    if (fact := answer(handle, name, None)) is None:
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
    return fact

def memory(handle):
    time.sleep(answer(handle, "hangs", 0))
    return pynvml.c_nvmlMemory_t(total=told(handle, "mib") * 2**20, used=2**20)

# An instance's handle is "GPU.INDEX", and it is described by its GPU instance's slices, its own, and its MiB.
def instance(gpu, index):
    if not dict(enumerate(told(gpu, "mig"))).get(index):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
    return f"{gpu}.{index}"

def attributes(handle):
    gpu, index = map(int, handle.split("."))
    shared, own, mib = told(gpu, "mig")[index]
    return pynvml.c_nvmlDeviceAttributes(gpuInstanceSliceCount=shared, computeInstanceSliceCount=own, memorySizeMB=mib)

def peer(handle, link):
    return (peers := told(handle, "peers"))[link % len(peers)]

def fields(handle, _):
    return [pynvml.c_nvmlFieldValue_t(value=pynvml.c_nvmlValue_t(uiVal=told(handle, "recovery")))]

def fabric(handle, info):
    info.contents.state, info.contents.status = told(handle, "fabric")

if {"allot_agent", "allot_agent.devices.nvml"} & set(sys.orig_argv):
    import pynvml
    from allot_agent.supervisor import files
    from allot_agent.health import infiniband, kernel_log
    from allot_agent.devices import device_numbers
    (proc := pathlib.Path(__file__).with_name(f"proc{os.getpid()}") / "driver/nvidia-caps").mkdir(parents=True)
    device_numbers.PROC = proc.parents[1]
    (device_numbers.PROC / "devices").write_text("Character devices:\\n195 nvidia\\n 61 nvidia-caps\\n")
    names = [f"gpu{gpu}/gi{gi}/{ci}access" for gpu in range(8) for gi in range(7) for ci in ("", "ci0/")]
    (proc / "mig-minors").write_text("".join(f"{name} {minor}\\n" for minor, name in enumerate(names)))
    pynvml.nvmlDeviceGetMinorNumber = lambda handle: answer(handle, "minor", 7 - handle)
    pynvml.nvmlDeviceGetComputeInstanceId = lambda handle: 0
    files.boot_id = lambda: host()["boot"]
    kernel_log.PATH, infiniband.DEVICES = map(pathlib.Path(__file__).with_name, ["kmsg", "infiniband"])
    pynvml.nvmlErrorString = lambda value: f"error {value}"
    pynvml.nvmlDeviceGetFieldValues, pynvml.nvmlDeviceGetGpuFabricInfo = fields, fabric
    pynvml.nvmlDeviceGetRetiredPagesPendingStatus = lambda handle: told(handle, "retiring")
    pynvml.nvmlInit = pynvml.nvmlShutdown = pynvml.nvmlDeviceRegisterEvents = lambda *_: None
    pynvml.nvmlDeviceGetCount = lambda: host().get("count", 2)
    pynvml.nvmlEventSetCreate, pynvml.nvmlEventSetWait = object, wait
    pynvml.nvmlSystemGetDriverVersion = lambda: "580.1"
    pynvml.nvmlDeviceGetHandleByIndex = lambda index: answer(index, "handle", index)
    pynvml.nvmlDeviceGetUUID = lambda handle: f"{'MIG' if isinstance(handle, str) else 'GPU'}-{handle}"
    pynvml.nvmlDeviceGetName = lambda handle: answer(handle, "name", "NVIDIA A100")
    pynvml.nvmlDeviceGetMemoryInfo = memory
    pynvml.nvmlDeviceGetUtilizationRates = lambda handle: pynvml.c_nvmlUtilization_t(gpu=0)
    pynvml.nvmlDeviceGetMigMode = lambda handle: [int(told(handle, "mig") != "pending"), 1]
    pynvml.nvmlDeviceGetMaxMigDeviceCount = lambda handle: answer(handle, "slices", 7)
    pynvml.nvmlDeviceGetMigDeviceHandleByIndex, pynvml.nvmlDeviceGetAttributes = instance, attributes
    pynvml.nvmlDeviceGetGpuInstanceId = lambda handle: int(handle.split(".")[1])
    pynvml.nvmlDeviceGetPciInfo = lambda handle: pynvml.nvmlPciInfo_t(bus=handle)
    pynvml.nvmlDeviceGetNvLinkRemoteDeviceType = lambda *link: 2 if peer(*link) == "switch" else 0
    pynvml.nvmlDeviceGetNvLinkRemotePciInfo = lambda *link: pynvml.nvmlPciInfo_t(bus=peer(*link))
    pynvml.nvmlDeviceGetMemoryAffinity = lambda handle, size, scope: [1 << told(handle, "numa")] + [0] * (size - 1)
    pynvml.nvmlDeviceGetRemappedRows = lambda handle: (0, 1, answer(handle, "pending", 0), 0)
    pynvml.nvmlDeviceGetTotalEccErrors = lambda handle, *_: answer(handle, "ecc", 0)
    pynvml.nvmlDeviceGetNvLinkState = lambda handle, link: int(link < answer(handle, "links", 4))
    pynvml.nvmlDeviceGetCurrentClocksEventReasons = lambda gpu: answer(gpu, "events", answer(gpu, "reasons", 4))
    pynvml.nvmlDeviceGetCurrentClocksThrottleReasons = lambda handle: answer(handle, "reasons", 4)
    pynvml.nvmlDeviceGetComputeRunningProcesses = lambda handle: [
        types.SimpleNamespace(pid=pid) for pid in answer(handle, "pids", [])
    ]
"""


@pytest.mark.slow
def test_faults_are_read_from_nvml_and_a_repair_survives_the_hosts_restart(folder, start_site):
    def set_host(**facts):
        write_private(folder / "host.json", json.dumps({"boot": "first"} | facts))

    def fails(*checks):
        wait_for(lambda: [fault["check"] for fault in admin.node("gpu01")["faults"]] == [*checks], checks)

    def restart_agent():
        site.agents["gpu01"].kill()
        site.agents["gpu01"].wait()
        site.start_agent("gpu01", env=env)

    (folder / "sitecustomize.py").write_text(STAND_IN)
    set_host()
    ladder = [
        {"action": "reset_gpu", "command": f"echo reset >> {folder}/steps"},
        {"action": "reboot", "command": f"echo reboot >> {folder}/steps"},
    ]
    policy = {"repair_delay": "0", "max_repairs": 9, "default_grace": "1s"}
    site = start_site(
        {"policy": policy, "health": {"interval": "1s", "timeout": "5s"}, "repair": {"ladder": ladder}}, None
    )
    admin = site.admin
    site.add_nodes({"gpu01": []}, env=(env := {"PYTHONPATH": str(folder)}))
    (drivers,) = (each for each in admin.get("/site/doctor")["items"] if each["check"] == "drivers")
    assert (drivers["verdict"], drivers["detail"], drivers["remedy"]) == ("ok", "NVIDIA 580.1.", "")

    admin.post("/nodes/gpu01/drain")
    set_host(ecc={"0": 2}, pending={"0": 1}, links={"1": 3}, reasons={"1": 64}, pids={"1": [1]})
    fails("ecc", "row_remap", "nvlink", "throttling")
    assert admin.node("gpu01")["foreign_gpus"] == [1]
    set_host(hangs={"0": 600})
    fails("driver")
    set_host()
    fails()
    admin.post("/nodes/gpu01/resume")

    job = admin.running(admin.submit(FOREVER, gpus=2))["id"]
    (watcher,) = (
        each.pid for each in psutil.Process(site.agents["gpu01"].pid).children() if "nvml" in each.cmdline()[-1]
    )
    write_private(folder / "xid", "48")
    admin.running(job, attempt=2)
    assert ((folder / "steps").read_text(), is_alive(watcher)) == ("reset\n", False), "nobody holds a GPU in its reset"

    set_host(lost=[0])
    wait_for(lambda: (folder / "steps").read_text() == "reset\nreboot\n")
    restart_agent()
    wait_for(lambda: (site.data / "logs/agent-gpu01.log").read_text().count("Joined as gpu01 with 2 GPUs") == 2)
    assert admin.node("gpu01")["repair"]["step"] == "reboot", "the agent's restart is not the host's"
    site.agents["gpu01"].kill()
    set_host(boot="second")
    restart_agent()
    admin.running(job, attempt=3)
    assert (folder / "steps").read_text() == "reset\nreboot\n"


@pytest.mark.slow
def test_mig_instances_are_handed_out_by_uuid_and_share_their_gpus_faults(folder, start_site):
    def set_host(mig, **facts):
        write_private(folder / "host.json", json.dumps({"boot": "first", "mib": {1: 81920}, "mig": {1: mig}} | facts))

    def faults():
        return [(fault["detail"], fault["gpus"]) for fault in admin.node("gpu01")["faults"]]

    def restart_agent():
        site.agents["gpu01"].kill()
        site.agents["gpu01"].wait()
        site.start_agent("gpu01", env=env)

    (folder / "sitecustomize.py").write_text(STAND_IN)
    set_host(layout := [[3, 3, 40192], small := [1, 1, 9728], small])
    ladder = [{"action": "reset_gpu", "command": f"echo reset >> {folder}/steps"}]
    policy = {"repair_delay": "0", "default_grace": "1s"}
    site = start_site({"policy": policy, "health": {"interval": "1s"}, "repair": {"ladder": ladder}}, None)
    admin = site.admin
    site.add_nodes({"gpu01": []}, env=(env := {"PYTHONPATH": str(folder)}))

    set_host(layout, pids={1: [1], "1.1": [1]})
    assert wait_for(lambda: admin.node("gpu01")["foreign_gpus"]) == [2]
    script = "echo $ALLOT_GPU_UUIDS $CUDA_VISIBLE_DEVICES $PET_NPROC_PER_NODE; sleep 3600"
    job = admin.running(admin.submit(script, mig="1g.10gb", min_runtime="1h"))["id"]
    admin.printed(job, "MIG-1.2 MIG-1.2 1\n" if os.geteuid() else "MIG-1.2 0 1\n")

    write_private(folder / "xid", "48 0")
    admin.running(job, attempt=2)
    assert (folder / "steps").read_text() == "reset\n"
    assert "the GPU of MIG instances 1,2,3 reported Xid 48" in " ".join(admin.history("gpu01"))

    admin.post("/nodes/gpu01/drain")
    set_host([None, small, small, small])
    restart_agent()
    wait_for(lambda: (site.data / "logs/agent-gpu01.log").read_text().count("Joined as") == 2)
    assert wait_for(faults) == [("MIG instance 1 has gone missing", [1])]
    assert (admin.job(job)["state"], admin.job(job)["attempts"][-1]["placement"][0]["gpus"]) == ("running", [3])
    assert [each["profile"] for each in admin.node("gpu01")["mig"]] == ["3g.40gb", "1g.10gb", "1g.10gb"]

    admin.cancel_all()
    wait_for(lambda: not any(site.folder.glob("gpu01/data/replicas/*")))
    restart_agent()
    wait_for(lambda: [each["profile"] for each in admin.node("gpu01")["mig"]] == ["1g.10gb"] * 3 and not faults())


@pytest.mark.slow
def test_the_kernels_log_the_ports_and_dcgm_are_heeded(folder, start_site):
    def log(number, xid):
        with (folder / "kmsg").open("a") as file:
            file.write(f"4,{number},0,-;NVRM: Xid (PCI:0000:00:00): {xid}\n")

    def faults():
        return [fault["detail"] for fault in admin.node("gpu01")["faults"]]

    (folder / "sitecustomize.py").write_text(STAND_IN)
    write_private(folder / "host.json", json.dumps({"boot": "first"}))
    log(1, "48, from before the first agent")
    for name, state in (("mlx5_0", "4: ACTIVE"), ("mlx5_1", "1: DOWN")):
        (port := folder / f"infiniband/{name}/ports/1").mkdir(parents=True)
        (port / "state").write_text(state)
    port = folder / "infiniband/mlx5_0/ports/1/state"
    (dcgmi := folder / "bin/dcgmi").parent.mkdir()
    dcgmi.write_text(f'#!/bin/sh\n[ $1 = discovery ] && exit\necho "$@" >> {folder}/steps; echo Memory: Fail; exit 226')
    dcgmi.chmod(0o755)
    reset = f"echo reset >> {folder}/steps; echo 2: INIT > {port}"
    settings = {"policy": {"repair_delay": "0"}, "repair": {"ladder": [{"action": "reset_gpu", "command": reset}]}}
    admin = (site := start_site(settings, None)).admin
    site.add_nodes({"gpu01": []}, env=(env := {"PYTHONPATH": str(folder), "PATH": f"{dcgmi.parent}:{os.defpath}"}))

    script = '[ $ALLOT_ATTEMPT = 1 ] && x=94 || x=199; echo "4,1$ALLOT_ATTEMPT,0,-;NVRM: Xid (PCI:0000:00:00): $x,"'
    first, second = admin.ended(admin.submit(f"{script} >> {folder}/kmsg; exit 1", gpus=2))["attempts"]
    assert (first["outcome"], second["outcome"], faults()) == ("lost", "failed", [])
    assert "GPU 0 reported Xid 94. That is the node's fault, not the job's" in first["stop_reason"]
    assert "Xid 199, whose meaning Allot does not know" in second["stop_reason"]
    assert "gpu01 reported Xid 199, whose meaning" in admin.cli("doctor").stdout

    site.agents["gpu01"].kill()
    site.agents["gpu01"].wait()
    log(20, "149, NETIR_LINK_EVT Fatal XC0 i0 Link 08")
    site.start_agent("gpu01", env=env)
    wait_for(lambda: faults() == ["the port mlx5_0/1 is no longer active"])
    assert admin.node("gpu01")["repair"]["step"] == "reset_gpu", "the port is given time to come up"
    port.write_text("4: ACTIVE")
    admin.node_in("gpu01", "needs_human")
    assert (folder / "steps").read_text() == "reset\ndiag -r 2\n"
    history = " ".join(admin.history("gpu01"))
    assert ("reported Xid 149" in history, "DCGM: it exited with 226: Memory: Fail" in history) == (True, True)

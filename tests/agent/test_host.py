import os
import subprocess

import pynvml
import pytest

from allot_agent.devices.gpus import Gpu, NoGpusError, find_gpus
from allot_agent.devices.identity import load_identity
from allot_agent.supervisor.linux.cgroup import Cgroup
from tests.harness import allot, clean_environment, needs_root

# Python imports this at start, in `allot up` and in every process that it starts.
TWO_GPUS = """
import pynvml

def name(handle):
    if handle:
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
    return "NVIDIA H100"

pynvml.nvmlInit = pynvml.nvmlShutdown = lambda: None
pynvml.nvmlDeviceGetCount = lambda: 2
pynvml.nvmlDeviceGetHandleByIndex = lambda index: index
pynvml.nvmlDeviceGetUUID = lambda handle: f"GPU-{handle}abc"
pynvml.nvmlDeviceGetName = name
"""


def test_plain_allot_up_takes_no_work_on_gpus_that_it_cannot_isolate_until_that_is_accepted(start_site, tmp_path):
    needs_root()
    (tmp_path / "sitecustomize.py").write_text(TWO_GPUS)
    admin = (site := start_site(virtual=None, env={"PYTHONPATH": str(tmp_path)})).admin
    (node,) = admin.get("/nodes")["items"]
    assert (node["gpus"], node["gpu_model"], node["virtual"]) == (2, "NVIDIA H100", False)
    (reason,) = admin.node_in(node["name"], "drained")["drain_reasons"]
    assert reason.endswith(
        "does not tell the device of GPU-0abc; mend that, or start its agent with --without-isolation"
    )
    assert "--without-isolation" in admin.post(f"/nodes/{node['name']}/resume")["message"]
    assert ((doctor := admin.cli("doctor")).returncode, "takes no work, since it cannot" in doctor.stdout) == (1, True)
    job = admin.submit("echo $CUDA_VISIBLE_DEVICES", gpus=2)

    site.stop()
    site.arguments.append("--without-isolation")
    site.start()
    assert admin.logs(admin.ended(job)["id"]) == "GPU-0abc,GPU-1abc\n"
    assert "GPUs are not isolated" in admin.output("nodes")
    assert "a job can open another's GPUs, since its agent runs with" in admin.output("doctor")


def test_a_host_without_a_driver_has_no_gpus(monkeypatch):
    def fail():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

    monkeypatch.setattr(pynvml, "nvmlInit", fail)
    with pytest.raises(NoGpusError, match="No NVIDIA GPU"):
        find_gpus(virtual=None)
    assert [(gpu.device, gpu.model) for gpu in find_gpus(virtual=2)] == [("0", "virtual"), ("1", "virtual")]


@pytest.mark.gpu
@pytest.mark.skipif(not os.access("/dev/nvidiactl", os.F_OK), reason="needs an NVIDIA GPU")
def test_real_gpus_are_those_that_nvidia_smi_lists():
    listed = subprocess.check_output(["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], text=True)
    assert [gpu.device for gpu in find_gpus(virtual=None)] == listed.split()


@pytest.mark.gpu
@pytest.mark.skipif(not os.access("/dev/nvidiactl", os.F_OK), reason="needs an NVIDIA GPU")
def test_a_real_gpu_host_passes_its_check(tmp_path):
    result = allot("check-host", env=clean_environment(tmp_path))
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_check_of_a_host_fails_where_its_gpus_are_not_isolated(tmp_path):
    env = clean_environment(tmp_path) | {"ALLOT_WITHOUT_ISOLATION": "1"}
    result = allot("check-host", "--virtual", 2, env=env)
    verdicts = {line.split()[1]: line.split()[0] for line in result.stdout.splitlines()}
    assert (result.returncode, *map(verdicts.get, ("isolation", "preemption", "container"))) == (
        1,
        "failed",
        "ok",
        "skipped",
    )


def test_cgroups_v2_get_the_documented_files(tmp_path):
    """On a folder laid out like the kernel's, since a host has only one version of cgroups."""
    (group := tmp_path / "allot/job").mkdir(parents=True)
    names = ("cpu.weight", "cpu.max", "memory.max", "memory.swap.max")
    for path in (tmp_path / "cgroup.controllers", *(group / name for name in names)):
        path.touch()
    assert Cgroup("job", str(tmp_path)).limit(2500, cap_cpus=True, memory=2**30) == []
    assert [(group / name).read_text() for name in names] == ["25", "250000 100000", str(2**30), "0"]


def test_a_host_that_allows_no_cgroup_is_told_apart(tmp_path):
    assert Cgroup("job", str(tmp_path / "none")).limit(1000, cap_cpus=True, memory=2**30) == ["CPU", "memory"]


def test_gpus_keep_their_numbers_while_a_replica_is_held(tmp_path):
    first, second = Gpu("GPU-a", "H100"), Gpu("GPU-b", "H100")
    agent_id = load_identity(tmp_path, [first, second]).agent_id
    (replica := tmp_path / "replicas/1-1-0").mkdir(parents=True)
    assert load_identity(tmp_path, [second]) == (agent_id, [Gpu("GPU-a", "unknown", missing=True), second])
    replica.rmdir()
    assert [gpu.missing for gpu in load_identity(tmp_path, [second]).gpus] == [True, False], "a restart hides no loss"
    assert load_identity(tmp_path, [second, spare := Gpu("GPU-c", "H100")]).gpus == [second, spare]

"""A site whose nodes share no storage: `left` and `right` with two GPUs each, and `desk` with none."""

import functools
import subprocess

import pytest

from allot_protocol.base.folders import write_private
from tests.harness import running_site, unique

# The agents import this at start. A test sets what the GPUs report by writing to a file beside it.
STAND_IN_FOR_NVML = """
import pathlib, sys, types

def figure(_):
    if not (said := pathlib.Path(__file__).with_name("utilisation").read_text()).isdecimal():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
    return types.SimpleNamespace(gpu=int(said), used=3 * 2**30)

if {"allot_agent", "allot_agent.devices.nvml"} & set(sys.orig_argv):
    import pynvml
    pynvml.nvmlInit = pynvml.nvmlShutdown = lambda: None
    pynvml.nvmlDeviceGetCount = lambda: 2
    pynvml.nvmlDeviceGetHandleByIndex = pynvml.nvmlDeviceGetHandleByUUID = pynvml.nvmlDeviceGetName = str
    pynvml.nvmlDeviceGetUUID = lambda handle: f"GPU-{handle}"
    pynvml.nvmlDeviceGetUtilizationRates = pynvml.nvmlDeviceGetMemoryInfo = figure
"""
SETTINGS = {
    "clusters": [{"name": "main"}, {"name": "desks", "gpus_per_node": 0}],
    "policy": {"default_grace": "4s", "copy_interval": "2s", "gpu_sample": "1s", "idle_after": "2s", "warning": "2s"},
    "limits": {"snapshot_size": "1M", "output_size": "20M"},
}


@pytest.fixture(scope="session")
def site_apart():
    with running_site(SETTINGS, virtual=None, copies=2) as site:
        (stand_in := site.folder / "nvml").mkdir()
        (stand_in / "sitecustomize.py").write_text(STAND_IN_FOR_NVML)
        site.set_utilisation = functools.partial(write_private, stand_in / "utilisation")
        site.set_utilisation("none")
        path = ":".join(filter(None, [str(stand_in), site.env.get("PYTHONPATH")]))
        site.add_nodes({"left": ["--without-isolation"], "right": ["--without-isolation"]}, env={"PYTHONPATH": path})
        site.add_nodes({"desk": ["--cpu-only"]}, cluster="desks")
        yield site


@pytest.fixture
def apart(site_apart):
    yield site_apart
    site_apart.admin.cancel_all()
    site_apart.set_utilisation("none")
    for node in ("left", "right"):
        site_apart.admin.post(f"/nodes/{node}/resume")


@pytest.fixture
def researcher(apart):
    return apart.new_user(apart.new_budget())


@pytest.fixture
def repository(folder, request):
    """Makes a git repository with one commit."""
    site = request.getfixturevalue("apart") if "apart" in request.fixturenames else None

    def make(files):
        root = folder / unique("project")
        for path, text in files.items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_text(text)
        for arguments in ("init -q", "add -A", "-c user.name=test -c user.email=test@localhost commit -qm first"):
            subprocess.run(["git", *arguments.split()], cwd=root, check=True)
        return root

    yield make
    if site:  # A job's path names its origin, so it would count as left running in `folder`.
        site.admin.cancel_all()


def node_of(job, attempt=-1):
    return job["attempts"][attempt]["placement"][0]["node"]


def move(site, person, job_id):
    """Drain the node that it runs on. Returns its name."""
    site.admin.post(f"/nodes/{(node := node_of(person.job(job_id)))}/drain", {"force": True})
    return node

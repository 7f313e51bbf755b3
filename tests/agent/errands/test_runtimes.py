"""What Podman and Docker are told about devices, and what is checked before they are."""

import pytest
import yaml

from allot_agent.control_plane.state import Start
from allot_agent.devices import device_numbers
from allot_agent.errands.runtimes import cdi, engines, registry
from allot_agent.errands.runtimes.apptainer import Apptainer
from allot_agent.errands.runtimes.registry import run_by
from allot_agent.host import find_runtimes
from allot_agent.replicas.launch_record import Host, launch_record
from allot_agent.supervisor.child import LaunchError
from allot_agent.supervisor.linux.container import is_by_an_engine
from allot_protocol.base import images
from allot_protocol.wire.messages import Launch
from tests.agent.conftest import LAUNCH


@pytest.mark.parametrize(
    ("program", "uuids", "options", "visible"),
    [
        ("podman", ["GPU-a", "GPU-b"], ["--device=nvidia.com/gpu=GPU-a", "--device=nvidia.com/gpu=GPU-b"], "void"),
        ("docker", ["GPU-a", "GPU-b"], ['--gpus="device=GPU-a,GPU-b"', "--device={}/nvidia3"], "GPU-a,GPU-b"),
        ("docker", [], [], "void"),
    ],
)
def test_a_container_gets_only_its_gpus_and_infiniband(tmp_path, monkeypatch, program, uuids, options, visible):
    monkeypatch.setattr(engines, "_INFINIBAND", tmp_path)
    monkeypatch.setattr(device_numbers, "DEV", tmp_path)
    for name in ("nvidia2", "nvidia3"):
        (tmp_path / name).touch()
    container = {"devices": uuids, "device_numbers": [[195, 3]]}
    expected = [*(each.format(tmp_path) for each in options), f"--env=NVIDIA_VISIBLE_DEVICES={visible}"]
    assert run_by(program).devices(container) == expected
    (tmp_path / "uverbs0").touch()
    assert run_by(program).devices(container) == [f"--device={tmp_path}", *expected]


class Added(Apptainer):
    title = "Added"


@pytest.mark.parametrize(
    ("installed", "chosen", "image", "expected"),
    [
        ("docker podman apptainer", "", "ubuntu", ("Podman", True)),
        ("docker podman apptainer", "docker", "/train.sif", ("Apptainer", False)),
        ("podman nerdctl", "nerdctl", "ubuntu", ("Docker", True)),
        ("added", "", "ubuntu", ("Added", False)),
        ("apptainer added", "added", "/train.sif", ("Added", False)),
        ("podman", "", "/train.sif", "no Apptainer or Added;"),
        ("podman apptainer", "none", "ubuntu", "no Podman, Docker, Apptainer or Added;"),
    ],
)
def test_a_runtime_needs_only_its_line_to_be_found_and_used(tmp_path, monkeypatch, installed, chosen, image, expected):
    monkeypatch.setitem(registry.RUNTIMES, "added", Added)
    monkeypatch.setenv("PATH", str(tmp_path))
    for program in installed.split():
        (tmp_path / program).touch(0o755)
    host = Host("s", [], True, tmp_path, tmp_path, *find_runtimes(chosen))
    record = launch_record(host, Start(("1", 1, 0), Launch(command=["true"], image=image, **LAUNCH | {"gpus": []}), 1))
    if isinstance(expected, str):
        with pytest.raises(LaunchError, match=expected):
            registry.runtime_of(record)
    else:
        assert (registry.runtime_of(record).title, is_by_an_engine(record)) == expected


def test_a_cdi_specification_that_is_missing_or_stale_is_found(tmp_path, monkeypatch):
    def troubles(*uuids):
        return [each.partition(";")[0] for each in cdi.troubles_with_cdi([*uuids])]

    monkeypatch.setattr(cdi, "CDI_FOLDERS", [tmp_path, tmp_path / "none"])
    assert troubles("GPU-a") == ["no CDI specification names GPU-a"]
    library = tmp_path / "libcuda.so.570"
    spec = {"kind": "nvidia.com/gpu", "devices": [{"name": "0"}, {"name": "GPU-a"}]}
    (path := tmp_path / "nvidia.yaml").write_text(
        yaml.safe_dump(spec | {"containerEdits": {"mounts": [{"hostPath": str(library)}]}})
    )
    assert troubles("GPU-a") == [f"{path} names {library}, which is gone"]
    library.touch()
    assert (troubles("GPU-a"), troubles("GPU-a", "MIG-b")) == ([], ["no CDI specification names MIG-b"])


@pytest.mark.parametrize(
    ("image", "in_full", "secret"),
    [
        ("ubuntu:24.04", "docker.io/library/ubuntu:24.04", "REGISTRY_DOCKER_IO"),
        ("team/train", "docker.io/team/train", "REGISTRY_DOCKER_IO"),
        ("ghcr.io/team/train:3", "ghcr.io/team/train:3", "REGISTRY_GHCR_IO"),
        ("my-registry:5000/train", "my-registry:5000/train", "REGISTRY_MY__REGISTRY_5000"),
    ],
)
def test_an_image_names_its_registry_and_the_secret_for_that(image, in_full, secret):
    assert (images.in_full(image), images.secret_for(image)) == (in_full, secret)

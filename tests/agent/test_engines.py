"""What Podman and Docker are told about devices, and what is checked before they are."""

import pytest
import yaml

from allot_agent.devices import device_numbers
from allot_agent.errands.runtimes import cdi, engines, run_by
from allot_protocol.base import images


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

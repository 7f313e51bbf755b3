"""Checks the files of the Container Device Interface, by which Podman finds GPUs."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

CDI_FOLDERS = (Path("/etc/cdi"), Path("/var/run/cdi"))

_REGENERATE = "run `nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`"


def troubles_with_cdi(uuids: Sequence[str]) -> Iterator[str]:
    """Yields what is wrong with the CDI files for these GPUs. The files go stale with each new driver or MIG layout."""
    import yaml  # Slow to import, and no job needs it.

    named = set[str]()
    for path in sorted(
        path for folder in CDI_FOLDERS for path in folder.glob("*") if path.suffix in (".yaml", ".json")
    ):
        try:
            spec = yaml.safe_load(path.read_bytes())
            if spec["kind"] == "nvidia.com/gpu":
                named |= {str(device["name"]) for device in spec["devices"]}
                if gone := [each for each in _files_in(spec) if not Path(each).exists()]:
                    yield f"{path} names {gone[0]}, which is gone; {_REGENERATE}"
        except (OSError, yaml.YAMLError, LookupError, TypeError):
            yield f"{path} is no CDI specification; remove it, and {_REGENERATE}"
    if missing := [uuid for uuid in uuids if uuid not in named]:
        yield f"no CDI specification names {missing[0]}; {_REGENERATE}"


def _files_in(spec: Any) -> list[str]:
    edits = spec.get("containerEdits", {})
    return [*(each["hostPath"] for each in edits.get("mounts", ())), *(each["path"] for each in edits.get("hooks", ()))]

"""Stores the agent's id and the numbering of its GPUs, so that both stay the same from one start to the next."""

import contextlib
import json
import os
import secrets
from pathlib import Path
from typing import Any, NamedTuple

from allot_agent.devices.gpus import Gpu, by_card, whole_first
from allot_agent.devices.mig import Instance
from allot_agent.supervisor import files
from allot_protocol.base.folders import write_private

_FILE = "agent.json"
_ID_FILE = "id"
"""Holds a second copy of the id.

An operator removes the other file to have GPUs forgotten, and it is still the same agent.
"""


class Identity(NamedTuple):
    """Holds the agent's id, and its GPUs in the order of their numbers."""

    agent_id: str
    gpus: list[Gpu]


def load_identity(data_dir: Path, found: list[Gpu]) -> Identity:
    """Merges the GPUs that were found with the stored ones, and saves that.

    While any replica is held, no number changes.
    """
    stored = _stored(data_dir)
    known = _as_missing(stored)
    if known and any(data_dir.glob("replicas/*")):
        gpus = _in_their_places(known, found)
    else:
        gpus = _as_launched(data_dir, _with_the_lost([gpu for gpu in known if not gpu.is_virtual], found))
    _store(data_dir, stored["id"], gpus)
    return Identity(str(stored["id"]), gpus)


def numbers_held(launch: dict[str, Any], gpus: list[Gpu]) -> list[int]:
    """Returns the GPU numbers that a replica was launched with, and any others that its devices have by now."""
    devices = _devices_of(launch).values()
    return sorted({*launch["gpus"], *(number for number, gpu in enumerate(gpus) if gpu.device in devices)})


def _devices_of(launch: dict[str, Any]) -> dict[int, str]:
    """Maps a replica's GPU numbers to devices.

    One that was adopted from an agent of protocol 1 has only the second variable.
    """
    named = launch["env"].get("ALLOT_GPU_UUIDS") or launch["env"]["CUDA_VISIBLE_DEVICES"]
    return dict(zip(launch["gpus"], named.split(","), strict=False))


def _as_launched(data_dir: Path, found: list[Gpu]) -> list[Gpu]:
    """Gives the devices of running replicas their old numbers again, where a device of that kind has the number."""
    gpus = list(found)
    for launch in filter(None, (files.read(str(folder / files.LAUNCH)) for folder in data_dir.glob("replicas/*"))):
        for number, device in _devices_of(launch).items():
            now = next((at for at, gpu in enumerate(gpus) if gpu.device == device), None)
            if now is not None and number < len(gpus) and bool(gpus[now].instance) == bool(gpus[number].instance):
                gpus[now], gpus[number] = gpus[number], gpus[now]
    return gpus


def _in_their_places(known: list[Gpu], found: list[Gpu]) -> list[Gpu]:
    """Keeps each known device at its number, and adds new ones at the end.

    With MIG nothing is added: a whole GPU would shift the instances, and an instance may be cut from a held GPU.
    """
    new = {gpu.device: gpu for gpu in found}
    kept = [new.pop(gpu.device, gpu) for gpu in known]
    return kept if any(gpu.instance for gpu in (*known, *found)) else [*kept, *new.values()]


def _with_the_lost(known: list[Gpu], found: list[Gpu]) -> list[Gpu]:
    """Keeps a real GPU that has vanished in the list, marked as missing, until another takes its place."""
    before, present = by_card(known), by_card(found)
    if len(present) >= len(before):
        return found
    new = iter([card for card in present if card not in before])
    gpus: list[Gpu] = []
    for card in (card if card in present else next(new, card) for card in before):
        gpus += [found[at] for at in present[card]] if card in present else [known[at] for at in before[card]]
    return whole_first(gpus)


def real_devices(data_dir: Path) -> list[str]:
    """Returns the UUIDs of the real GPUs that this agent has had before."""
    return [gpu.device for gpu in _as_missing(_stored(data_dir)) if not gpu.is_virtual]


def forget_gpus(data_dir: Path) -> None:
    _store(data_dir, _stored(data_dir)["id"], [])


def _as_missing(stored: Any) -> list[Gpu]:
    instances = {device: Instance(*each) for device, each in stored.get("instances", {}).items()}
    return [Gpu(device, "unknown", missing=True, instance=instances.get(device)) for device in stored["devices"]]


def _store(data_dir: Path, agent_id: str, gpus: list[Gpu]) -> None:
    devices, instances = [gpu.device for gpu in gpus], {gpu.device: gpu.instance for gpu in gpus if gpu.instance}
    record = {"version": 1, "id": agent_id, "devices": devices, "instances": instances}
    write_private(data_dir / _FILE, json.dumps(record))
    write_private(data_dir / _ID_FILE, agent_id)


def _stored(data_dir: Path) -> Any:
    if (path := data_dir / _FILE).exists():
        return json.loads(path.read_bytes())
    kept = data_dir / _ID_FILE
    return {"id": kept.read_text() if kept.exists() else secrets.token_hex(8), "devices": []}


def storage_id(jobs_dir: Path) -> str | None:
    """Returns an id that is the same for all nodes that see this folder.

    The id is kept as the target of a link, since a link is made whole or not at all, even on NFS.
    """
    mask = os.umask(0o066)
    try:
        jobs_dir.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            (jobs_dir / ".storage").symlink_to(secrets.token_hex(8))
        return str((jobs_dir / ".storage").readlink())
    except OSError:
        return None
    finally:
        os.umask(mask)

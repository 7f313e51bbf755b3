"""What an agent's data folder remembers from one start to the next, beside its replicas."""

import contextlib
import json
import os
import secrets
from pathlib import Path
from typing import Any, NamedTuple

from allot_agent.gpus import Gpu
from allot_protocol.folders import write_private

_FILE = "agent.json"


class Identity(NamedTuple):
    agent_id: str
    gpus: list[Gpu]


def recall(data_dir: Path, found: list[Gpu]) -> Identity:
    """While any replica is held, each GPU keeps its number. A real one that is gone is missed until it is replaced."""
    stored, present = _stored(data_dir), {gpu.device: gpu for gpu in found}
    if any(data_dir.glob("replicas/*")):
        devices = list(dict.fromkeys([*stored["devices"], *present]))
    elif len(present) < len(real := real_devices(data_dir)):
        new = iter([device for device in present if device not in real])
        devices = [device if device in present else next(new, device) for device in real]
    else:
        devices = list(present)
    write_private(data_dir / _FILE, json.dumps({"version": 1, "id": stored["id"], "devices": devices}))
    return Identity(
        str(stored["id"]), [present.get(device, Gpu(device, "unknown", missing=True)) for device in devices]
    )


def real_devices(data_dir: Path) -> list[str]:
    """Those that it had before. Virtual ones are numbered."""
    return [device for device in _stored(data_dir)["devices"] if not device.isdecimal()]


def forget_gpus(data_dir: Path) -> None:
    write_private(data_dir / _FILE, json.dumps({"version": 1, "id": _stored(data_dir)["id"], "devices": []}))


def _stored(data_dir: Path) -> Any:
    path = data_dir / _FILE
    return json.loads(path.read_bytes()) if path.exists() else {"id": secrets.token_hex(8), "devices": []}


def storage_id(jobs_dir: Path) -> str | None:
    """The same for all nodes that see this folder. A link is made whole or not at all, even on NFS."""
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

"""What an agent's data folder remembers from one start to the next, beside its replicas."""

import contextlib
import json
import os
import secrets
from pathlib import Path
from typing import NamedTuple

from allot_agent.gpus import Gpu
from allot_protocol.folders import write_private


class Identity(NamedTuple):
    agent_id: str
    gpus: list[Gpu]


def recall(data_dir: Path, found: list[Gpu]) -> Identity:
    """While any replica is held, each GPU keeps its number, even if one before it has gone missing."""
    path = data_dir / "agent.json"
    stored = json.loads(path.read_bytes()) if path.exists() else {"id": secrets.token_hex(8), "devices": []}
    present = {gpu.device: gpu for gpu in found}
    numbered = stored["devices"] if any(data_dir.glob("replicas/*")) else []
    devices = list(dict.fromkeys([*numbered, *present]))
    write_private(path, json.dumps({"version": 1, "id": stored["id"], "devices": devices}))
    return Identity(
        str(stored["id"]), [present.get(device, Gpu(device, "unknown", missing=True)) for device in devices]
    )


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

"""Pulls a job's image into Podman or Docker with its owner's credentials.

An image that is already on the node may be someone else's, so each person must have pulled it once.
"""

import base64
import hashlib
import json
import os
import subprocess
import tempfile
from pathlib import Path

from allot_agent.errands.replica import Replica
from allot_agent.supervisor.child import LaunchError
from allot_protocol.base import images
from allot_protocol.wire.replicas import ImageAccess

_KEYS = {"docker.io": "https://index.docker.io/v1/"}
"""The key under which engines look for a registry's credentials, where that is not the registry's name."""


def get(replica: Replica, access: ImageAccess) -> str:
    """Pulls the image if need be, and returns its id, which unlike its name cannot come to mean another image."""
    engine, image = replica.launch["container"]["engine"], images.in_full(replica.launch["container"]["image"])
    if access.is_shared:
        if not (found := _id_of(engine, image)) and subprocess.run([engine, "pull", image]).returncode == 0:
            found = _id_of(engine, image)
        if not found:
            raise LaunchError(images.not_pulled(image, is_shared=True))
        return found
    pulled = replica.data_dir / "pulled"
    if (found := _id_of(engine, image)) and (pulled / _mark(access, found)).exists():
        return found
    if not (_pull(engine, image, access.credentials) and (found := _id_of(engine, image))):
        raise LaunchError(images.not_pulled(image, is_shared=False))
    pulled.mkdir(exist_ok=True)
    (pulled / _mark(access, found)).touch()
    return found


def _pull(engine: str, image: str, credentials: str | None) -> bool:
    """Pulls an image. The engine is given a file of logins that lies in memory and has only the owner's."""
    registry = images.registry_of(image)
    login = {"auth": base64.b64encode(credentials.strip().encode()).decode()} if credentials else {}
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        (logins := Path(folder, "config.json")).write_text(
            json.dumps({"auths": {_KEYS.get(registry, registry): login}})
        )
        env = os.environ | {"DOCKER_CONFIG": folder, "REGISTRY_AUTH_FILE": str(logins)}
        if os.geteuid() == 0:  # Podman also looks in the home folder. Any other agent serves only its own account.
            env |= {"HOME": folder, "XDG_CONFIG_HOME": folder}
        return subprocess.run([engine, "pull", image], env=env).returncode == 0


def _id_of(engine: str, image: str) -> str:
    """Returns the id of the image with that name on this node, or an empty string.

    The names are compared here, since Podman would find a digest or a short name in any repository.
    """
    result = subprocess.run([engine, "image", "inspect", image], capture_output=True)
    for found in json.loads(result.stdout) if result.returncode == 0 else ():
        names = [*(found["RepoTags"] or ()), *(found["RepoDigests"] or ())]
        if images.repository_of(image) in map(images.repository_of, names):
            return str(found["Id"])
    return ""


def _mark(access: ImageAccess, image_id: str) -> str:
    """Returns the name of the file which records that this person has pulled this image."""
    return hashlib.sha256(f"{access.owner} {image_id}".encode()).hexdigest()

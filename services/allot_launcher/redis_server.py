"""Finds or installs a Redis server for `allot up`, and configures it to keep nothing on disk."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import redis

from allot_launcher import conda
from allot_launcher.certificate import Certificate
from allot_launcher.options import LaunchError, say
from allot_protocol.base.folders import write_private

_PACKAGE = "valkey-server"
_OLDEST = 7


def find_program() -> str:
    for name in (_PACKAGE, "redis-server"):
        if (program := shutil.which(name)) and _major_version(program) >= _OLDEST:
            return program
    if not (programs := conda.installed(_PACKAGE)):
        say(f"No Redis {_OLDEST} or later was found. Installing {_PACKAGE} from conda-forge into your cache, once.")
        try:
            programs = conda.install(_PACKAGE)
        except LaunchError as error:
            remedy = "Install your system's valkey-server or redis-server package, or set ALLOT_REDIS_URL."
            raise LaunchError(f"{error} {remedy}") from None
    return str(programs / _PACKAGE)


def command(
    program: str, folder: Path, address: str, port: int, password: str, certificate: Certificate | None
) -> list[str]:
    """Writes the server's settings, and returns its command.

    The password goes in the file, since anyone can read a command line.
    """
    settings = [
        f"bind {address}",
        f"port {0 if certificate else port}",
        f"requirepass {password}",
        'save ""',
        "appendonly no",
    ]
    if certificate:
        files = {"tls-cert-file": certificate.path, "tls-key-file": certificate.key}
        settings += [f"tls-port {port}", "tls-auth-clients no"]
        settings += [f"{name} {json.dumps(str(path), ensure_ascii=False)}" for name, path in files.items()]
    write_private(folder / "redis.conf", "\n".join([*settings, ""]))
    return [program, str(folder / "redis.conf")]


def reload_certificate(url: str, certificate: Certificate) -> None:
    """Has Redis load the renewed certificate.

    The one that it still serves may have expired, so that is not checked. The connection stays on this machine.
    """
    with redis.Redis.from_url(url, ssl_cert_reqs="none", ssl_check_hostname=False, socket_timeout=5) as server:
        server.config_set("tls-cert-file", str(certificate.path), "tls-key-file", str(certificate.key))


def _major_version(program: str) -> int:
    banner = subprocess.run([program, "--version"], capture_output=True, text=True, check=False).stdout
    return int(found[1]) if (found := re.search(r"v=(\d+)", banner)) else 0

"""The command `allot join`, which makes this host a node and installs its agent."""

import os
import shlex
import subprocess
import sys
import time
from pathlib import Path
from typing import Annotated

from allot.cli.admin.daemons import Address, CpuOnly, JobsDir, Virtual, WithoutIsolation, become
from allot.cli.common.options import tell
from allot.cli.parsing.declarations import Argument, CommandGroup, Option
from allot.errors import AllotError

app = CommandGroup()

_SETTINGS, _UNIT = Path("/etc/allot"), Path("/etc/systemd/system/allot-agent.service")
_DATA, _HEALTH_FILE = "/var/lib/allot-agent", Path("/run/allot-agent.healthy")
_PATIENCE_SECONDS = 60


@app.command()
def join(
    url: Annotated[str, Argument(help="The site's address.")],
    name: Annotated[str | None, Option(help="The node's. Default: this host's.")] = None,
    cluster: Annotated[str | None, Option(help="The site's first by default.")] = None,
    ca: Annotated[
        Path | None, Option(envvar="ALLOT_CA_FILE", help="The site's certificate, or its authority's.")
    ] = None,
    jobs_dir: JobsDir = None,
    address: Address = None,
    virtual: Virtual = None,
    cpu_only: CpuOnly = False,
    without_isolation: WithoutIsolation = False,
) -> None:
    """Make this host a node, as root: add it to the site, and start its agent now and at every boot.

    ALLOT_TOKEN holds a token from `allot up` or `allot tokens add --scope join`, which also says whom to trust.
    Without systemd, the agent runs in the foreground.
    """
    import socket

    from allot.client import Client

    if os.geteuid() != 0:
        raise AllotError("Joining needs root. Use sudo, or run `allot agent` to offer only your own account.")
    if not (token := os.environ.get("ALLOT_TOKEN")):
        raise AllotError("ALLOT_TOKEN is not set. An admin makes one with `allot tokens add --scope join`.")
    os.environ.update({"ALLOT_CA_FILE": str(ca)} if ca else {})
    with Client(url, token) as client:
        node = client.nodes.join(name or socket.gethostname().partition(".")[0], cluster=cluster)
    ca = Path(client.credentials.ca_file) if client.credentials.ca_file else None
    given = {
        "ALLOT_URL": url,
        "ALLOT_NODE_TOKEN": node.token,
        "ALLOT_CA_FILE": ca and _SETTINGS / "ca.pem",
        "ALLOT_JOBS_DIR": jobs_dir and jobs_dir.absolute(),
        "ALLOT_NODE_ADDRESS": address,
        "ALLOT_VIRTUAL_GPUS": virtual,
        "ALLOT_CPU_ONLY": "1" if cpu_only else None,
        "ALLOT_WITHOUT_ISOLATION": "1" if without_isolation else None,
        "ALLOT_HEALTH_FILE": _HEALTH_FILE,
    }
    settings = {variable: str(value) for variable, value in given.items() if value is not None}
    _install(settings, ca)
    if Path("/run/systemd/system").is_dir():
        _start_under_systemd()
        print(f"{node.name} has joined {node.cluster}.")
        return
    tell(f"{node.name} is added to {node.cluster}. This host does not run systemd, so its agent runs here.")
    del os.environ["ALLOT_TOKEN"]
    os.environ.update(settings | {"ALLOT_AGENT_DIR": _DATA})
    become("allot_agent")


def _install(settings: dict[str, str], ca: Path | None) -> None:

    from allot_protocol.base import tls
    from allot_protocol.base.folders import write_private

    unit = Path(__file__).with_name(_UNIT.name).read_text()
    program = f"{shlex.quote(sys.executable)} -P -m allot".replace("%", "%%")
    try:
        _SETTINGS.mkdir(0o755, exist_ok=True)
        if ca:
            (_SETTINGS / "ca.pem").write_text(tls.certificates_in(ca.read_text()))
            (_SETTINGS / "ca.pem").chmod(0o644)
        write_private(_SETTINGS / "agent.env", "".join(f"{n}={shlex.quote(value)}\n" for n, value in settings.items()))
        _UNIT.parent.mkdir(parents=True, exist_ok=True)
        _UNIT.write_text(unit.replace("/opt/allot/bin/allot", program))
        _HEALTH_FILE.unlink(missing_ok=True)
    except OSError as error:
        raise AllotError(f"Cannot write {error.filename}: {error.strerror}. Mend that, and join again.") from None


def _start_under_systemd() -> None:

    for words in (["daemon-reload"], ["enable", "--quiet", _UNIT.name], ["restart", _UNIT.name]):
        if subprocess.run(["systemctl", *words]).returncode:
            raise AllotError(f"`systemctl {' '.join(words)}` failed. Mend that, and run it again.")
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not _HEALTH_FILE.exists():
        if time.monotonic() > deadline:
            raise AllotError("The agent has not reached the API and Redis. `journalctl -u allot-agent` says why.")
        time.sleep(0.2)

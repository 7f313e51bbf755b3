"""The commands `allot up`, `serve`, `agent` and `check-host`, each of which replaces this process with another."""

import json
import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, NoReturn

from allot.cli.common.options import need_the_server_extra
from allot.cli.parsing.declarations import CommandGroup, Option
from allot.errors import AllotError

app = CommandGroup()


def _checked_offer(written: str | None) -> str | None:
    from allot_protocol.base.virtual import parse_offer

    try:
        parse_offer("0" if written is None else written)
    except ValueError as error:
        raise AllotError(str(error)) from None
    return written


JobsDir = Annotated[
    Path | None,
    Option(envvar="ALLOT_JOBS_DIR", help="Where jobs keep checkpoints. Shared storage, if any."),
]
Virtual = Annotated[
    str | None,
    Option(
        envvar="ALLOT_VIRTUAL_GPUS",
        metavar="GPUS",
        check=_checked_offer,
        help="Offer pretend GPUs: 8, or with MIG instances, 4+7x1g.10gb.",
    ),
]
CpuOnly = Annotated[bool, Option("--cpu-only", envvar="ALLOT_CPU_ONLY", help="Offer no GPUs.")]
WithoutIsolation = Annotated[
    bool,
    Option("--without-isolation", envvar="ALLOT_WITHOUT_ISOLATION", help="Accept that a job can open another's GPUs."),
]
Address = Annotated[
    str | None, Option(envvar="ALLOT_NODE_ADDRESS", help="How other nodes reach this one. Default: its name.")
]


class Service(StrEnum):
    """The services that `allot serve` can run."""

    API = "api"
    BUDGET = "budget"
    SCHEDULER = "scheduler"
    WORKER = "worker"


@app.command()
def up(
    data: Annotated[Path | None, Option(help="The site's folder. Default: ~/.local/share/allot/site.")] = None,
    listen: Annotated[str, Option(metavar="ADDR", help="0.0.0.0 lets other machines in.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8700,
    site: Annotated[Path | None, Option(help="A site.yaml that seeds an empty installation.")] = None,
    virtual: Annotated[
        list[str] | None,
        Option(metavar="[CLUSTER=]NODESxGPUS", help="Nodes with pretend GPUs, as in 2x8 or east=2x8. Repeatable."),
    ] = None,
    demo: Annotated[bool, Option("--demo", help="An invented institute on four virtual nodes.")] = False,
    redis_port: Annotated[int | None, Option(min=1, max=65535, help="Fix it, for a firewall.")] = None,
    jobs_dir: JobsDir = None,
    copies: Annotated[int, Option(min=1, max=16, help="Of the API, the budget service and the scheduler.")] = 1,
    tls: Annotated[
        bool | None,
        Option("--tls/--plain-http", help="Default: TLS beyond loopback. Plain HTTP is for behind a proxy."),
    ] = None,
    tls_name: Annotated[
        list[str] | None, Option(metavar="HOST", help="Another name or address of this machine. Repeatable.")
    ] = None,
    tls_cert: Annotated[
        Path | None, Option(envvar="ALLOT_TLS_CERT", help="A certificate of your own instead, in PEM.")
    ] = None,
    tls_key: Annotated[Path | None, Option(envvar="ALLOT_TLS_KEY", help="Its key, if in another file.")] = None,
    without_isolation: WithoutIsolation = False,
) -> None:
    """Run a whole site on this machine."""

    from allot_protocol.base.tls import accepts_plain_http
    from allot_protocol.base.virtual import parse_layouts

    try:
        layouts = parse_layouts(["4x8"] if demo else virtual or [])
    except ValueError as error:
        raise AllotError(str(error)) from None
    if demo and (site or virtual):
        raise AllotError("--demo brings its own site and nodes. Leave out --site and --virtual.")
    if tls_key and not tls_cert:
        raise AllotError("--tls-key needs its certificate. Add --tls-cert.")
    if tls is None and not tls_cert and accepts_plain_http():
        tls = False
    if (tls_cert and (tls is False or tls_name)) or (tls is False and tls_name):
        raise AllotError("--plain-http, --tls-cert and --tls-name exclude each other. Give one of them.")
    paths = {"data": data, "site": site, "jobs_dir": jobs_dir, "tls_cert": tls_cert, "tls_key": tls_key}
    options = {name: path and str(path.expanduser().absolute()) for name, path in paths.items()}
    others = {"listen": listen, "port": port, "redis_port": redis_port, "demo": demo, "copies": copies}
    need_the_server_extra("celery", "fastapi", "sqlmodel")
    os.environ["ALLOT_WITHOUT_ISOLATION"] = "1" if without_isolation else ""
    become(
        "allot_launcher", json.dumps(options | others | {"virtual": layouts, "tls": tls, "tls_names": tls_name or []})
    )


@app.command()
def serve(service: Service) -> None:
    """Run one service, configured by ALLOT_* variables."""
    need_the_server_extra("celery", "fastapi", "sqlmodel")
    become("allot_budget.worker" if service is Service.WORKER else f"allot_{service}")


@app.command()
def agent(
    url: Annotated[str, Option(envvar="ALLOT_URL", help="The site's address.")],
    token: Annotated[str, Option(envvar="ALLOT_NODE_TOKEN", help="From `allot nodes add`. Prefer ALLOT_NODE_TOKEN.")],
    virtual: Virtual = None,
    data: Annotated[Path | None, Option(envvar="ALLOT_AGENT_DIR", help="The agent's private folder.")] = None,
    jobs_dir: JobsDir = None,
    cache_dir: Annotated[
        Path | None, Option(envvar="ALLOT_CACHE_DIR", help="Where uv environments are kept. A local disk.")
    ] = None,
    cpu_only: CpuOnly = False,
    address: Address = None,
    without_isolation: WithoutIsolation = False,
) -> None:
    """Offer this host's GPUs to a site.

    Stopping the agent leaves its jobs running; the next one adopts them.
    """
    from allot.client import Client

    site = Client(url, token).credentials  # This checks the address, and fetches the authority that the token names.
    settings = {
        "ALLOT_URL": url,
        "ALLOT_NODE_TOKEN": token.strip(),
        "ALLOT_VIRTUAL_GPUS": virtual,
        "ALLOT_AGENT_DIR": data,
        "ALLOT_JOBS_DIR": jobs_dir,
        "ALLOT_CACHE_DIR": cache_dir,
        "ALLOT_CPU_ONLY": "1" if cpu_only else "",
        "ALLOT_NODE_ADDRESS": address,
        "ALLOT_WITHOUT_ISOLATION": "1" if without_isolation else "",
    }
    if authority := site.ca_file:
        settings["ALLOT_CA_FILE"] = Path(authority).absolute()
    os.environ.update({name: str(value) for name, value in settings.items() if value is not None})
    become("allot_agent")


@app.command()
def check_host(
    image: Annotated[str, Option(help="Also run a container of this, such as docker.io/library/debian.")] = "",
    virtual: Virtual = None,
) -> None:
    """Try this host's GPUs end to end, as root: discovery, readings, isolation, a preempted CUDA job, a container.

    It needs no site, uses only a GPU that is idle, and resets and reboots nothing. Exits with 1 if a check fails.
    """
    become("allot_agent.host_check", virtual or "", image)


def become(module: str, *arguments: str) -> NoReturn:
    """Replace this process with a Python that runs the module."""
    if sys.platform != "linux":
        raise AllotError("Allot's services and agent run on Linux only. Use a Linux machine, container or WSL.")
    os.execv(sys.executable, [sys.executable, "-P", "-m", module, *arguments])

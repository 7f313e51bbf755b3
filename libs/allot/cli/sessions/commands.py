"""The commands `allot session`, `attach`, `exec`, `forward`, `ssh-config` and `ssh-proxy`."""

from typing import TYPE_CHECKING, Annotated, NoReturn

from allot.cli.common.options import DryRun, JobId, Json, complete_job, connect, print_json, tell
from allot.cli.jobs.flags import JobFlags, taking_job_flags
from allot.cli.jobs.submit import send
from allot.cli.parsing.declarations import Argument, CommandGroup, Option
from allot.errors import AllotError

if TYPE_CHECKING:
    from allot.client import Client
    from allot.transport.listing import Listing
    from allot_protocol.views.jobs import Job

app = CommandGroup()
session = CommandGroup("List your sessions, start one or stop one.")

_Session = Annotated[str | None, Argument(metavar="[SESSION]", help="Default: your only one.", complete=complete_job)]
_Replica = Annotated[int, Option(min=0, help="Which of a gang, counted from 0.")]
_JUPYTER = ["jupyter", "lab", "--no-browser", "--ip=127.0.0.1", "--allow-root"]


@session.default
def list_sessions(as_json: Json = False) -> None:
    from allot.cli.jobs.manage import show_jobs

    with connect() as client:
        page = _own_sessions(client)
    if as_json:
        return print_json(page)
    return show_jobs(page.items) if page.items else tell("No sessions. Start one with `allot session start`.")


@session.command(options_first=True)
@taking_job_flags
def start(
    flags: JobFlags,
    command: Annotated[list[str] | None, Argument(metavar="[-- COMMAND...]", help="Default: bash.")] = None,
    jupyter: Annotated[bool, Option("--jupyter", help="JupyterLab, which must be in its environment.")] = False,
    detach: Annotated[bool, Option("--detach", "-d", help="Print the session's id and return.")] = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Start a shell or Jupyter on a node, and attach to it.

    When it stops, for whatever reason, it keeps its workspace, the Python packages that you installed, its history
    and its folder. It does not keep what is in memory. With --gpus 0 it goes to a cluster without GPUs if there is
    one, may last for days, and can borrow GPUs with `allot run`.
    """
    from allot.cli.sessions import attaching

    if jupyter and command:
        raise AllotError("--jupyter and a command each say what to run. Give one.")
    spec = flags.spec(_JUPYTER if jupyter else command or ["bash"], session=True)

    def attach_to(client: "Client", job: "Job", _as_json: bool) -> NoReturn:
        raise SystemExit(attaching.attach(client, job, to_terminal=False))

    send(spec, then=None if detach or as_json else attach_to, dry_run=dry_run, as_json=as_json)


@session.command()
def stop(
    job_id: _Session = None,
    force: Annotated[bool, Option("--force", help="As an admin, even someone's protected session.")] = False,
) -> None:
    """Park a session: it gives up its GPUs, and keeps its files. `allot cancel` ends it for good."""
    with connect() as client:
        job = _chosen(client, job_id)
        client.park(job.id, force=force)
    print(f"Session {job.id} is being parked. `allot attach {job.id}` brings it back.")


@app.command()
def attach(
    job_id: _Session = None,
    terminal: Annotated[bool, Option("--terminal", help="Jupyter's terminal, and not its web page.")] = False,
) -> None:
    """Return to a session, and wake it if it is parked. Ctrl-] leaves it running."""
    from allot.cli.sessions import attaching

    with connect() as client:
        raise SystemExit(attaching.attach(client, _chosen(client, job_id), to_terminal=terminal))


@app.command("exec")
def execute(
    job_id: JobId,
    command: Annotated[list[str] | None, Argument(metavar="[-- COMMAND...]", help="Default: bash.")] = None,
    replica: _Replica = 0,
    tty: Annotated[bool | None, Option(help="Give it a terminal. Default: if this is one.")] = None,
) -> None:
    """Run a command inside a running job of your own, with its GPUs, folder and variables."""
    from allot.cli.sessions.terminal import is_interactive, run_inside

    with connect() as client:
        raise SystemExit(
            run_inside(client, job_id, replica, command or ["bash"], tty=is_interactive() if tty is None else tty)
        )


@app.command()
def forward(
    job_id: JobId,
    ports: Annotated[list[str], Argument(metavar="[LOCAL:]PORT...", help="A local port of 0 is any free one.")],
    replica: _Replica = 0,
) -> None:
    """Reach ports of a job of your own from this machine, until Ctrl-C."""
    from allot.cli.sessions.forwarding import forward_ports

    with connect() as client:
        forward_ports(client, job_id, replica, ports)


@app.command("ssh-config")
def ssh_config() -> None:
    """Print lines for ~/.ssh/config, with which ssh, scp and VS Code reach job 12 as the host allot-12."""
    from allot.cli.sessions.ssh import configuration

    with connect() as client:
        print(configuration(client))


@app.command("ssh-proxy")
def ssh_proxy(host: Annotated[str, Argument(help="allot-JOB")]) -> None:
    """Carry one SSH connection into a job. The settings from `allot ssh-config` run this as their ProxyCommand."""
    from allot.cli.sessions.ssh import server_command
    from allot.cli.sessions.terminal import run_inside

    with connect() as client:
        raise SystemExit(run_inside(client, host.removeprefix("allot-"), 0, server_command(), tty=False))


def _own_sessions(client: "Client") -> "Listing[Job]":
    return client.newest_jobs(100, owner=client.me().name, session=True)


def _chosen(client: "Client", job_id: str | None) -> "Job":

    if job_id:
        return client.job(job_id)
    if not (sessions := _own_sessions(client).items):
        raise AllotError("You have no session. Start one with `allot session start`.")
    if len(sessions) > 1:
        raise AllotError(
            f"You have {len(sessions)} sessions. Name one of {', '.join(each.id for each in sessions[:10])}."
        )
    return sessions[0]

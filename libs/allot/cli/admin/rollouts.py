"""allot nodes roll, rollouts"""

from typing import TYPE_CHECKING, Annotated

import typer

from allot.cli.common.options import Json, connect, new_group, print_json, tell
from allot.errors import AllotError

if TYPE_CHECKING:
    from allot.transport.connection import Connection
    from allot_protocol.models.planned_work import Rollout

app = new_group()


@app.command(context_settings={"allow_interspersed_args": False})
def roll(
    command: Annotated[list[str] | None, typer.Argument(metavar="-- COMMAND...", help="It runs as root.")] = None,
    nodes: Annotated[list[str] | None, typer.Option(help="As in 'gpu[01-16]'. Repeatable.")] = None,
    cluster: Annotated[str | None, typer.Option(help="All its nodes, instead.")] = None,
    at_once: Annotated[int, typer.Option("--at-once", "-n", min=1, help="How many nodes at a time.")] = 1,
    reboot: Annotated[
        bool, typer.Option("--reboot", help="Wait for the host to restart. Without a command, restart it.")
    ] = False,
    timeout: Annotated[str, typer.Option(help="For the command on one node.")] = "30m",
    drained: Annotated[
        bool, typer.Option("--drained", help="Also nodes that you have drained, or in a window.")
    ] = False,
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Print the rollout's id and return.")] = False,
    as_json: Json = False,
) -> None:
    """Take a command through the fleet: each node is drained, runs it, is verified and returns.

    The first failure halts it. It goes on if this command is interrupted.
    """
    from allot_protocol.models.planned_work import Rollout

    if bool(nodes) == bool(cluster):
        raise AllotError("Say where, before the command: --nodes 'gpu[01-16]' or --cluster NAME.")
    asked = {"nodes": nodes or [], "cluster": cluster, "command": command or None, "reboot": reboot}
    with connect() as api:
        rollout = api.call(
            Rollout, "POST", "/rollouts", asked | {"at_once": at_once, "timeout": timeout, "takes_drained": drained}
        )
        if detach:
            return print_json(rollout) if as_json else print(rollout.id)
        rollout = _follow(api, rollout)
    print_json(rollout) if as_json else print(_status(rollout))
    raise typer.Exit(rollout.state != "succeeded")


@app.command("rollouts")
def list_rollouts(
    cancel: Annotated[str | None, typer.Option(metavar="ID", help="Let it take no more nodes.")] = None,
    as_json: Json = False,
) -> None:
    """Show the latest rollouts, or cancel one."""
    from allot.transport.link import segment
    from allot_protocol.base.paging import Page
    from allot_protocol.models.planned_work import Rollout

    with connect() as api:
        if cancel is not None:
            rollout = api.call(Rollout, "POST", f"/rollouts/{segment(cancel)}/cancel")
            done = "takes no more nodes" if rollout.state == "running" else f"has already ended: it is {rollout.state}"
            return print_json(rollout) if as_json else print(f"Rollout {rollout.id} {done}.")
        page = api.pages(Page[Rollout], "/rollouts", 20)
    if as_json:
        return print_json(page)
    return print(*map(_status, page.items), sep="\n") if page.items else tell("There has been none.")


def _follow(api: "Connection", rollout: "Rollout") -> "Rollout":
    import time

    from allot.async_client import Patience
    from allot_protocol.models.planned_work import Rollout

    patience, pause, told = Patience(), 0.1, ""
    try:
        while rollout.state == "running" or rollout.in_hand:
            if rollout.in_hand and told != (told := _status(rollout)):
                tell(told)
            time.sleep(pause := min(pause * 1.1, 2))
            with patience:
                rollout = api.call(Rollout, "GET", f"/rollouts/{rollout.id}")
    except KeyboardInterrupt:
        tell(f"\nRollout {rollout.id} goes on. `allot nodes rollouts --cancel {rollout.id}` ends it.")
        raise typer.Exit(130) from None
    return rollout


def _status(rollout: "Rollout") -> str:
    import shlex

    from allot.cli.common.tables import printable
    from allot_protocol.base.node_ranges import fold

    parts = {"Done": rollout.done, "In hand": rollout.in_hand, "Left": rollout.left}
    nodes = "".join(f" {name}: {fold(names)}." for name, names in parts.items() if names)
    what = shlex.join(rollout.command)[:60] or "reboot"
    return printable(f"Rollout {rollout.id} ({what}): {rollout.state}. {rollout.message}".rstrip() + nodes)

"""The commands `allot nodes roll` and `allot nodes rollouts`."""

import shlex
from typing import TYPE_CHECKING, Annotated

from allot.cli.common.options import Json, connect, print_json, tell
from allot.cli.common.tables import printable
from allot.cli.parsing.declarations import Argument, CommandGroup, Option
from allot.errors import AllotError

if TYPE_CHECKING:
    from allot.client import Client
    from allot_protocol.models.maintenance import Rollout

app = CommandGroup()


@app.command(options_first=True)
def roll(
    command: Annotated[list[str] | None, Argument(metavar="-- COMMAND...", help="It runs as root.")] = None,
    nodes: Annotated[list[str] | None, Option(help="As in 'gpu[01-16]'. Repeatable.")] = None,
    cluster: Annotated[str | None, Option(help="All its nodes, instead.")] = None,
    at_once: Annotated[int, Option("--at-once", "-n", min=1, help="How many nodes at a time.")] = 1,
    reboot: Annotated[
        bool, Option("--reboot", help="Wait for the host to restart. Without a command, restart it.")
    ] = False,
    timeout: Annotated[str, Option(help="For the command on one node.")] = "30m",
    drained: Annotated[bool, Option("--drained", help="Also nodes that you have drained, or in a window.")] = False,
    detach: Annotated[bool, Option("--detach", "-d", help="Print the rollout's id and return.")] = False,
    as_json: Json = False,
) -> None:
    """Take a command through the fleet: each node is drained, runs it, is verified and returns.

    The first failure halts it. It goes on if this command is interrupted.
    """

    if bool(nodes) == bool(cluster):
        raise AllotError("Say where, before the command: --nodes 'gpu[01-16]' or --cluster NAME.")
    with connect() as client:
        rollout = client.rollouts.start(
            command or None,
            nodes=nodes or [],
            cluster=cluster,
            reboot=reboot,
            at_once=at_once,
            timeout=timeout,
            takes_drained=drained,
        )
        if detach:
            return print_json(rollout) if as_json else print(rollout.id)
        rollout = _follow(client, rollout.id)
    print_json(rollout) if as_json else print(_status(rollout))
    raise SystemExit(rollout.state != "succeeded")


@app.command("rollouts")
def list_rollouts(
    cancel: Annotated[str | None, Option(metavar="ID", help="Let it take no more nodes.")] = None,
    as_json: Json = False,
) -> None:
    """Show the latest rollouts, or cancel one."""

    with connect() as client:
        if cancel is not None:
            rollout = client.rollouts.cancel(cancel)
            done = "takes no more nodes" if rollout.state == "running" else f"has already ended: it is {rollout.state}"
            return print_json(rollout) if as_json else print(f"Rollout {rollout.id} {done}.")
        page = client.rollouts.list()
    if as_json:
        return print_json(page)
    return print(*map(_status, page.items), sep="\n") if page.items else tell("There has been none.")


def _follow(client: "Client", rollout_id: str) -> "Rollout":
    told = ""
    try:
        for rollout in client.rollouts.watch(rollout_id):
            if rollout.in_hand and told != (told := _status(rollout)):
                tell(told)
    except KeyboardInterrupt:
        tell(f"\nRollout {rollout_id} goes on. `allot nodes rollouts --cancel {rollout_id}` ends it.")
        raise SystemExit(130) from None
    return rollout


def _status(rollout: "Rollout") -> str:

    from allot_protocol.base.node_ranges import fold

    parts = {"Done": rollout.done, "In hand": rollout.in_hand, "Left": rollout.left}
    nodes = "".join(f" {name}: {fold(names)}." for name, names in parts.items() if names)
    what = shlex.join(rollout.command)[:60] or "reboot"
    return printable(f"Rollout {rollout.id} ({what}): {rollout.state}. {rollout.message}".rstrip() + nodes)

"""The commands of `allot nodes`."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from allot.cli.admin import rollouts
from allot.cli.common.options import Json, connect, print_json, tell
from allot.cli.common.tables import local_time, print_table, printable
from allot.cli.parsing.declarations import Argument, CommandGroup, Option
from allot.errors import AllotError, RefusedError

if TYPE_CHECKING:
    from allot.client import Client
    from allot_protocol.models.nodes import Node, NodeEvent, NodeToken

app = CommandGroup("Show, add, drain and repair nodes.")

Names = Annotated[list[str], Argument(metavar="NODES...", help="Names, or ranges like 'gpu[01-16]'.")]
_SHOWN_EVENTS = 20


@app.default
def list_nodes(
    cluster: Annotated[str | None, Option(help="Only this cluster.")] = None,
    names: Annotated[str | None, Option("--nodes", help="Only these, as in 'gpu[01-16]'.")] = None,
    state: Annotated[str | None, Option(help="Only in this state, as in needs_human.")] = None,
    as_json: Json = False,
) -> None:
    from allot.cli.admin import node_text

    with connect() as client:
        page = client.nodes.list(cluster=cluster, names=names, state=state)
    if as_json:
        print_json(page)
    elif not page.items:
        tell("No node matches." if state else "No nodes. An admin adds one with `allot join` or `allot nodes add`.")
    else:
        rows = [node_text.row(node) for node in page.items]
        columns = [name for name in rows[0] if name not in ("MIG", "LABELS") or any(row[name] for row in rows)]
        print_table(columns, ([row[name] for name in columns] for row in rows))


@app.command("show")
def show_health(names: Names, as_json: Json = False) -> None:
    """Show nodes' labels and devices, their faults, their coming maintenance, and the history of their repairs."""
    from allot.cli.admin.node_text import headline, layout

    with connect() as client:
        nodes = _known(client, names)
        for node in [] if as_json else nodes:
            print(headline(node), *(f"  {printable(line)}" for line in layout(node)), sep="\n")
            for window in client.maintenance.list(node=node.name):
                when = f"from {local_time(window.opens_at)} to {local_time(window.closes_at)}"
                print(f"  Maintenance {when}. {window.reason}".rstrip())
            for event in reversed(client.nodes.events(node.name, _SHOWN_EVENTS).items):
                print(f"  {local_time(event.at)}  {printable(event.text)}")
    if as_json:
        _print_all(names, nodes)


@app.command()
def add(
    names: Names,
    cluster: Annotated[str | None, Option(help="The site's first by default.")] = None,
    as_json: Json = False,
) -> None:
    """Add nodes, and print the command that starts the agent of each. `allot join` does both, on the host."""

    _issue(names, lambda client, name: client.nodes.add(name, cluster=cluster), as_json)


@app.command()
def token(names: Names, as_json: Json = False) -> None:
    """Shut nodes' agents out, and print new tokens for them."""

    _issue(names, lambda client, name: client.nodes.new_token(name), as_json)


@app.command()
def rotate(names: Names) -> None:
    """Have running agents replace their own tokens. No job notices."""
    _for_each(names, lambda client, name: client.nodes.rotate_token(name), "has a new token")


@app.command()
def drain(
    names: Names,
    reason: Annotated[str, Option(help="Shown to the owners of the jobs that it stops.")] = "",
    force: Annotated[bool, Option("--force", help="Stop protected attempts too.")] = False,
    wait: Annotated[bool, Option("--wait", help="Return only when the nodes are empty.")] = False,
    as_json: Json = False,
) -> None:
    """Take no new work on nodes, and stop each attempt when its protection ends."""
    # The scheduler takes a moment to promise a time.
    _ask(
        names,
        lambda client, name: client.nodes.drain(name, reason=reason, force=force),
        lambda node, is_early: (
            (node.state == "draining" or bool(node.jobs)) and (wait or (is_early and not node.empty_by))
        ),
        as_json,
    )


@app.command()
def resume(names: Names, as_json: Json = False) -> None:
    """Lift your drain, or return nodes that need a person without verifying them. A window or a repair goes on."""
    from allot.cli.admin.node_text import headline

    with connect() as client:
        asked = {node.name: client.nodes.resume(node.name) for node in _known(client, names)}
        nodes = _settled(client, names, [*asked.values()], lambda node, is_early: is_early and node.can_be_resumed)
    answers = [asked[node.name].model_copy(update=dict(node)) for node in nodes]
    if as_json:
        _print_all(names, answers)
    else:
        print(*(printable(each.message) if each.stays_out_for else headline(each) for each in answers), sep="\n")


@app.command()
def repair(
    names: Names,
    wait: Annotated[bool, Option("--wait", help="Return when that is over, with 1 if it was in vain.")] = False,
    as_json: Json = False,
) -> None:
    """Drain nodes and verify them, whatever the limits. Those that fail get the repair steps, and the others return."""

    def last_event(name: str) -> "list[NodeEvent]":
        return client.nodes.events(name, 1).items

    def is_unsettled(node: "Node", is_early: bool) -> bool:
        if node.repair and not node.repair.gave_up:
            return wait
        # The scheduler may not have taken it up yet, or only after this node was read.
        if node.name in before and last_event(node.name) != before[node.name]:
            del before[node.name]
            return True
        return (wait or is_early) and node.name in before

    with connect() as client:
        before = {node.name: last_event(node.name) for node in _known(client, names)}
        nodes = _ask(names, lambda client, name: client.nodes.repair(name), is_unsettled, as_json)
    raise SystemExit(wait and any(node.repair for node in nodes))


@app.command()
def inject(
    names: Annotated[str, Argument(metavar="NODES")],
    fault: Annotated[
        str,
        Argument(
            help="An Xid such as 79, or ecc, remap_pending, remap_failed, missing, nvlink, throttling, "
            "foreign_process or hang. none takes all away."
        ),
    ],
    gpu: int = 0,
    fixed_by: Annotated[str, Option(metavar="reset_gpu|reboot|nothing")] = "reset_gpu",
) -> None:
    """Give a virtual GPU a fault, to try your checks and your repair steps."""
    kind, xid = ("xid", int(fault[:18])) if fault.isdecimal() else (fault, None)
    done = "is rid of its faults" if fault == "none" else "has the fault"
    _for_each([names], lambda client, name: client.nodes.inject(name, kind, gpu=gpu, xid=xid, fixed_by=fixed_by), done)


@app.command()
def remove(names: Names) -> None:
    """Remove nodes that are drained or unreachable."""
    _for_each(names, lambda client, name: client.nodes.remove(name), "is removed")


app.include(rollouts.app)


def expanded(written: list[str]) -> list[str]:
    from allot_protocol.base.node_ranges import expand

    try:
        return expand(written)
    except ValueError as error:
        raise AllotError(f"{error}.") from None


def _known(client: "Client", written: list[str]) -> list["Node"]:
    """Return all the named nodes, or fail before anything is done to any of them."""
    from allot_protocol.base.node_ranges import fold

    if len(names := expanded(written)) == 1:
        return [client.nodes.get(names[0])]
    nodes = {node.name: node for node in client.nodes.list()}
    if unknown := [name for name in names if name not in nodes]:
        raise AllotError(f"There is no node {fold(unknown)}. `allot nodes` lists them.")
    return [nodes[name] for name in names]


def _ask(
    names: list[str],
    act: Callable[["Client", str], "Node"],
    is_unsettled: Callable[["Node", bool], bool],
    as_json: bool,
) -> list["Node"]:
    from allot.cli.admin.node_text import headline

    with connect() as client:
        nodes = [act(client, node.name) for node in _known(client, names)]
        nodes = _settled(client, names, nodes, is_unsettled)
    _print_all(names, nodes) if as_json else print(*map(headline, nodes), sep="\n")
    return nodes


def _settled(
    client: "Client", names: list[str], nodes: list["Node"], is_unsettled: Callable[["Node", bool], bool]
) -> list["Node"]:
    """Read the nodes until the scheduler has acted. `is_unsettled` is also told whether under 2 s have passed."""

    deadline = time.monotonic() + 2
    while [node for node in nodes if is_unsettled(node, time.monotonic() < deadline)]:
        time.sleep(0.05 if time.monotonic() < deadline else 1)
        nodes = _known(client, names)
    return nodes


def _for_each(names: list[str], act: Callable[["Client", str], object], done: str) -> None:
    """Act on each node, even if that is refused for some, and report all refusals at the end."""

    refusals = []
    with connect() as client:
        for node in _known(client, names):
            try:
                act(client, node.name)
                print(f"{node.name} {done}.", flush=True)
            except RefusedError as refusal:
                refusals.append(str(refusal))
    if refusals:
        raise AllotError("\nallot: ".join(dict.fromkeys(refusals)))


def _issue(names: list[str], issue: Callable[["Client", str], "NodeToken"], as_json: bool) -> None:
    issued: list[NodeToken] = []
    with connect() as client:
        try:
            for name in expanded(names):
                issued.append(issue(client, name))
                if not as_json:
                    tell(f"Run this on {name}, as root. The token is shown only once.")
                    print(f"ALLOT_NODE_TOKEN={issued[-1].token} allot agent --url {client.credentials.url}", flush=True)
        finally:
            if as_json and issued:
                _print_all(names, issued)


def _print_all(written: list[str], answers: "list[Any]") -> None:
    """Print JSON: one object for one plain name, and a list for anything else."""

    from allot.transport.listing import Listing

    print_json(answers[0] if expanded(written) == written[:1] else Listing(items=answers))

"""allot nodes"""

from typing import TYPE_CHECKING, Annotated

import typer

from allot.cli.options import Json, connect, new_group, print_json, tell

if TYPE_CHECKING:
    from allot_protocol.nodes import Node

app = new_group("Show, add and drain nodes.", invoke_without_command=True)

_Name = Annotated[str, typer.Argument(metavar="NODE")]


@app.callback()
def list_nodes(
    context: typer.Context,
    cluster: Annotated[str | None, typer.Option(help="Only this cluster.")] = None,
    as_json: Json = False,
) -> None:
    if context.invoked_subcommand:
        return
    from allot.cli.tables import show, table
    from allot_protocol.nodes import Node
    from allot_protocol.paging import Page

    with connect() as api:
        page = api.call(Page[Node], "GET", "/nodes", cluster=cluster)
    if as_json:
        print_json(page)
    elif not page.items:
        tell("No nodes. An admin adds one with `allot nodes add NAME`.")
    else:
        show(table(["NODE", "CLUSTER", "STATE", "GPUS>", "IDLE>", "MODEL", "JOBS", "NOTE"], map(_row, page.items)))


@app.command()
def add(
    name: _Name,
    cluster: Annotated[str | None, typer.Option(help="The site's first by default.")] = None,
    as_json: Json = False,
) -> None:
    """Add a node, and print the command that starts its agent."""
    _issue("/nodes", {"name": name, "cluster": cluster}, as_json)


@app.command()
def token(name: _Name, as_json: Json = False) -> None:
    """Replace a node's token."""
    from allot.link import segment

    _issue(f"/nodes/{segment(name)}/token", None, as_json)


@app.command()
def drain(
    name: _Name,
    reason: Annotated[str, typer.Option(help="Shown to the owners of the jobs that it stops.")] = "",
    force: Annotated[bool, typer.Option("--force", help="Stop protected attempts too.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Return only when the node is empty.")] = False,
    as_json: Json = False,
) -> None:
    """Take no new work on a node, and stop each attempt when its protection ends."""
    import time

    from allot.link import segment
    from allot_protocol.nodes import Node

    with connect() as api:
        node = api.call(Node, "POST", f"/nodes/{segment(name)}/drain", {"reason": reason, "force": force})
        deadline = time.monotonic() + 2
        # The scheduler takes a moment to promise a time.
        while (node.state == "draining" or node.jobs) and (wait or (not node.empty_by and time.monotonic() < deadline)):
            time.sleep(0.05 if time.monotonic() < deadline else 1)
            node = api.call(Node, "GET", f"/nodes/{segment(name)}")
    print_json(node) if as_json else print(f"{node.name} is {node.state}: {_note(node)}.")


@app.command()
def resume(name: _Name, as_json: Json = False) -> None:
    """Let a drained node take work again."""
    from allot.link import segment
    from allot_protocol.nodes import Node

    with connect() as api:
        node = api.call(Node, "POST", f"/nodes/{segment(name)}/resume")
    print_json(node) if as_json else print(f"{node.name} may take work again.")


@app.command()
def remove(name: _Name) -> None:
    """Remove a node that is drained or unreachable."""
    from allot.link import segment

    with connect() as api:
        api.request("DELETE", f"/nodes/{segment(name)}")
    print(f"{name} is removed.")


def _issue(path: str, body: object, as_json: bool) -> None:
    from allot_protocol.nodes import NodeToken

    with connect() as api:
        issued = api.call(NodeToken, "POST", path, body)
    if as_json:
        print_json(issued)
    else:
        tell(f"Run this on {issued.name}, as root. The token is shown only once.")
        print(f"ALLOT_NODE_TOKEN={issued.token} allot agent --url {api.url}")


def _note(node: "Node") -> str:
    from allot.cli.tables import local_time

    notes = [
        *node.drain_reasons,
        *([f"empty by {local_time(node.empty_by)}"] if node.empty_by else []),
        *([f"GPUs {','.join(map(str, node.withheld_gpus))} are withheld"] if node.withheld_gpus else []),
    ]
    if node.state == "unreachable":
        notes.append(f"last heard {local_time(node.seen_at)}" if node.seen_at else "its agent has not joined")
    return "; ".join(notes)


def _row(node: "Node") -> list[str | None]:
    counts = [str(node.gpus), str(node.idle_gpus)]
    return [node.name, node.cluster, node.state, *counts, node.gpu_model, ",".join(node.jobs), _note(node)]

"""`client.nodes`, which lists, adds, drains and repairs the site's nodes."""

from allot.resources.base import AsyncResource, Resource
from allot.transport.blocking import blocking
from allot.transport.encoding import not_none, segment
from allot.transport.listing import Listing
from allot_protocol.models.nodes import Node, NodeEvent, NodeToken, Resumption


class AsyncNodes(AsyncResource):
    """Lists, adds, drains and repairs the site's nodes."""

    async def list(
        self, *, cluster: str | None = None, names: str | None = None, state: str | None = None
    ) -> Listing[Node]:
        """Return the nodes that meet every condition. `names` may hold ranges, as in `gpu[01-16]`."""
        return await self._link.page(Node, "/nodes", cluster=cluster, names=names, state=state)

    async def get(self, name: str) -> Node:
        """Return one node, with its state, devices and faults."""
        return await self._link.call(Node, "GET", _path(name))

    async def events(self, name: str, limit: int = 100) -> Listing[NodeEvent]:
        """Return the history of a node's faults and repairs, the newest first."""
        return await self._link.first(NodeEvent, f"{_path(name)}/events", limit)

    async def add(self, name: str, *, cluster: str | None = None) -> NodeToken:
        """Add a node, by default to the site's first cluster, and return the token for its agent."""
        return await self._link.call(NodeToken, "POST", "/nodes", {"name": name, "cluster": cluster})

    async def join(self, name: str, *, cluster: str | None = None) -> NodeToken:
        """Add a node as `allot join` does, for which a token with the scope `join` is enough."""
        return await self._link.call(NodeToken, "POST", "/nodes/join", {"name": name, "cluster": cluster})

    async def remove(self, name: str) -> None:
        """Remove a node that is drained or unreachable."""
        await self._link.request("DELETE", _path(name))

    async def new_token(self, name: str) -> NodeToken:
        """Shut a node's agent out, and return a new token for it."""
        return await self._link.call(NodeToken, "POST", f"{_path(name)}/token")

    async def rotate_token(self, name: str) -> None:
        """Have a running agent replace its own token, which disturbs no job."""
        await self._link.request("POST", f"{_path(name)}/rotate")

    async def drain(self, name: str, *, reason: str = "", force: bool = False) -> Node:
        """Start no new work on a node, and stop each attempt when its protection ends, or with `force` at once."""
        return await self._link.call(Node, "POST", f"{_path(name)}/drain", {"reason": reason, "force": force})

    async def resume(self, name: str) -> Resumption:
        """Lift an admin's drain, or return a node that needs a person. The answer says what still keeps it out."""
        return await self._link.call(Resumption, "POST", f"{_path(name)}/resume")

    async def repair(self, name: str) -> Node:
        """Drain a node and verify it. If that fails, the site's repair steps follow."""
        return await self._link.call(Node, "POST", f"{_path(name)}/repair")

    async def inject(
        self, name: str, fault: str, *, gpu: int = 0, xid: int | None = None, fixed_by: str = "reset_gpu"
    ) -> None:
        """Give a virtual GPU a fault, to try the site's checks. The fault `none` takes all away."""
        body = not_none({"fault": fault, "xid": xid, "gpu": gpu, "fixed_by": fixed_by})
        await self._link.request("POST", f"{_path(name)}/inject", body)


class Nodes(Resource):
    """Lists, adds, drains and repairs the site's nodes."""

    list = blocking(AsyncNodes.list)
    get = blocking(AsyncNodes.get)
    events = blocking(AsyncNodes.events)
    add = blocking(AsyncNodes.add)
    join = blocking(AsyncNodes.join)
    remove = blocking(AsyncNodes.remove)
    new_token = blocking(AsyncNodes.new_token)
    rotate_token = blocking(AsyncNodes.rotate_token)
    drain = blocking(AsyncNodes.drain)
    resume = blocking(AsyncNodes.resume)
    repair = blocking(AsyncNodes.repair)
    inject = blocking(AsyncNodes.inject)


def _path(name: str) -> str:
    return f"/nodes/{segment(name)}"

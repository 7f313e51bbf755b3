"""`client.rollouts`, which takes a command or a reboot through many nodes, a few at a time."""

from collections.abc import AsyncIterator, Sequence

from allot.resources.base import AsyncResource, Duration, Resource
from allot.transport.blocking import blocking, iterating
from allot.transport.encoding import segment
from allot.transport.listing import Listing
from allot.transport.polling import poll
from allot_protocol.models.maintenance import Rollout


class AsyncRollouts(AsyncResource):
    """Takes a command or a reboot through many nodes, a few at a time."""

    async def start(
        self,
        command: Sequence[str] | None = None,
        *,
        nodes: Sequence[str] = (),
        cluster: str | None = None,
        reboot: bool = False,
        at_once: int = 1,
        timeout: Duration = "30m",
        takes_drained: bool = False,
    ) -> Rollout:
        """Drain each node, run the command as root, verify the node and return it. The first failure halts that."""
        what = {"command": command, "nodes": nodes, "cluster": cluster, "reboot": reboot}
        how = {"at_once": at_once, "timeout": timeout, "takes_drained": takes_drained}
        return await self._link.call(Rollout, "POST", "/rollouts", {**what, **how})

    async def get(self, rollout_id: str) -> Rollout:
        """Return a rollout, with the nodes that are done, in hand and left."""
        return await self._link.call(Rollout, "GET", f"/rollouts/{segment(rollout_id)}")

    async def list(self, limit: int = 20) -> Listing[Rollout]:
        """Return the latest rollouts, the newest first."""
        return await self._link.first(Rollout, "/rollouts", limit)

    def watch(self, rollout_id: str) -> AsyncIterator[Rollout]:
        """Yield a rollout again and again, until it has ended and has no node in hand."""
        return poll(self._link, lambda: self.get(rollout_id), lambda each: each.state != "running" and not each.in_hand)

    async def cancel(self, rollout_id: str) -> Rollout:
        """Let a rollout take no more nodes."""
        return await self._link.call(Rollout, "POST", f"/rollouts/{segment(rollout_id)}/cancel")


class Rollouts(Resource):
    """Takes a command or a reboot through many nodes, a few at a time."""

    start = blocking(AsyncRollouts.start)
    get = blocking(AsyncRollouts.get)
    list = blocking(AsyncRollouts.list)
    watch = iterating(AsyncRollouts.watch)
    cancel = blocking(AsyncRollouts.cancel)

"""`client.maintenance`, which plans and cancels maintenance windows."""

from collections.abc import Sequence
from datetime import datetime

from allot.resources.base import AsyncResource, Duration, Resource, Time
from allot.transport.blocking import blocking
from allot.transport.encoding import as_json, segment
from allot.transport.listing import Listing
from allot_protocol.models.maintenance import Occurrence, Window, WindowCancellation


class AsyncMaintenance(AsyncResource):
    """Plans and cancels maintenance windows."""

    async def list(self, *, node: str | None = None) -> Listing[Window]:
        """Return the windows that are open or will open, for all nodes or for one."""
        return await self._link.page(Window, "/maintenance", node=node)

    async def add(
        self,
        length: Duration,
        *,
        nodes: Sequence[str] = (),
        cluster: str | None = None,
        at: Time | None = None,
        repeat: str | None = None,
        zone: str | None = None,
        reason: str = "",
    ) -> Window:
        """Plan a window for some nodes or a whole cluster. It opens `at` one time, or by the cron line `repeat`."""
        when = {"at": at, "repeat": repeat, "zone": zone, "length": length}
        return await self._link.call(
            Window, "POST", "/maintenance", {**when, "nodes": nodes, "cluster": cluster, "reason": reason}
        )

    async def occurrences(self, window_id: str, limit: int = 10) -> Listing[Occurrence]:
        """Return the next times at which a window opens, with those that are cancelled."""
        return await self._link.page(Occurrence, f"{_path(window_id)}/occurrences", limit=limit)

    async def cancel(self, window_id: str, *, opens_at: datetime | None = None) -> None:
        """Cancel a window with all its repeats, or only the occurrence that `opens_at` that time."""
        await self._link.request("DELETE", _path(window_id, opens_at))

    async def dry_run_cancel(self, window_id: str, *, opens_at: datetime | None = None) -> WindowCancellation:
        """Say what `cancel` would do. Nothing is changed."""
        return await self._link.call(WindowCancellation, "DELETE", _path(window_id, opens_at), dry_run=True)


class Maintenance(Resource):
    """Plans and cancels maintenance windows."""

    list = blocking(AsyncMaintenance.list)
    add = blocking(AsyncMaintenance.add)
    occurrences = blocking(AsyncMaintenance.occurrences)
    cancel = blocking(AsyncMaintenance.cancel)
    dry_run_cancel = blocking(AsyncMaintenance.dry_run_cancel)


def _path(window_id: str, opens_at: datetime | None = None) -> str:
    return f"/maintenance/{segment(window_id)}" + (f"/occurrences/{segment(as_json(opens_at))}" if opens_at else "")

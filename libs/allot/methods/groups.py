"""The client's methods for sweeps, each of which becomes a group of jobs."""

from collections.abc import AsyncIterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack

from allot.errors import AllotError
from allot.methods.specs import SpecMethods
from allot.transport.encoding import segment
from allot.transport.listing import Listing
from allot.transport.polling import last_of, poll
from allot_protocol.views.groups import Group

if TYPE_CHECKING:
    from allot.option_types import JobOptions


class GroupMethods(SpecMethods):
    """Submits, follows, cancels and retries groups of jobs."""

    async def sweep(
        self,
        command: Sequence[str],
        *,
        grid: Mapping[str, Sequence[object]] | None = None,
        rows: Sequence[Mapping[str, object]] = (),
        limit: int | None = None,
        idempotency_key: str | None = None,
        **options: "Unpack[JobOptions]",
    ) -> Group:
        """Submit a job for each row and each combination in the grid. `{name}` in the command is a parameter."""
        columns = list(rows[0]) if rows else []
        if odd := [number for number, row in enumerate(rows) if row.keys() != set(columns)]:
            raise AllotError(f"Row {odd[0]} has other parameters than the first. Give all rows the same.")
        table = {"grid": grid or {}, "columns": columns, "rows": [[row[name] for name in columns] for row in rows]}
        sweep = {**table, "limit": limit, "job": await self._spec(command, options)}
        return await self.submit_sweep(sweep, idempotency_key=idempotency_key)

    async def submit_sweep(self, sweep: Mapping[str, Any], *, idempotency_key: str | None = None) -> Group:
        """Submit the fields of `POST /v1/groups` as they are."""
        return await self._link.call(Group, "POST", "/groups", sweep, key=idempotency_key and segment(idempotency_key))

    async def group(self, group_id: str) -> Group:
        """Return a group, with how many of its members are in each state."""
        return await self._link.call(Group, "GET", f"/groups/{segment(group_id)}")

    def groups(self, *, owner: str | None = None) -> AsyncIterator[Group]:
        """Yield everyone's groups or one person's, the newest first."""
        return self._link.every(Group, "/groups", owner=owner)

    async def newest_groups(self, limit: int, *, owner: str | None = None) -> Listing[Group]:
        """Return at most `limit` groups, the newest first."""
        return await self._link.first(Group, "/groups", limit, owner=owner)

    def watch_group(self, group_id: str, *, timeout: float | None = None) -> AsyncIterator[Group]:
        """Yield a group again and again, until all its members have ended or `timeout` seconds have passed."""
        return poll(self._link, lambda: self.group(group_id), lambda group: group.ended, timeout)

    async def wait_for_group(self, group_id: str, *, timeout: float | None = None) -> Group:
        """Return a group once all its members have ended. Raises `TimeoutError` after `timeout` seconds."""
        if not (group := await last_of(self.watch_group(group_id, timeout=timeout))).ended:
            raise TimeoutError(f"Group {group.id} is still {group.state}.")
        return group

    async def set_group_limit(self, group_id: str, limit: int | None) -> Group:
        """Change how many of a group's members may be in line or running at once. None lifts the limit."""
        return await self._link.call(Group, "PATCH", f"/groups/{segment(group_id)}", {"limit": limit})

    async def hold_group(self, group_id: str) -> Group:
        """Keep each member of a group from starting another attempt until it is released."""
        return await self._link.call(Group, "POST", f"/groups/{segment(group_id)}/hold")

    async def release_group(self, group_id: str) -> Group:
        """Let the held members of a group start."""
        return await self._link.call(Group, "POST", f"/groups/{segment(group_id)}/release")

    async def cancel_group(self, group_id: str, *, force: bool = False) -> Group:
        """Cancel all members of a group. `force` lets an admin break their protection."""
        return await self._link.call(Group, "POST", f"/groups/{segment(group_id)}/cancel", {"force": force})

    async def retry_group(self, group_id: str, *, cancelled: bool = False, from_scratch: bool = False) -> Group:
        """Submit a group's failed members again, and with `cancelled` the cancelled ones too."""
        asked = {"cancelled": cancelled, "from_scratch": from_scratch}
        return await self._link.call(Group, "POST", f"/groups/{segment(group_id)}/retry", asked)

"""`client.budgets`, which reads and edits the budget tree."""

from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, TypedDict, Unpack

from allot.resources.base import AsyncResource, Resource, Time
from allot.transport.blocking import blocking, iterating
from allot.transport.encoding import not_none, segment
from allot.transport.listing import Listing
from allot.transport.polling import poll
from allot_protocol.models.budget_edits import DatedEdit, EditResult, Revision
from allot_protocol.models.budget_files import TreeFile
from allot_protocol.models.budgets import Budgets
from allot_protocol.models.previews import Preview


class EditOptions(TypedDict, total=False):
    """What any edit of the budget tree may be given."""

    version: int | None
    """Refuse the edit unless the tree is at this version. By default it is read just before."""
    note: str
    move_jobs: Mapping[str, str]
    """The leaves whose jobs are to be charged to another, by their paths."""
    since: Time | None
    until: Time | None
    """When the edit is undone."""
    dry_run: bool
    """Only list the differences."""
    preview: bool
    """Only begin a simulation of the consequences."""


class AsyncBudgetTree(AsyncResource):
    """Reads and edits the budget tree."""

    async def standings(self, *, cluster: str | None = None, all_clusters: bool = False) -> Budgets:
        """Return each budget with its share, use and standing in one cluster, by default the site's first.

        With `all_clusters`, the others are in `other_clusters`.
        """
        return await self._link.call(Budgets, "GET", "/budgets", cluster=cluster, all_clusters=all_clusters)

    async def export(self) -> TreeFile:
        """Return the tree in the form of a budgets file."""
        return await self._link.call(TreeFile, "GET", "/budgets/tree")

    async def history(self, limit: int = 20) -> Listing[Revision]:
        """Return the latest edits, the newest first."""
        return await self._link.first(Revision, "/budgets/edits", limit)

    async def version(self) -> int:
        """Return the tree's version, which each edit raises by one."""
        return (await self.history(1)).items[0].version

    async def edit(self, changes: Sequence[Mapping[str, Any]], **terms: Unpack[EditOptions]) -> EditResult:
        """Make some changes as one edit. Each is like `{"op": "set_share", "path": "vision", "share": 2}`."""
        return await self._edit("POST", "/budgets/edits", {"changes": changes}, terms)

    async def apply(self, budgets: Sequence[Mapping[str, Any]], **terms: Unpack[EditOptions]) -> EditResult:
        """Make the tree equal to the `budgets` of a file. Those that it leaves out are archived."""
        return await self._edit("PUT", "/budgets/tree", {"budgets": budgets}, terms)

    async def revert(
        self, version: int, *, note: str = "", move_jobs: Mapping[str, str] | None = None, preview: bool = False
    ) -> EditResult:
        """Undo the edit that made this version, and keep the later ones."""
        path, body = f"/budgets/edits/{segment(version)}/revert", {"note": note, "move_jobs": move_jobs or {}}
        return await self._link.call(EditResult, "POST", path, body, preview=preview)

    async def dated_edits(self, limit: int = 20) -> Listing[DatedEdit]:
        """Return the edits that were given `since` or `until`, the newest first."""
        return await self._link.first(DatedEdit, "/budgets/dated-edits", limit)

    async def cancel_dated_edit(self, edit_id: str | int) -> DatedEdit:
        """Call off a dated edit. One that has begun is undone now."""
        return await self._link.call(DatedEdit, "POST", f"/budgets/dated-edits/{segment(edit_id)}/cancel")

    async def prolong_dated_edit(self, edit_id: str | int, until: Time | None) -> DatedEdit:
        """Move the end of a dated edit. With None it is never undone."""
        return await self._link.call(DatedEdit, "PATCH", f"/budgets/dated-edits/{segment(edit_id)}", {"until": until})

    async def preview(self, preview_id: str) -> Preview:
        """Return the simulation that an edit with `preview=True` began. It has `effects` once it is done."""
        return await self._link.call(Preview, "GET", f"/budgets/previews/{segment(preview_id)}")

    def watch_preview(self, preview_id: str) -> AsyncIterator[Preview]:
        """Yield a preview again and again, until it is done or has failed."""
        return poll(
            self._link,
            lambda: self.preview(preview_id),
            lambda each: each.state not in ("pending", "running"),
            longest_pause=0.2,
        )

    async def _edit(self, method: str, path: str, what: dict[str, Any], terms: EditOptions) -> EditResult:
        body = what | not_none(terms)
        query = {name: body.pop(name, None) or None for name in ("dry_run", "preview")}
        if "version" not in body:
            body["version"] = await self.version()
        return await self._link.call(EditResult, method, path, body, **query)


class BudgetTree(Resource):
    """Reads and edits the budget tree."""

    standings = blocking(AsyncBudgetTree.standings)
    export = blocking(AsyncBudgetTree.export)
    history = blocking(AsyncBudgetTree.history)
    version = blocking(AsyncBudgetTree.version)
    edit = blocking(AsyncBudgetTree.edit)
    apply = blocking(AsyncBudgetTree.apply)
    revert = blocking(AsyncBudgetTree.revert)
    dated_edits = blocking(AsyncBudgetTree.dated_edits)
    cancel_dated_edit = blocking(AsyncBudgetTree.cancel_dated_edit)
    prolong_dated_edit = blocking(AsyncBudgetTree.prolong_dated_edit)
    preview = blocking(AsyncBudgetTree.preview)
    watch_preview = iterating(AsyncBudgetTree.watch_preview)

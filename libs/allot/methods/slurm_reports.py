"""The client's methods that read jobs, nodes and accounts in Slurm's terms."""

from collections.abc import AsyncIterator, Sequence
from typing import TYPE_CHECKING, TypedDict, Unpack

from allot.methods.specs import SpecMethods
from allot.transport.listing import Listing

if TYPE_CHECKING:
    from allot_protocol.views.slurm_reports import Associations, JobPage, SlurmNode


class SlurmJobFilters(TypedDict, total=False):
    """The conditions that a listed job must all meet. Each sequence holds the values that will do."""

    user: Sequence[str]
    """Names or Unix accounts."""
    me: bool
    """Count the caller among those users."""
    login: str | None
    """A name that stands for the caller among those users, unless it is someone's."""
    name: Sequence[str]
    partition: Sequence[str]
    account: Sequence[str]
    qos: Sequence[str]
    since: int | None
    """Also list the jobs that have ended since this Unix time."""
    ended_within: int | None
    """Also list the jobs that have ended in this many seconds before now."""
    until: int | None
    """List no job that was submitted after this Unix time."""
    details: bool
    """Add commands, paths, comments, lists of nodes and dependencies."""


class SlurmReportMethods(SpecMethods):
    """Reads what squeue, sacct, sinfo, sshare and sacctmgr show."""

    async def slurm_jobs(self, ids: Sequence[str] = (), **filters: Unpack[SlurmJobFilters]) -> "AsyncIterator[JobPage]":
        """Yield the pages of all jobs that meet the filters, and have not ended unless a filter asks for those.

        An id names a job, a whole array, or a member of one, as in `123_4`.
        """
        from allot_protocol.views.slurm_reports import MOST_IDS, JobPage

        for start in range(0, len(ids) or 1, MOST_IDS):
            some, cursor = list(ids[start : start + MOST_IDS]), None
            while True:
                yield (page := await self._link.call(JobPage, "GET", "/slurm/jobs", job=some, cursor=cursor, **filters))
                if (cursor := page.next) is None:
                    break

    async def slurm_nodes(self) -> "Listing[SlurmNode]":
        """Return all nodes, with their states in Slurm's words and what their jobs hold of them."""
        from allot_protocol.views.slurm_reports import SlurmNode

        return await self._link.page(SlurmNode, "/slurm/nodes")

    async def slurm_associations(self, *, usage: bool = False) -> "Associations":
        """Return the accounts and their users, and with `usage` also their standings and their use."""
        from allot_protocol.views.slurm_reports import Associations

        return await self._link.call(Associations, "GET", "/slurm/associations", usage=usage)

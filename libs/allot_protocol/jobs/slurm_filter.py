"""Defines the request that lists jobs for squeue and sacct."""

from typing import Annotated

from pydantic import Field

from allot_protocol.base.fields import Label
from allot_protocol.base.paging import QueryInput
from allot_protocol.views.slurm_reports import LARGEST_PAGE, MOST_IDS

_Names = Annotated[list[Label], Field(max_length=100)]
_Time = Annotated[int, Field(ge=0, le=2**40)]


class SlurmJobFilter(QueryInput):
    """Chooses the jobs that meet every given condition. Repeat a condition to allow several values."""

    job: list[Annotated[str, Field(pattern="^[0-9]{1,18}(_[0-9]{1,9})?$")]] = Field([], max_length=MOST_IDS)
    """The id of a job, of a whole array, or of a member of one, as in 123_4."""
    user: _Names = []
    """The name or the Unix account of the jobs' owner."""
    me: bool = False
    """Count the caller among those users."""
    login: Label | None = None
    """The caller's login on their own machine. Among the users it stands for the caller, unless it is someone's."""
    name: _Names = []
    """The jobs' name."""
    partition: _Names = []
    """A partition that the jobs asked for."""
    account: _Names = []
    """The account that pays for the jobs."""
    qos: _Names = []
    """The jobs' quality of service."""
    since: _Time | None = None
    """Also list the jobs that have ended since this Unix time."""
    ended_within: _Time | None = None
    """Also list the jobs that have ended in this many seconds before now."""
    until: _Time | None = None
    """List no job that was submitted after this Unix time."""
    details: bool = False
    """Add commands, paths, comments, lists of nodes and dependencies, which makes a long list slower."""
    limit: int = Field(LARGEST_PAGE, ge=1, le=LARGEST_PAGE)
    """The most jobs to look at for one page."""
    cursor: str | None = Field(None, pattern="^([0-9]{1,18}-)?[0-9]{1,18}$")
    """The `next` of the page before. Leave it out for the first page."""

"""A group of jobs as the API shows it."""

from datetime import datetime

from allot_protocol.views.base import View


def is_group(written_id: str) -> bool:
    """Tell a group's id, such as `g12`, from a job's, which is a number."""
    return written_id.startswith("g")


class Group(View):
    """The jobs that were submitted together as one sweep."""

    id: str
    """The group's id, such as g12."""
    name: str | None
    """The name that its jobs were submitted with."""
    owner: str
    """The user who submitted it."""
    state: str
    """It is queued or running while any member is. Then it is failed if any failed, else cancelled if any was, else
    succeeded."""
    size: int
    """The number of its members."""
    limit: int | None
    """The most members that may be in line or running at once."""
    states: dict[str, int]
    """How many members are in each state. One that was tried again counts by its latest job."""
    submitted_at: datetime
    """When it was submitted."""

    @property
    def ended(self) -> bool:
        return self.state not in ("queued", "running")

    @property
    def summary(self) -> str:
        return ", ".join(f"{jobs:,} {state}" for state, jobs in self.states.items())

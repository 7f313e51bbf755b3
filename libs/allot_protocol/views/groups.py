"""A group of jobs as the API shows it."""

from datetime import datetime

from allot_protocol.views.base import View


def is_group(written_id: str) -> bool:
    """Tell a group's id, such as `g12`, from a job's, which is a number."""
    return written_id.startswith("g")


class Group(View):
    """The jobs that were submitted together as one sweep."""

    id: str
    name: str | None
    owner: str
    state: str
    """queued or running while any member is; then failed if any failed, else cancelled if any was, else succeeded."""
    size: int
    limit: int | None
    states: dict[str, int]
    """How many members are in each. One that was tried again counts by its latest job."""
    submitted_at: datetime

    @property
    def ended(self) -> bool:
        return self.state not in ("queued", "running")

    @property
    def summary(self) -> str:
        return ", ".join(f"{jobs:,} {state}" for state, jobs in self.states.items())

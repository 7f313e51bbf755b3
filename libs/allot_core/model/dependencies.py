"""What a job may wait for before it is queued: the start or the end of other jobs and groups."""

from enum import StrEnum
from typing import NamedTuple

GROUP_MARK = "g"
"""A group's id begins with this, and no job's does."""


class When(StrEnum):
    """The event in the life of another job that a dependency waits for."""

    SUCCESS = "success"
    FAILURE = "failure"
    NO_SUCCESS = "no_success"
    """It has failed or was cancelled."""
    END = "end"
    START = "start"
    """It has started, or has ended without doing so. A group has once all its members have."""
    SINGLETON = "singleton"
    """The earlier jobs of the same owner and name have ended. While it is awaited, the id names one of those."""


class Dependency(NamedTuple):
    """A job, group or barrier that must start or end in a certain way before the waiting job may run."""

    id: str
    when: When
    clause: int = 0
    """Dependencies with the same number are alternatives, of which one is enough. With 0 it has no alternative."""
    delay: int = 0
    """How long after the start the dependency is met."""
    due: int | None = None
    """When that delay ends. It is set once the start is known."""

    @property
    def subject(self) -> str:
        return f"{'group' if self.id.startswith(GROUP_MARK) else 'job'} {self.id}"

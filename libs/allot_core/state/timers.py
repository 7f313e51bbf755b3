"""The core's timers, which say when each attempt, node or job must next be reviewed."""

import heapq
import itertools
from collections.abc import Iterator
from enum import Enum, auto

from allot_core.model.groups import Barrier
from allot_core.model.jobs import Attempt, Itinerary, Job
from allot_core.model.nodes import Node


class SiteTimer(Enum):
    """A timer that belongs to the whole site, and not to one attempt, node or job."""

    UPKEEP = auto()
    WINDOWS = auto()
    CALENDARS = auto()
    BOOKINGS = auto()


Subject = Attempt | Node | Job | Barrier | Itinerary | SiteTimer

_SPARE_ALARMS = 256


class Timers:
    """A heap of timers, with at most one for each subject."""

    def __init__(self) -> None:
        self._heap: list[tuple[int, int, Subject]] = []
        self._live: dict[Subject, int] = {}
        self._serial = itertools.count()

    def set(self, subject: Subject, time: int | None) -> None:
        """Sets or replaces the subject's timer. A time of None cancels it."""
        if time is None:
            self._live.pop(subject, None)
        elif self._live.get(subject) != time:
            self._live[subject] = time
            heapq.heappush(self._heap, (time, next(self._serial), subject))
            # A replaced alarm keeps its subject in memory, perhaps for hours.
            if len(self._heap) > 2 * len(self._live) + _SPARE_ALARMS:
                self._heap = [alarm for alarm in self._heap if self._live.get(alarm[2]) == alarm[0]]
                heapq.heapify(self._heap)

    def next_at(self) -> int | None:
        """Returns the time of the earliest timer, if there is any."""
        while self._heap and self._live.get(self._heap[0][2]) != self._heap[0][0]:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else None

    def due(self, now: int) -> Iterator[Subject]:
        """Yields and removes each subject whose time has come, including those that are set meanwhile."""
        while (time := self.next_at()) is not None and time <= now:
            subject = heapq.heappop(self._heap)[2]
            del self._live[subject]
            yield subject

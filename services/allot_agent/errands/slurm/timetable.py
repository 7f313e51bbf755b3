"""Decides when a Slurm job gets the warning that `--signal` asks for, and when its stop signal.

It has no I/O and no clock. Times are in milliseconds.
"""

from enum import Enum

_WARNED_OF = ("preempted", "drained")
_LONGEST_LAST_STAGE = 5000
"""Where the grace is too short for the lead, at most this much of it is kept for the stop signal."""
_TIME_TO_START = 30_000
"""A warning that is due before the job has begun would kill it before it has a handler, so it comes this late."""


class Due(Enum):
    """The two things that are ever due."""

    WARNING = "warning"
    STOP = "stop"


class Timetable:
    """Holds one attempt's deadlines. `lead` is how long before its end it wants a warning, if it wants one."""

    def __init__(self, started_at: int, lead: int | None) -> None:
        self._started_at, self._lead = started_at, lead
        self._limit: int | None = None
        self._stop_began_at: int | None = None
        self._due: dict[Due, int] = {}
        self._is_warned = self._is_stopped = False

    @property
    def next_time(self) -> int | None:
        return min(self._due.values(), default=None)

    def set_limit(self, limit: int | None, now: int) -> None:
        """Takes in the time limit. One that is raised after its warning brings another warning."""
        if self._lead is None or limit == self._limit or self._stop_began_at is not None:
            return
        self._limit = limit
        self._due.pop(Due.WARNING, None)
        if limit is None:
            self._is_warned = False
            return
        at = self._started_at + (limit - self._lead if limit > self._lead else min(_TIME_TO_START, limit // 2))
        if at > now or not self._is_warned:
            self._is_warned, self._due[Due.WARNING] = False, at

    def stop(self, cause: str | None, kill_at: int, now: int) -> None:
        """Takes in a stop. It may be told again with another cause, or with an earlier end."""
        if self._is_stopped:
            return
        if self._stop_began_at is None:
            self._stop_began_at = now
        if self._lead is None or cause not in _WARNED_OF:
            # A warning with no lead falls due together with the time limit's stop.
            is_owed = self._lead == 0 and cause == "time_limit" and not self._is_warned
            self._due = ({Due.WARNING: now} if is_owed else {}) | {Due.STOP: now}
            return
        grace = kill_at - self._stop_began_at
        lead = min(self._lead, grace - min(_LONGEST_LAST_STAGE, grace // 6))
        self._due = ({} if self._is_warned else {Due.WARNING: now}) | {Due.STOP: self._stop_began_at + lead}

    def take_due(self, now: int) -> list[Due]:
        """Returns what is to be sent now, in order, and counts it as sent."""
        due = [each for each in Due if self._due.get(each, now + 1) <= now]
        for each in due:
            del self._due[each]
        self._is_warned |= Due.WARNING in due
        self._is_stopped |= Due.STOP in due
        return due

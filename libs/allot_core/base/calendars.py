"""A budget's working week, in its own time zone."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from allot_core.base.policy import DAY, SECOND


@dataclass(frozen=True, slots=True)
class Calendar:
    zone: ZoneInfo
    opens: time = time(9)
    closes: time = time(18)
    """The next day, unless it is after `opens`."""
    weekend: frozenset[int] = frozenset((5, 6))
    """Monday is 0."""
    holidays: frozenset[date] = frozenset()
    boost: float = 3
    """What an office hour weighs against any other."""

    def office_hours(self, since: int, until: int) -> list[tuple[int, int]]:
        """By the clock on the wall, so a day on which that is changed may have an hour more or less."""
        first, hours = datetime.fromtimestamp(since // SECOND, UTC).date() - timedelta(days=2), []
        for day in (first + timedelta(days=days) for days in range((until - since) // DAY + 5)):
            if day.weekday() not in self.weekend and day not in self.holidays:
                opens = self._moment(day, self.opens)
                closes = self._moment(day + timedelta(days=self.closes <= self.opens), self.closes)
                if max(opens, since) < min(closes, until):
                    hours.append((max(opens, since), min(closes, until)))
        return hours

    def _moment(self, day: date, on_the_wall: time) -> int:
        """A time that the clocks skip or repeat has two readings, and this is the later."""
        wall = datetime.combine(day, on_the_wall, self.zone)
        return round(max(wall.timestamp(), wall.replace(fold=1).timestamp())) * SECOND

"""A budget's working week, in its own time zone."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from allot_core.base.policy import DAY, SECOND


@dataclass(frozen=True, slots=True)
class Calendar:
    """The office hours of a budget's people, during which its share weighs more."""

    zone: ZoneInfo
    opens: time = time(9)
    closes: time = time(18)
    """The end of the office day. It falls on the next day unless it is after `opens`."""
    weekend: frozenset[int] = frozenset((5, 6))
    """The days of the week without office hours, with Monday as 0."""
    holidays: frozenset[date] = frozenset()
    boost: float = 3
    """How many times as much an office hour weighs as any other hour."""

    def office_hours(self, since: int, until: int) -> list[tuple[int, int]]:
        """Returns the office hours within a period, as pairs of start and end.

        They follow local time, so a day on which the clocks change may have an hour more or less.
        """
        first, hours = datetime.fromtimestamp(since // SECOND, UTC).date() - timedelta(days=2), []
        for day in (first + timedelta(days=days) for days in range((until - since) // DAY + 5)):
            if day.weekday() not in self.weekend and day not in self.holidays:
                opens = self._moment(day, self.opens)
                closes = self._moment(day + timedelta(days=self.closes <= self.opens), self.closes)
                if max(opens, since) < min(closes, until):
                    hours.append((max(opens, since), min(closes, until)))
        return hours

    def _moment(self, day: date, on_the_wall: time) -> int:
        """Converts a local time. One that the clocks skip or repeat has two readings, and this returns the later."""
        wall = datetime.combine(day, on_the_wall, self.zone)
        return round(max(wall.timestamp(), wall.replace(fold=1).timestamp())) * SECOND

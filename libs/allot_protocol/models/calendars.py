"""Defines a budget's working week, as a file or an edit gives it."""

import re
from datetime import date, time
from typing import Annotated
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field

from allot_core.api.model import Calendar
from allot_protocol.base.fields import Input, Label, Number
from allot_protocol.models.maintenance import Zone

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_HOURS = re.compile(r"([01]?[0-9]|2[0-4])(?::([0-5][0-9]))?\s*[-\N{EN DASH}]\s*([01]?[0-9]|2[0-4])(?::([0-5][0-9]))?")


def _a_day(written: str) -> str:
    if len(written) < 3 or not (day := next((day for day in _DAYS if day.startswith(written.lower())), None)):
        raise ValueError(f"{written[:40]!r} is not a day of the week: write it like fri or Friday")
    return day[:3]


def _office_hours(written: str) -> str:
    if not (found := _HOURS.fullmatch(written.strip())):
        raise ValueError(f"{written[:40]!r} is not a span of the day: write it like 09:00-18:00")
    return "{:02}:{:02}-{:02}:{:02}".format(*map(int, found.groups("0")))


class CalendarSpec(Input):
    """A working week. A budget's share is shifted towards its office hours."""

    zone: Zone
    """The time zone, such as Europe/Berlin."""
    hours: Annotated[Label, AfterValidator(_office_hours)] = "09:00-18:00"
    """The office hours, written like 09:00-18:00."""
    weekend: list[Annotated[Label, AfterValidator(_a_day)]] = Field(["sat", "sun"], max_length=6)
    """The days of the week that have no office hours."""
    holidays: list[date] = Field([], max_length=1000)
    """The dates that have no office hours."""
    boost: Number = Field(3, ge=1, le=100)
    """The weight of an office hour against any other hour."""

    def as_calendar(self) -> Calendar:
        opens, closes = (time(int(each[:2]) % 24, int(each[3:])) for each in self.hours.split("-"))
        weekend = frozenset(number for number, day in enumerate(_DAYS) if day[:3] in self.weekend)
        return Calendar(ZoneInfo(self.zone), opens, closes, weekend, frozenset(self.holidays), self.boost)

    def __str__(self) -> str:
        weekend = f"weekend {' '.join(self.weekend)}" if self.weekend else "no weekend"
        holidays = [f"holidays {' '.join(map(str, self.holidays))}"] if self.holidays else []
        return ", ".join([f"{self.hours} {self.zone}", weekend, *holidays, f"boost {self.boost:.12g}"])

    @classmethod
    def of(cls, calendar: Calendar) -> "CalendarSpec":
        return cls(
            zone=calendar.zone.key,
            hours=f"{calendar.opens:%H:%M}-{calendar.closes:%H:%M}",
            weekend=[_DAYS[number] for number in sorted(calendar.weekend)],
            holidays=sorted(calendar.holidays),
            boost=calendar.boost,
        )

"""Parses dates and times in the forms that spreadsheets and grid operators write them in."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?P<name>{'|'.join(_MONTHS)})[a-z]{{0,6}}\.?"
_YEAR, _DAY = r"(?P<year>\d{4}|\d\d)", r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}\.?,? )?"
_DATES = (
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    r"(?P<year>20\d\d)(?P<month>[01]\d)(?P<day>[0-3]\d)",
    rf"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?{_YEAR}",
    rf"(?P<one>\d\d?)[-/](?P<other>\d\d?)[-/]{_YEAR}",
    rf"{_DAY}\.?[- ]?{_MONTH},?[- ]?{_YEAR}",
    rf"{_MONTH} {_DAY},? {_YEAR}",
)
_CLOCK = (
    r"(?P<hour>\d\d?)(?:[:.]?(?P<minute>[0-5]\d)(?:[:.]?(?P<second>[0-5]\d)(?:[.,]\d+)?)?)? ?(?P<half>[ap]\.?m\.?)?"
)
_OFFSET = r"(?P<sign>[-+])(?P<hours>[01]?\d)(?::?(?P<minutes>[0-5]\d))?"
_ZONE = rf" ?\(?(?P<zone>[a-z]{{1,5}})?(?:{_OFFSET})?\)?"
_FORMS = [re.compile(rf"{_WEEKDAY}{date}(?:(?:t|,? |, ?| at ){_CLOCK}{_ZONE})?", re.ASCII) for date in _DATES]
_UNIX = re.compile(r"([1-4][0-9]{9})(?:000|\.0+)?")
_UNIVERSAL = ("z", "utc", "gmt")
_PAIRS = {"cet/cest": "Europe/Brussels", "eet/eest": "Europe/Athens", "wet/west": "Europe/Lisbon"}

CLOCK_ALONE = re.compile(r"\d\d?:\d\d(:\d\d)? ?([ap]m)?( ?- ?\d\d?:\d\d)?", re.IGNORECASE)


class ParsedTime(NamedTuple):
    """A date and time as a cell gave it, which may still lack its zone or be ambiguous."""

    year: int
    month: int
    day: int
    may_swap: bool
    """The date is like 01/02/2026, and was read with the day first."""
    clock: timedelta | None
    zone: tzinfo | None
    abbreviation: str | None
    """A zone's abbreviation such as CEST, which stands for different zones in different places."""

    def on_the_wall(self, *, month_first: bool) -> datetime:
        """Returns the time without a zone. Raises `ValueError` for a day that no calendar has."""
        month, day = (self.day, self.month) if self.may_swap and month_first else (self.month, self.day)
        return datetime(self.year, month, day) + (self.clock or timedelta())  # noqa: DTZ001


def read_time(cell: str) -> ParsedTime | None:
    """Parses a cell, or returns None. A span such as `01.01.2026 00:00 - 01.01.2026 01:00` gives its start."""
    text = " ".join(cell[:100].lower().replace("\N{EN DASH}", "-").split())
    if unix := _UNIX.fullmatch(text):
        text = datetime.fromtimestamp(int(unix[1]), UTC).isoformat().lower()
    start, _, end = text.partition(" - ")
    if not (found := next(filter(None, (form.fullmatch(start) for form in _FORMS)), None)):
        return None
    part, clock = found.groupdict(), None
    if part["hour"]:
        hour = int(part["hour"]) % 12 + 12 * (part["half"][0] == "p") if part["half"] else int(part["hour"])
        clock = timedelta(hours=hour, minutes=int(part["minute"] or 0), seconds=int(part["second"] or 0))
        if clock > timedelta(days=1) or (end and not re.search(r"\d", end)):
            return None
    zone = _fixed(found) if part["sign"] or part["zone"] in _UNIVERSAL else None
    return ParsedTime(
        int(part["year"]) + 2000 * (len(part["year"]) == 2),
        _MONTHS.index(part["name"]) + 1 if "name" in part else int(part.get("month") or part["other"]),
        int(part.get("day") or part["one"]),
        "one" in part,
        clock,
        zone,
        None if zone or not part["zone"] else part["zone"].upper(),
    )


def zone_in(heading: str) -> tzinfo | None:
    """Returns the zone that a column's heading names, as in `Datetime (UTC)`, `HourUTC`, `Date (GMT+1)` or `MTU
    (CET/CEST)`."""
    if found := re.search(rf"(?:utc|gmt)(?: ?{_OFFSET})?(?![a-z])", heading.lower()):
        return _fixed(found)
    return next((ZoneInfo(zone) for pair, zone in _PAIRS.items() if pair in heading.lower()), None)


def _fixed(found: re.Match[str]) -> tzinfo:
    offset = timedelta(hours=int(found["hours"] or 0), minutes=int(found["minutes"] or 0))
    return timezone(-offset if found["sign"] == "-" else offset)

"""Parses and writes durations and times. Times are in this machine's zone."""

import os
import re
from datetime import UTC, date, datetime, time, timedelta

_MINUTE, _HOUR, _DAY = 60, 3600, 86_400
_UNLIMITED = ("-1", "INFINITE", "UNLIMITED")
_DURATION = re.compile(r"(?:([0-9]{1,9})-)?([0-9]{1,9})(?::([0-9]{1,9}))?(?::([0-9]{1,9}))?")
_UNITS = {"seconds": 1, "minutes": _MINUTE, "hours": _HOUR, "days": _DAY, "weeks": 7 * _DAY}
_NAMED_HOURS = {"midnight": 0, "elevenses": 11, "noon": 12, "fika": 15, "teatime": 16}
_FROM_NOW = re.compile(r"now(?: *([-+][0-9]{1,10}) *([a-z]*))?")
_HOUR_OF_DAY = re.compile(
    rf"(?<![0-9])([0-9]{{1,2}})(?::([0-9]{{1,2}})(?::([0-9]{{1,2}}))?|(?= ?[ap]m)) ?([ap]m)?|{'|'.join(_NAMED_HOURS)}"
)
_DATES = (
    r"(?P<year>[0-9]{4})-(?P<month>[0-9]{1,2})-(?P<day>[0-9]{1,2})",
    r"(?P<month>[0-9]{1,2})[/.](?P<day>[0-9]{1,2})(?:[/.](?P<year>[0-9]{2}|[0-9]{4}))?",
    r"(?P<month>[0-9]{2})(?P<day>[0-9]{2})(?P<year>[0-9]{2})?",
)
_HOW_TO_WRITE_A_TIME = "write it like 16:00, tomorrow, now+2hours or 2026-11-30T17:00"


def parse_duration(text: str) -> int | None:
    """Return the seconds in `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`, or None for no limit."""
    if text.strip().upper() in _UNLIMITED:
        return None
    if not (found := _DURATION.fullmatch(text.strip())):
        raise ValueError("write minutes, H:M:S or D-H:M:S, such as 90, 8:00:00 or 2-00:00:00")
    days, *clock = found.groups()
    units = (_HOUR, _MINUTE, 1) if days or clock[2] else (_MINUTE, 1)
    return int(days or 0) * _DAY + sum(int(number or 0) * unit for number, unit in zip(clock, units, strict=False))


def parse_time_limit(text: str) -> int | None:
    """Return a time limit in seconds, rounded up to whole minutes. 0 stands for no limit too."""
    seconds = parse_duration(text)
    return -(-seconds // _MINUTE) * _MINUTE if seconds else None


def format_duration(seconds: int) -> str:
    """Write a duration like `00:02:03` or `1-02:03:04`."""
    days, rest = divmod(seconds, _DAY)
    clock = f"{rest // _HOUR:02}:{rest // _MINUTE % 60:02}:{rest % 60:02}"
    return f"{days}-{clock}" if days else clock


def format_short_duration(seconds: int) -> str:
    """Write a duration like `2:03`, `2:03:04` or `1-02:03:04`."""
    whole = format_duration(seconds)
    return whole if seconds >= _DAY else whole.removeprefix("00:").removeprefix("0")


def parse_time(text: str, now: datetime | None = None, *, past: bool = False) -> datetime:
    """Parse a date, an hour, both, or a distance from now.

    An hour with no date, and a date with no year, are the next such. With `past` they are the latest such.
    """
    now, text = (now or datetime.now(UTC)).astimezone().replace(microsecond=0), text.strip().lower()
    try:
        if found := _FROM_NOW.fullmatch(text):
            return now + timedelta(seconds=int(found[1] or 0) * _unit(found[2] or "seconds"))
        if re.fullmatch("uts[0-9]{1,11}", text):
            return datetime.fromtimestamp(int(text[3:]), UTC).astimezone()
        return _on_the_calendar(text, now.replace(tzinfo=None), past).astimezone()
    except (ValueError, OverflowError):
        raise ValueError(_HOW_TO_WRITE_A_TIME) from None


def _unit(name: str) -> int:
    for whole, length in _UNITS.items():
        if whole.startswith(name):
            return length
    raise ValueError(name)


def _on_the_calendar(text: str, now: datetime, past: bool) -> datetime:
    found = _HOUR_OF_DAY.search(text)
    hour = _hour(found) if found else time()
    day = re.sub("(?<=[0-9])[-t]$", "", text.replace(found[0], "", 1).strip()) if found else text
    if day in ("today", "tomorrow"):
        return datetime.combine(now.date() + timedelta(days=day == "tomorrow"), hour)
    if found and not day:
        today = datetime.combine(now.date(), hour)
        return today - timedelta(days=today > now) if past else today + timedelta(days=today < now)
    if not (written := next(filter(None, (re.fullmatch(form, day) for form in _DATES)), None)):
        raise ValueError(day)
    year = int(written["year"] or now.year)
    moment = datetime.combine(date(year + 2000 * (year < 100), int(written["month"]), int(written["day"])), hour)
    if written["year"]:
        return moment
    return moment.replace(year=year - (moment > now) if past else year + (moment < now))


def _hour(found: re.Match[str]) -> time:
    if found[0] in _NAMED_HOURS:
        return time(_NAMED_HOURS[found[0]])
    hour = int(found[1])
    if found[4] and hour <= 12:
        hour = hour % 12 + 12 * (found[4] == "pm")
    return time(hour, int(found[2] or 0), int(found[3] or 0))


def format_time(moment: datetime) -> str:
    """Write a time as SLURM_TIME_FORMAT says: `standard`, `relative`, or a format of `strftime`."""
    local, style = moment.astimezone(), os.environ.get("SLURM_TIME_FORMAT", "")
    if style == "relative":
        return local.strftime(_relative_format((local.date() - datetime.now(UTC).astimezone().date()).days))
    if "%" in style:
        return local.strftime(style)
    return local.isoformat(timespec="seconds")[:19]


def _relative_format(days_ahead: int) -> str:
    if near := {-1: "Ystday %H:%M", 0: "%H:%M:%S", 1: "Tomorr %H:%M"}.get(days_ahead):
        return near
    if abs(days_ahead) > 365:
        return "%-d %b %Y"
    return "%a %H:%M" if 0 < days_ahead < 7 else "%-d %b %H:%M"

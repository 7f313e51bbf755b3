"""Turns a wall-clock time into an instant, and refuses one that a change of the clocks skips or repeats."""

from datetime import UTC, datetime, timezone, tzinfo


class LocalTimeError(ValueError):
    """The clocks skip the time, or show it twice."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause, self.remedy = cause, remedy

    def __str__(self) -> str:
        return f"{self.cause}. {self.remedy}"


def instants(wall: datetime, zone: tzinfo | None) -> list[datetime]:
    """Returns each moment at which a zone's clocks show this time, the earlier first. None is this machine's zone."""
    readings = {wall.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1)}
    local = (reading.astimezone(zone) for reading in sorted(readings))
    return [time for time in local if time.replace(tzinfo=None) == wall]


def with_offset(time: datetime, zone: tzinfo | None = None) -> datetime:
    """Returns a typed time with a fixed offset from UTC. One that has no zone is read in the given one.

    One that does not exist there, or exists twice, raises `LocalTimeError`. Python's `fold=1` chooses the second.
    """
    try:
        found = [time] if time.tzinfo else instants(time, zone)[-1 if time.fold else 0 :]
    except (ValueError, OverflowError):
        raise LocalTimeError(f"The year {time.year} is out of range", "Give one from 2000 to 2999.") from None
    shown, where = f"{time:%Y-%m-%d %H:%M}", f"in {zone}" if zone else "in local time"
    if not found:
        cause = f"{shown} does not exist {where}, since the clocks go forward past it"
        raise LocalTimeError(cause, "Choose a time before or after the change.")
    if len(found) > 1:
        first, second = (each.isoformat(timespec="seconds" if time.second else "minutes") for each in found)
        cause = f"{shown} comes twice {where}, since the clocks go back"
        raise LocalTimeError(cause, f"Choose another time, or write {first} for the first or {second} for the second.")
    offset = found[0].utcoffset()
    assert offset is not None
    return found[0].replace(tzinfo=timezone(offset), fold=0)

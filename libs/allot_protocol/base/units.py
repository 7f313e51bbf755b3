"""Converts durations, sizes and times between what people write and the integers that Allot counts in."""

import functools
import re
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from types import ModuleType
from typing import Annotated

from allot_core.api.units import DAY, HOUR, MINUTE, SECOND, formatting

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_LONGEST = 3650 * DAY
_LARGEST = 2**60
_NUMBER = r"[0-9]{1,20}(?:\.[0-9]{1,20})?"
_TIME_UNITS = {
    name: length
    for names, length in (
        ("ms", 1),
        ("s sec secs second seconds", SECOND),
        ("m min mins minute minutes", MINUTE),
        ("h hr hrs hour hours", HOUR),
        ("d day days", DAY),
        ("w week weeks", 7 * DAY),
    )
    for name in names.split()
}
_TERM = re.compile(rf"({_NUMBER}) ?([a-z]+) ?")
_CLOCK = re.compile(r"(?:([0-9]{1,6})-)?([0-9]{1,6}):([0-5][0-9]):([0-5][0-9])")
_SIZE = re.compile(rf"({_NUMBER}) ?(?:([kmgtp])(?:i?b?)|b)")


def parse_duration(value: object) -> timedelta:
    """Parses a duration such as `90s`, `1h30m`, `8:00:00`, `2-00:00:00` or `0`. Raises `ValueError`."""
    length = millis(value) if isinstance(value, timedelta) else _read_duration(str(value).strip())
    if not 0 <= length <= _LONGEST:
        raise ValueError("a duration must lie between 0 and ten years")
    return timedelta(milliseconds=length)


@functools.lru_cache(maxsize=256)
def _read_duration(written: str) -> int:
    text, shown = written.lower(), repr(written[:40])
    if re.fullmatch(_NUMBER, text):
        if Decimal(text):
            raise ValueError(f"{written} has no unit: write {written}s, {written}m or {written}h")
        return 0
    if clock := _CLOCK.fullmatch(text):
        parts = zip(clock.groups("0"), (DAY, HOUR, MINUTE, SECOND), strict=True)
        return sum(int(number) * length for number, length in parts)
    if re.fullmatch(r"[0-9]+:[0-9]+", text):
        raise ValueError(f"{shown} could be hours or minutes: write H:MM:SS, or use units, as in 1h30m")
    terms = _TERM.findall(text) if len(text) < 100 and not _TERM.sub("", text) else []
    if not terms or any(unit not in _TIME_UNITS for _, unit in terms):
        raise ValueError(f"{shown} is not a duration: write it like 90s, 15m, 1h30m, 7d or 8:00:00")
    exact = sum(Decimal(number) * _TIME_UNITS[unit] for number, unit in terms)
    if 0 < exact < 1:
        raise ValueError(f"{shown} is less than a millisecond: write 0 if you mean none")
    return int(exact)


def _at_least_a_second(duration: timedelta) -> timedelta:
    if millis(duration) < SECOND:
        raise ValueError("it is too short: use 1s or more")
    return duration


def format_duration(duration: timedelta) -> str:
    return formatting.duration(millis(duration))


def millis(duration: timedelta) -> int:
    return duration // _MILLISECOND


class Bytes(int):
    """A size that was given with a unit. K, M, G and T are powers of 1,024, however they are spelt."""

    def __str__(self) -> str:
        power = max(power for power in range(6) if self % 1024**power == 0)
        return f"{self // 1024**power}{('B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB')[power]}"


def readable_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:,.{int(unit != 'B')}f} {unit}"
        size /= 1024
    return f"{size:,.1f} TiB"


def parse_size(value: object) -> Bytes:
    """Parses a size such as `512M` or `64G`. Raises `ValueError`."""
    if isinstance(value, Bytes):
        return value
    written = str(value).strip()
    if re.fullmatch(_NUMBER, written):
        raise ValueError(f"{written} has no unit: write {written}M or {written}G")
    if not (match := _SIZE.fullmatch(written.lower())):
        raise ValueError(f"{written[:40]!r} is not a size: write it like 512M or 64G")
    size = int(Decimal(match[1]) * 1024 ** " kmgtp".index(match[2] or " "))
    if not 0 < size <= _LARGEST:
        raise ValueError("a size must lie between 1B and 1024P")
    return Bytes(size)


def now() -> int:
    """Returns the Unix time in milliseconds."""
    return time.time_ns() // 1_000_000


def to_datetime(time: int) -> datetime:
    return _EPOCH + time * _MILLISECOND


def maybe_datetime(time: int | None) -> datetime | None:
    return None if time is None else to_datetime(time)


def from_datetime(time: datetime) -> int:
    return millis(time - _EPOCH)


class ForPydantic:
    """Metadata for `Annotated` that is built only when pydantic unpacks it, so that this module need not import it."""

    __is_annotated_types_grouped_metadata__ = True

    def __init__(self, build: Callable[[ModuleType], list[object]]) -> None:
        self._build = build

    def __iter__(self) -> Iterator[object]:
        import pydantic

        return iter(self._build(pydantic))


Duration = Annotated[
    timedelta,
    ForPydantic(
        lambda pydantic: [
            pydantic.BeforeValidator(parse_duration),
            pydantic.PlainSerializer(format_duration, when_used="json"),
            pydantic.WithJsonSchema({"type": "string", "examples": ["90s", "1h30m", "8:00:00"]}),
        ]
    ),
]
AtLeastASecond = Annotated[Duration, ForPydantic(lambda pydantic: [pydantic.AfterValidator(_at_least_a_second)])]
Size = Annotated[
    Bytes,
    ForPydantic(
        lambda pydantic: [
            pydantic.PlainValidator(parse_size),
            pydantic.PlainSerializer(str, return_type=str),
            pydantic.WithJsonSchema({"type": "string", "examples": ["512M", "64G"]}),
        ]
    ),
]

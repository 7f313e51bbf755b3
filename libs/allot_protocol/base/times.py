"""Parses a job's times, each of which is a date with an hour or a duration from its submission."""

import re
from datetime import datetime, timedelta
from typing import Annotated

from pydantic import PlainSerializer, PlainValidator, ValidationInfo, WithJsonSchema

from allot_protocol.base.fields import about_field, is_from_file
from allot_protocol.base.local_times import LocalTimeError, with_offset
from allot_protocol.base.units import format_duration, parse_duration, to_datetime


def _read(written: object, info: ValidationInfo) -> datetime | timedelta:
    if isinstance(written, timedelta):
        return parse_duration(written)
    text = str(written).strip()
    try:
        if not re.match("[0-9]{4}-[0-9]{2}-", text):
            return parse_duration(text)
        time = datetime.fromisoformat(text.upper())
    except ValueError:
        remedy = "write it like 2026-11-30T17:00:00Z, or like 3d for that long from now"
        raise ValueError(f"{text[:40]!r} is not a time: {remedy}") from None
    if not 2000 <= time.year < 3000:
        raise ValueError(f"the year {time.year} is out of range: give one from 2000 to 2999")
    if time.tzinfo is None and not is_from_file(info):
        raise ValueError("it names no time zone: end it in Z, or in an offset like +01:00")
    try:
        return with_offset(time)
    except LocalTimeError as error:
        raise about_field((), error.cause, error.remedy) from None


def _write(when: datetime | timedelta) -> str:
    return format_duration(when) if isinstance(when, timedelta) else when.isoformat()


When = Annotated[
    datetime | timedelta,
    PlainValidator(_read),
    PlainSerializer(_write, when_used="json"),
    WithJsonSchema({"type": "string", "examples": ["2026-11-30T17:00:00Z", "3d"]}),
]
"""The field type of such a time. In a file, a time without a zone is local."""


def dated(when: datetime | timedelta | None, now: int) -> datetime | None:
    """Returns the time as a date, counting a duration from `now`."""
    return to_datetime(now) + when if isinstance(when, timedelta) else when

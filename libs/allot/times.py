"""Gives a time its offset from UTC before it is sent to a site."""

from datetime import datetime, tzinfo

from allot.errors import AllotError
from allot_protocol.base.local_times import LocalTimeError, with_offset


def exact_time(time: datetime, zone: tzinfo | None = None) -> datetime:
    """Read a naive time in `zone`, or else in the local one. A time that the clocks skip or repeat is refused."""
    try:
        return with_offset(time, zone)
    except LocalTimeError as error:
        raise AllotError(str(error)) from None

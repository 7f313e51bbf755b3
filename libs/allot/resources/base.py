"""The base classes of the client's parts."""

from datetime import datetime, timedelta
from typing import Any

from allot.transport.link import Link

Duration = str | timedelta
"""A `timedelta`, or text with a unit, such as "90s"."""
Time = str | datetime
"""A `datetime`, which is local if it has no zone, or ISO 8601 text with a zone."""


class AsyncResource:
    """The routes of one topic, as methods to await."""

    def __init__(self, link: Link) -> None:
        self._link = link


class Resource:
    """The same methods, run over a link that blocks."""

    def __init__(self, inner: Any) -> None:
        self._inner = inner

"""The one loop with which the client waits for something on a site to change."""

import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

from allot.errors import UnreachableError
from allot.transport.link import Link
from allot_protocol.base.backoff import growing_pauses

_Result = TypeVar("_Result")
_OUTAGE_SECONDS = 600


class OutageTolerance:
    """Suppresses `UnreachableError` for ten minutes after the last answer, since a site's restart stops no job."""

    def __init__(self) -> None:
        self._answered_at = time.monotonic()

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        if kind is None:
            self._answered_at = time.monotonic()
        return kind is UnreachableError and time.monotonic() - self._answered_at < _OUTAGE_SECONDS


async def poll(
    link: Link,
    read: Callable[[], Awaitable[_Result]],
    is_over: Callable[[_Result], object],
    timeout: float | None = None,
    longest_pause: float = 2,
) -> AsyncIterator[_Result]:
    """Yield a reading at once, and more after growing pauses, until one is over or `timeout` seconds have passed.

    While the site is away, the last reading is repeated.
    """
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    latest, tolerance = await read(), OutageTolerance()
    for pause in growing_pauses(0.04, 1.15, longest_pause):
        yield latest
        if is_over(latest) or (left := deadline - time.monotonic()) <= 0:
            return
        await link.sleep(min(left, pause))
        with tolerance:
            latest = await read()


async def last_of(readings: AsyncIterator[_Result]) -> _Result:
    """Wait for a poll to end, and return its last reading."""
    latest = await anext(readings)
    async for reading in readings:
        latest = reading
    return latest

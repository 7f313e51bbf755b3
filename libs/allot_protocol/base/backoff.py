"""The growing pauses of every loop that retries or polls."""

from collections.abc import Iterator


def growing_pauses(first: float, factor: float, longest: float) -> Iterator[float]:
    """Yield pauses without end, in seconds. Each is `factor` times the one before, up to `longest`."""
    pause = first
    while True:
        yield pause
        pause = min(pause * factor, longest)

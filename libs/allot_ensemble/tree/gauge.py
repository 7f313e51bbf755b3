"""Averages a changing level, such as the number of busy cores, over time."""


class Gauge:
    """Holds a level that changes, and is read as its mean since the last reading."""

    def __init__(self) -> None:
        self._level = self._area = 0.0
        self._set_at: float | None = None
        self._read_at = 0.0

    def set(self, level: float, now: float) -> None:
        if self._set_at is None:
            self._read_at = now
        else:
            self._area += self._level * (now - self._set_at)
        self._level, self._set_at = level, now

    def age(self, now: float) -> float:
        return now - self._read_at

    def read(self, now: float) -> float:
        self.set(self._level, now)
        mean = self._area / self.age(now) if self.age(now) > 0 else self._level
        self._area, self._read_at = 0, now
        return mean

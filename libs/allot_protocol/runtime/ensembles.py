"""What an ensemble and its site tell each other. Without pydantic, so that one on a laptop starts quickly."""

from dataclasses import dataclass
from typing import Annotated

from annotated_types import Interval, MaxLen

KEY = "ALLOT_ENSEMBLE_KEY"
"""The variable with the secret that its nodes share. It is also a token that can report its progress, and no more."""
MOST_SAMPLES = 240

_Count = Annotated[int, Interval(ge=0, le=10**12)]
_Amount = Annotated[float, Interval(ge=0, le=10**12)]


@dataclass
class Progress:
    total: _Count
    """Tasks, with those of earlier runs."""
    succeeded: _Count
    failed: _Count
    rate: _Amount
    """Tasks a second, over about the last minute."""
    seconds: _Amount
    """Since this run began."""
    seconds_left: _Amount | None
    """An estimate."""
    cores: _Count
    busy_cores: Annotated[list[_Amount], MaxLen(MOST_SAMPLES)]
    """The means over equal parts of this run."""

    @property
    def left(self) -> int:
        return self.total - self.succeeded - self.failed

    @property
    def pace(self) -> str:
        for unit, seconds in (("a second", 1), ("a minute", 60)):
            if self.rate * seconds >= 1:
                return f"{self.rate * seconds:,.{int(self.rate * seconds < 10)}f} {unit}"
        return f"{self.rate * 3600:.1f} an hour"

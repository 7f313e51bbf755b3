"""Defines what an ensemble and its site tell each other.

It avoids pydantic, so that an ensemble on a laptop starts quickly.
"""

from dataclasses import dataclass
from typing import Annotated

from annotated_types import Interval, MaxLen

KEY = "ALLOT_ENSEMBLE_KEY"
"""The variable with the secret that an ensemble's nodes share. It is also a token that can only report progress."""
MOST_SAMPLES = 240

_Count = Annotated[int, Interval(ge=0, le=10**12)]
_Amount = Annotated[float, Interval(ge=0, le=10**12)]


@dataclass
class Progress:
    """How far an ensemble's tasks have come."""

    __pydantic_config__ = {"use_attribute_docstrings": True}

    total: _Count
    """The number of tasks, with those of earlier runs."""
    succeeded: _Count
    """The number of tasks that have succeeded."""
    failed: _Count
    """The number of tasks that have failed."""
    rate: _Amount
    """The tasks that ended each second, over about the last minute."""
    seconds: _Amount
    """The seconds since this run began."""
    seconds_left: _Amount | None
    """An estimate of the seconds until the run ends."""
    cores: _Count
    """The number of cores that the run has."""
    busy_cores: Annotated[list[_Amount], MaxLen(MOST_SAMPLES)]
    """The mean number of busy cores in each of equal parts of this run."""

    @property
    def left(self) -> int:
        return self.total - self.succeeded - self.failed

    @property
    def pace(self) -> str:
        for unit, seconds in (("a second", 1), ("a minute", 60)):
            if self.rate * seconds >= 1:
                return f"{self.rate * seconds:,.{int(self.rate * seconds < 10)}f} {unit}"
        return f"{self.rate * 3600:.1f} an hour"

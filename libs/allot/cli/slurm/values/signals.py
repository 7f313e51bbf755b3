"""Parses signals, and the warning that `--signal` asks for."""

import re
import signal
from typing import NamedTuple

_LONGEST_LEAD = 65_535


class WarningSignal(NamedTuple):
    """A signal that a job gets some seconds before its end."""

    number: int
    seconds: int
    is_for_script: bool
    """Only the batch script's shell gets it. Otherwise only the steps do."""


def parse_signal(text: str) -> int:
    """Parse a signal's number or name, such as `10`, `USR1` or `SIGUSR1`."""
    name = f"SIG{text.strip().upper().removeprefix('SIG')}"
    if re.fullmatch("[0-9]{1,2}", text) and 0 < int(text) < signal.NSIG:
        return int(text)
    if name not in signal.Signals.__members__:
        raise ValueError(f"{text[:20]!r} is not a signal: write one like USR1 or 10")
    return int(signal.Signals[name])


def parse_warning_signal(text: str) -> WarningSignal:
    """Parse `[B:]SIGNAL[@SECONDS]`. An `R:`, which lets a job overlap a reservation, changes nothing."""
    found = re.fullmatch(r"(?:([BR]{1,2}):)?(\w+)(?:@([0-9]{1,5}))?", text.upper())
    if not found or int(found[3] or 0) > _LONGEST_LEAD:
        raise ValueError(f"write it like USR1@90 or B:USR1@90, with at most {_LONGEST_LEAD:,} seconds")
    return WarningSignal(parse_signal(found[2]), int(found[3] or 60), "B" in (found[1] or ""))

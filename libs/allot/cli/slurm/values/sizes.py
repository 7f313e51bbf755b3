"""Parses and writes sizes of memory, which Slurm counts in mebibytes."""

import re

_UNITS = "MGTP"


def parse_megabytes(text: str) -> int:
    """Parse a size such as `4000`, `512M` or `64GB`. Kibibytes are rounded up."""
    if not (found := re.fullmatch(r"\s*([0-9]{1,12})(?:([KMGT])(?:I?B)?)?\s*", text.upper())):
        raise ValueError("write a whole number and K, M, G or T, such as 1500M or 64G")
    number, unit = int(found[1]), found[2] or "M"
    return -(-number // 1024) if unit == "K" else number << 10 * _UNITS.index(unit)


def format_megabytes(megabytes: int) -> str:
    """Write a size in the largest unit of which it is a whole number."""
    power = max(power for power in range(len(_UNITS)) if megabytes % (1 << 10 * power) == 0)
    return f"{megabytes >> 10 * power}{_UNITS[power]}" if megabytes else "0"

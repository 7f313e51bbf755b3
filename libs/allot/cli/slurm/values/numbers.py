"""Parses whole numbers."""

import re

_LARGEST = 2**31 - 1


def integer(text: str) -> int:
    """Parse a number that may be negative."""
    if not re.fullmatch(r"\s*[-+]?[0-9]{1,10}\s*", text) or abs(int(text)) > _LARGEST:
        raise ValueError("write a whole number of at most ten digits, such as 4")
    return int(text)


def whole(text: str) -> int:
    """Parse a number from 0 up, in which a final K stands for 1,024."""
    number = integer(text[:-1]) * 1024 if text.endswith(("k", "K")) else integer(text)
    if not 0 <= number <= _LARGEST:
        raise ValueError(f"write a number from 0 to {_LARGEST:,}")
    return number


def count(text: str) -> int:
    """Parse a number from 1 up."""
    if not (number := whole(text)):
        raise ValueError("write 1 or more")
    return number

"""Gives every benchmark the flag `--tiny`, which runs all its parts at a size that only shows that they work."""

import sys
from typing import TypeVar

_Size = TypeVar("_Size")

IS_TINY = "--tiny" in sys.argv
ARGUMENTS = [word for word in sys.argv[1:] if word != "--tiny"]


def sized(full: _Size, tiny: _Size) -> _Size:
    return tiny if IS_TINY else full

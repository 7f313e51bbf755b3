"""Reads and sets the soft limits of a process that `--propagate` passes on to a script or a task."""

import contextlib
import resource
from collections.abc import Iterable, Mapping

LIMITS = ("AS", "CORE", "CPU", "DATA", "FSIZE", "MEMLOCK", "NOFILE", "NPROC", "RSS", "STACK")


def parse_limits(text: str) -> tuple[str, ...]:
    """Returns the limits that a list such as `STACK,NOFILE`, `ALL` or `NONE` names. Raises `ValueError`."""
    names = tuple(name.strip().upper().removeprefix("RLIMIT_") for name in text.split(","))
    if not {"ALL", "NONE", *LIMITS}.issuperset(names):
        raise ValueError(f"write ALL, NONE, or some of {', '.join(LIMITS)}")
    return LIMITS if "ALL" in names else tuple(name for name in names if name != "NONE")


def own_limits(names: Iterable[str]) -> dict[str, int]:
    """Returns this process's soft limits."""
    return {name: resource.getrlimit(getattr(resource, f"RLIMIT_{name}"))[0] for name in names}


def set_limits(limits: Mapping[str, int | str]) -> None:
    """Sets this process's soft limits, as far as its hard ones allow."""
    for name, written in limits.items():
        with contextlib.suppress(AttributeError, ValueError, OverflowError, OSError):
            soft, hard = int(written), resource.getrlimit(kind := getattr(resource, f"RLIMIT_{name}"))[1]
            is_too_high = hard != resource.RLIM_INFINITY and (soft == resource.RLIM_INFINITY or soft > hard)
            resource.setrlimit(kind, (hard if is_too_high else soft, hard))

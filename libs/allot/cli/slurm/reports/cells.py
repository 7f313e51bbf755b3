"""Writes times, sizes, lists of resources and users as Slurm's reports have them."""

import functools
import grp
import pwd
from datetime import UTC, datetime
from typing import NamedTuple

from allot.cli.slurm.values.times import format_time

NULL = "(null)"
UNITS = "KMGTP"
_NOBODY = 65_534


@functools.lru_cache(maxsize=2**14)
def moment(unix_time: int | None, otherwise: str = "N/A") -> str:
    return otherwise if unix_time is None else format_time(datetime.fromtimestamp(unix_time, UTC))


def size(number: float, unit: str = "M", shown_in: str | None = None) -> str:
    """Write a size in the unit `shown_in`, or else in the largest of which it is a whole or half number."""
    if not number:
        return "0"
    power = UNITS.index(unit)
    if shown_in:
        number, power = number * 1024.0 ** (power - UNITS.index(shown_in)), UNITS.index(shown_in)
    while not shown_in and number >= 1024 and number % 512 == 0 and power < len(UNITS) - 1:
        number, power = number / 1024, power + 1
    return f"{number:.{0 if number == int(number) else 2}f}{UNITS[power]}"


def tres(cpus: int, memory: int, nodes: int, gpus: int, *, billing: bool = True, unit: str | None = None) -> list[str]:
    """List what Slurm calls trackable resources, in the order of squeue and scontrol. sacct sorts them."""
    amounts = {"cpu": cpus, "mem": memory and size(memory, "M", unit), "node": nodes, "billing": cpus * billing}
    return [f"{name}={amount}" for name, amount in (amounts | {"gres/gpu": gpus}).items() if amount]


class UnixUser(NamedTuple):
    """A user's ids on this machine."""

    uid: int
    gid: int
    group: str


@functools.cache
def unix_user(name: str) -> UnixUser:
    """Look a user up on this machine. One who has no account here gets the ids of `nobody`."""
    try:
        entry = pwd.getpwnam(name)
    except (KeyError, ValueError):
        return UnixUser(_NOBODY, _NOBODY, "nobody")
    try:
        return UnixUser(entry.pw_uid, entry.pw_gid, grp.getgrgid(entry.pw_gid).gr_name)
    except KeyError:
        return UnixUser(entry.pw_uid, entry.pw_gid, str(entry.pw_gid))

"""The messages, errors, environment and client of the command that is running."""

import io
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from allot.errors import AllotError

if TYPE_CHECKING:
    from allot.client import Client

_program = "allot"


class SlurmError(AllotError):
    """Ends the command with `status`. Each line is printed after `sbatch: error: `, or by itself if it is `bare`."""

    def __init__(self, message: str, status: int = 1, *, bare: bool = False) -> None:
        super().__init__(message)
        self.status, self.bare = status, bare


def begin(program: str) -> None:
    """Set the name that messages begin with, and let any text be printed, also where a stream was closed."""
    global _program
    _program = program
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")


def tell(message: str) -> None:
    """Print a line on standard error, after the command's name."""
    print(f"{_program}: {message}", file=sys.stderr, flush=True)


def connect() -> "Client":
    """Make a client that tells the user of retries and warnings."""
    from allot.client import Client

    return Client(on_retry=lambda error: tell(f"{error} Trying again for a while."), on_warning=tell)


def environment() -> dict[str, str]:
    """Return the variables that this process was given, without the LC_CTYPE that Python sets in the C locale."""
    variables = dict(os.environ)
    if variables.get("LC_CTYPE") == "C.UTF-8":
        try:
            given = Path("/proc/self/environ").read_bytes().split(b"\0")
        except OSError:
            return variables
        del variables["LC_CTYPE"]
        if own := next((each for each in given if each.startswith(b"LC_CTYPE=")), None):
            variables["LC_CTYPE"] = os.fsdecode(own.partition(b"=")[2])
    return variables

"""Refuses input that is meant for a job, since no job would get it."""

import contextlib
import fcntl
import os
import termios

from allot.errors import AllotError


def check_has_no_input() -> None:
    """Refuse piped input. Input that the parent process shares, as in a `while read` loop, is not meant for the job."""
    with contextlib.suppress(OSError):
        is_own = not (os.isatty(0) or os.path.samestat(os.fstat(0), os.stat(f"/proc/{os.getppid()}/fd/0")))  # noqa: PTH116
        if is_own and any(fcntl.ioctl(0, termios.FIONREAD, bytes(4))):
            raise AllotError(
                "A job gets no standard input. Have it read a file, as in: allot run -- sh -c 'wc -l < FILE'"
            )

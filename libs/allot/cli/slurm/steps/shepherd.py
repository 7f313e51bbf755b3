"""Cleans up after an `srun` or `salloc` that is killed, where the job cannot see that for itself."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from allot.client import Client


@contextlib.contextmanager
def on_death(clean_up: "Callable[[Client], object]") -> Iterator[None]:
    """Have another process call `clean_up` if this one dies in the block. Enter it before any thread is started."""
    theirs, ours = os.pipe()
    if (pid := os.fork()) == 0:
        _watch(theirs, clean_up)
    os.close(theirs)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            os.write(ours, b".")
            os.close(ours)
            os.waitpid(pid, 0)


def _watch(pipe: int, clean_up: "Callable[[Client], object]") -> NoReturn:
    try:
        from allot.client import Client

        os.setsid()
        # Whoever reads the parent's output must see its end.
        for descriptor in range(3):
            os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
        os.closerange(3, pipe)
        os.closerange(pipe + 1, 2**12)
        if not os.read(pipe, 1):
            with Client() as client:
                clean_up(client)
    finally:
        os._exit(0)

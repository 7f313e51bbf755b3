"""Starts the programs in `allot_agent.errands`, which do for a replica what is too heavy for its supervisor."""

import os
import signal
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn


def command(errand: str, folder: str, *arguments: object) -> list[str]:
    return [sys.executable, "-P", "-X", "utf8", "-m", f"allot_agent.errands.{errand}", folder, *map(str, arguments)]


def become(errand: str, folder: str, *descriptors: int) -> "NoReturn":
    """Replaces this process with an errand, which is passed these open files."""
    for descriptor in descriptors:
        os.set_inheritable(descriptor, True)
    os.execv((words := command(errand, folder, *descriptors))[0], words)


def start(errand: str, folder: str, *arguments: object) -> int | None:
    """Starts an errand and returns its pid.

    It does not inherit the supervisor's two pipes, whose closing tells the agent of its end.
    """
    quiet = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0), (os.POSIX_SPAWN_DUP2, 2, 1)]
    try:
        words = command(errand, folder, *arguments)
        return os.posix_spawn(words[0], words, os.environ, file_actions=quiet, setsigdef=[signal.SIGPIPE])
    except OSError as error:
        print(f"Cannot start {errand} for {folder}: {error}", file=sys.stderr)
        return None

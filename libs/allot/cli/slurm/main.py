"""The entry point of all of Slurm's commands, which chooses one by the name that it was called by."""

import atexit
import contextlib
import gc
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import NoReturn

from allot.cli.slurm.common import session
from allot.cli.slurm.common.command_line import parse
from allot.cli.slurm.common.session import SlurmError
from allot.cli.slurm.programs import PROGRAMS, VERSION
from allot.errors import AllotError

_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def module_of(name: str) -> ModuleType:
    """Import the module of one of Slurm's commands."""
    return importlib.import_module(f"allot.cli.slurm.{PROGRAMS[name]}")


def main(words: Sequence[str]) -> NoReturn:
    """Run the command that the first word names, and exit with its exit code."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    name = words[0].rpartition("/")[2] if words else ""
    if name not in PROGRAMS:
        sys.exit(f"allot: {name!r} is none of Slurm's commands. Call this as one of {', '.join(PROGRAMS)}.")
    session.begin(name)
    try:
        status = _run_and_report(name, words[1:])
        sys.stdout.flush()
    except BrokenPipeError:
        _die_of(signal.SIGPIPE)
    except KeyboardInterrupt:
        _die_of(signal.SIGINT)
    except OSError as error:
        session.tell(f"error: {error}")
        os._exit(1)  # Python would try again to write what a full disk has refused.
    sys.exit(status)


def _run_and_report(name: str, words: Sequence[str]) -> int:
    try:
        return _run(module_of(name), words)
    except AllotError as error:
        failure = error if isinstance(error, SlurmError) else SlurmError(str(error))
    sys.stdout.flush()
    for line in str(failure).splitlines():
        print(line if failure.bare else f"{name}: error: {line}", file=sys.stderr)
    chosen = os.environ.get("SLURM_EXIT_ERROR", "")
    is_chosen = name in ("sbatch", "srun", "salloc") and failure.status == 1 and chosen.isdecimal()
    return (is_chosen and int(chosen[:3])) or failure.status


def _run(module: ModuleType, words: Sequence[str]) -> int:
    given = parse(module.COMMAND, words, os.environ)
    asked = given.last_of("help", "usage", "version")
    if asked == "version":
        # What tools compare is the second word, and a suffix after a plus sign leaves it a valid version.
        print(f"slurm {VERSION}+Allot")
    elif asked:
        from allot.cli.slurm.common.help_text import full_help, usage

        print((full_help if asked == "help" else usage)(module.COMMAND))
    else:
        return int(module.main(given))
    return 0


def _die_of(number: int) -> NoReturn:
    """End as a C program would, so that a shell's loop stops at Ctrl-C and `| head` prints no complaint."""
    signal.signal(number, signal.SIG_DFL)
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    signal.raise_signal(number)
    os._exit(128 + number)  # The signal is blocked, or this is the first process of a container.

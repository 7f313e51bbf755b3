"""The entry point of the `allot` command."""

import atexit
import gc
import os
import sys
from typing import Annotated

import typer

from allot.cli.common.options import new_group
from allot.cli.lazy_group import LazyGroup
from allot.errors import AllotError
from allot_ensemble.errors import EnsembleError
from allot_protocol.files.text_files import FileError, print_anything

_OBJECTS_BETWEEN_COLLECTIONS = 50_000

app = new_group("Share GPU clusters by time budgets.", cls=LazyGroup, no_args_is_help=True, add_completion=True)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"allot {version('allot-scheduler')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run the command that the arguments name, and turn the client's errors into one line and exit code 1."""
    # Searching the imported modules for garbage, while they load and again at exit, took a fifth of a command's time.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    print_anything()
    try:
        app(prog_name="allot")
    except (AllotError, EnsembleError, FileError) as error:
        sys.exit(f"allot: {error}")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

"""Helps a service to start: it reads the variables that `allot up` and docker-compose.yml set, and shows its health."""

import contextlib
import functools
import gc
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

_SHORTEST_SECRET = 24
_MEANINGS = {
    "ALLOT_ADMIN_TOKEN": "a long secret, which becomes the token of the first admin of this new site",
    "ALLOT_FIRST_NODE_TOKEN": "a long secret, which the agent of ALLOT_FIRST_NODE then joins with",
    "ALLOT_DATABASE_URL": "postgresql://USER:PASSWORD@HOST/DATABASE or sqlite:///PATH",
    "ALLOT_REDIS_URL": "redis://:PASSWORD@HOST:PORT",
    "ALLOT_BUDGET_URL": "the address of the budget service, as in http://budget:8701",
    "ALLOT_SERVICE_TOKEN": "a long secret that the API and the budget service share",
    "ALLOT_BLOB_DIR": "the folder that keeps logs",
    "ALLOT_URL": "the address of the API, as in http://head:8700",
    "ALLOT_NODE_TOKEN": "the token that `allot nodes add` printed",
}


def required(name: str) -> str:
    """Returns a variable's value, or exits with a message that says what to set it to."""
    return os.environ.get(name) or give_up(f"{name} is not set. Set it to {_MEANINGS[name]}.")


def secret(name: str) -> str:
    """Returns a variable that holds a secret, or exits if it is missing or too short."""
    value = required(name)
    if len(value) < _SHORTEST_SECRET or not (value.isascii() and value.isprintable()) or " " in value:
        give_up(f"{name} needs {_SHORTEST_SECRET} or more ASCII characters. Make one with `openssl rand -hex 24`.")
    return value


def give_up(message: str, exit_code: int = 1) -> NoReturn:
    print(f"allot: {message}", file=sys.stderr)
    sys.exit(exit_code)


def show_health() -> None:
    """Touches ALLOT_HEALTH_FILE, by which a service with no HTTP port shows that it works."""
    _touch_health_file(int(time.monotonic()))


@functools.lru_cache(maxsize=1)
def _touch_health_file(_second: int) -> None:
    if path := os.environ.get("ALLOT_HEALTH_FILE"):
        with contextlib.suppress(OSError):
            Path(path).touch()


@contextlib.contextmanager
def long_lived_objects() -> Iterator[None]:
    """Turns the garbage collector off for a block, and afterwards hides from it all that exists by then.

    Around a service's imports, this saves a third of their time.
    """
    gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        gc.enable()

"""The variables that configure a service. `allot up` and docker-compose.yml set the same ones."""

import logging
import os
import sys
from typing import NoReturn

_MEANINGS = {
    "ALLOT_DATABASE_URL": "postgresql://USER:PASSWORD@HOST/DATABASE or sqlite:///PATH",
    "ALLOT_REDIS_URL": "redis://:PASSWORD@HOST:PORT",
    "ALLOT_BUDGET_URL": "the address of the budget service, as in http://budget:8701",
    "ALLOT_SERVICE_TOKEN": "a long secret that the API and the budget service share",
    "ALLOT_BLOB_DIR": "the folder that keeps logs",
}


def required(name: str) -> str:
    return os.environ.get(name) or give_up(f"{name} is not set. Set it to {_MEANINGS[name]}.")


def give_up(message: str) -> NoReturn:
    sys.exit(f"allot: {message}")


def start_logging() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    for chatty in ("httpx", "alembic"):
        logging.getLogger(chatty).setLevel(logging.WARNING)

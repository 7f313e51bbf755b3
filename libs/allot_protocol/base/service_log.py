"""Sets up a service's own log, as lines of JSON or as text on a terminal. ALLOT_LOG_FORMAT chooses between them."""

import json
import logging
import os
import sys
from datetime import UTC, datetime

from allot_protocol.base.service_settings import give_up

_SUBJECTS = ("job_id", "group_id", "attempt", "node")
"""The keys that a log record may carry in `extra`, and that become fields of its JSON."""


class _JsonFormatter(logging.Formatter):
    def __init__(self, service: str) -> None:
        super().__init__()
        self._service = service

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "service": self._service,
            "logger": record.name,
            "message": record.getMessage(),
            **{name: getattr(record, name) for name in _SUBJECTS if hasattr(record, name)},
        }
        return json.dumps(entry | ({"traceback": self.formatException(record.exc_info)} if record.exc_info else {}))


class _Handler(logging.StreamHandler):  # type: ignore[type-arg]
    def filter(self, record: logging.LogRecord) -> bool:
        """SIGTERM stops the scheduler by a KeyboardInterrupt, which a library that it passes may log as an error."""
        return not (record.exc_info and record.exc_info[0] is KeyboardInterrupt)

    def handleError(self, record: logging.LogRecord) -> None:  # noqa: N802
        """A line for which the disk has no room is dropped. A report of that would only take more."""
        if not isinstance(sys.exception(), OSError):
            super().handleError(record)


def start_logging(service: str) -> None:
    form = os.environ.get("ALLOT_LOG_FORMAT", "").lower() or ("text" if sys.stderr.isatty() else "json")
    if form not in ("json", "text"):
        give_up(f"ALLOT_LOG_FORMAT is {form!r}. Set it to json or text.")
    handler, as_text = _Handler(), logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s")
    handler.setFormatter(as_text if form == "text" else _JsonFormatter(service))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    logging.captureWarnings(True)
    for chatty in ("httpx", "alembic", "aiobotocore"):
        logging.getLogger(chatty).setLevel(logging.WARNING)

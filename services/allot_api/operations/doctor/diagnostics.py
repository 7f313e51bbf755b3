"""Asks the nodes for their diagnostics, and gathers the answers in Redis, since each may reach another API."""

import json
import secrets
import time
from collections.abc import Sequence
from typing import Any

from sqlmodel import Session, col, select

from allot_api.context import Context
from allot_protocol.base import units
from allot_protocol.models.doctor import NodeDiagnostics
from allot_protocol.settings.site import SiteSettings
from allot_protocol.wire import streams
from allot_store.tables import UserRow

_PATIENCE_SECONDS = 5


def store_vitals(services: Context, examination: str, node: str, vitals: NodeDiagnostics) -> None:
    """Stores a node's answer, with its clock as the distance from the API's."""
    stored = json.dumps(vitals.model_dump() | {"clock": abs(vitals.clock - units.now())})
    services.redis.hset(_key(examination), node, stored)
    services.redis.expire(_key(examination), 60)


def accounts_in_use(session: Session, settings: SiteSettings) -> list[str]:
    """Returns the Unix accounts that jobs may run as."""
    mapped = session.exec(select(UserRow.account).where(~col(UserRow.disabled)).distinct())
    return sorted({account for account in (*mapped, settings.shared_account) if account})


def ask_nodes(services: Context, names: Sequence[str]) -> dict[str, NodeDiagnostics]:
    """Returns the diagnostics of those nodes that answer within a few seconds."""
    examination, deadline = secrets.token_hex(8), time.monotonic() + _PATIENCE_SECONDS + len(names) / 100
    streams.call(services.redis, names, {"examine": examination})
    answers: Any = {}
    while len(answers) < len(names) and time.monotonic() < deadline:
        time.sleep(0.05)
        answers = services.redis.hgetall(_key(examination))
    return {name.decode(): NodeDiagnostics.model_validate_json(written) for name, written in answers.items()}


def _key(examination: str) -> str:
    return f"allot:examination:{examination}"

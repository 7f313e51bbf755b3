"""Names and connects to the Redis streams. SQL is the truth, so any message in them may be lost."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import redis
from pydantic import BaseModel

from allot_protocol.base import tls

INBOX = "allot:inbox"
"""The stream that wakes the scheduler when the outbox has rows."""
FIELD = b"json"
LONGEST_BLOCK_MS = 5000

_REPORTS = "allot:reports:"
_CONNECTION: dict[str, Any] = {
    "socket_connect_timeout": 2,
    "retry": None,
    "driver_info": None,
    "max_connections": 10_000,
}


def orders_stream(node: str) -> str:
    return f"allot:orders:{node}"


def calls_stream(node: str) -> str:
    """Returns the stream of the API's immediate requests to a node, such as for a connection into one of its jobs."""
    return f"allot:calls:{node}"


def reports_stream(node: str) -> str:
    return f"{_REPORTS}{node}"


def node_of(stream: str) -> str:
    return stream.removeprefix(_REPORTS)


def node_user(node: str) -> str:
    return f"allot-node-{node}"


def node_rules(node: str, password: str) -> list[str]:
    """Returns the ACL rules that let a node read its own orders and calls and write its own reports, and no more."""
    selectors = [f"(~{orders_stream(node)} ~{calls_stream(node)} +xread)", f"(~{reports_stream(node)} +xadd)"]
    return ["reset", "on", f">{password}", "+ping", "+hello", "+select", *selectors]


def connection_options(url: str, *, blocking: bool) -> dict[str, Any]:
    """Returns the options for a Redis client.

    The socket's timeout outlasts a blocking read, and callers retry by their own rules.
    """
    return {**_CONNECTION, **tls.redis_options(url), "socket_timeout": 2 + blocking * LONGEST_BLOCK_MS / 1000}


def connect(url: str, *, blocking: bool = False) -> redis.Redis:
    return redis.Redis.from_url(url, **connection_options(url, blocking=blocking))


def latest_only(message: BaseModel | None) -> dict[str, Any]:
    """Returns arguments for XADD with which each message replaces the one before it, so that a stream never grows."""
    return {
        "fields": {FIELD: message.model_dump_json() if message else ""},
        "maxlen": 1,
        "approximate": False,
    }


def call(connection: redis.Redis, nodes: Iterable[str], message: Mapping[str, object]) -> None:
    """Sends a request to some nodes. Only an agent that is connected now hears it."""
    with connection.pipeline(transaction=False) as pipeline:
        for node in nodes:
            pipeline.xadd(calls_stream(node), {FIELD: json.dumps(message)}, maxlen=100)
        pipeline.execute()


def entries(answer: Any) -> list[tuple[str, str, bytes]]:
    """Returns the stream, id and message of each entry in an answer to XREAD."""
    return [
        (stream.decode(), entry_id.decode(), fields.get(FIELD, b""))
        for stream, found in answer or []
        for entry_id, fields in found
    ]

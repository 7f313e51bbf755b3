"""Lets each service leave its version, clock and metrics in Redis, where `/metrics` and the doctor find them.

It needs the `server` extra.
"""

import contextlib
import logging
import os
import socket
import threading
import time
from importlib.metadata import version
from typing import Any

import redis
from prometheus_client import CollectorRegistry, Counter, ProcessCollector, disable_created_metrics, generate_latest
from pydantic import ValidationError

from allot_protocol.base import units
from allot_protocol.base.fields import Answer
from allot_protocol.wire import streams

SERVICES = ("api", "budget", "scheduler", "worker")
REGISTRY = CollectorRegistry()

_KEY = "allot:heartbeats"
_BEAT_SECONDS, _MISSED_MS = 5, 15_000

disable_created_metrics()  # type: ignore[no-untyped-call]
ProcessCollector(namespace="allot", registry=REGISTRY)
_ERRORS = Counter("allot_log_errors", "Errors that were logged.", registry=REGISTRY)


class Heartbeat(Answer):
    """The latest sign of life from one process of a service."""

    service: str
    process: str
    version: str
    at: int
    """When it was sent, by Redis's clock."""
    ahead: int
    """How far the process's clock is ahead of Redis's, in milliseconds."""
    metrics: str


class _CountingErrors(logging.Handler):
    def emit(self, _: logging.LogRecord) -> None:
        _ERRORS.inc()


def start_beating(service: str, redis_url: str) -> None:
    """Starts a thread that sends this process's heartbeat every few seconds."""
    logging.getLogger().addHandler(_CountingErrors(logging.ERROR))
    connection, process = streams.connect(redis_url), f"{socket.gethostname()}:{os.getpid()}"

    def beat() -> None:
        facts: dict[str, Any] = {"service": service, "process": process, "version": version("allot-scheduler")}
        while True:
            pause = 1
            with contextlib.suppress(redis.RedisError):
                metrics, at = generate_latest(REGISTRY).decode(), _time_of(connection)
                heartbeat = Heartbeat(**facts, at=at, ahead=units.now() - at, metrics=metrics)
                if connection.hset(_KEY, f"{service} {process}", heartbeat.model_dump_json()):
                    heartbeats(connection)  # Clears away the process that this one has replaced.
                pause = _BEAT_SECONDS
            time.sleep(pause)

    threading.Thread(target=beat, daemon=True).start()


def heartbeats(connection: redis.Redis) -> list[Heartbeat]:
    """Returns the heartbeats of the processes that are alive, and removes the others."""
    stored: Any = connection.hgetall(_KEY)
    alive, now = [], _time_of(connection)
    for name, written in sorted(stored.items()):
        with contextlib.suppress(ValidationError):
            if (heartbeat := Heartbeat.model_validate_json(written)).at > now - _MISSED_MS:
                alive.append(heartbeat)
                continue
        connection.hdel(_KEY, name)
    return alive


def _time_of(connection: redis.Redis) -> int:
    seconds, microseconds = connection.time()
    return seconds * 1000 + microseconds // 1000

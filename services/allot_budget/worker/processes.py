"""Runs a process for each of the worker's queues, so that a slow kind of task holds up no other kind."""

import logging
import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Sequence
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import Any

from celery import signals
from celery.apps.worker import Worker
from prometheus_client import Counter

from allot_budget.notifications import mail_server
from allot_budget.worker.tasks import DELIVER, QUEUES, create_celery
from allot_protocol.base import service_log, service_settings
from allot_protocol.wire import heartbeats
from allot_store.db import Database
from allot_store.schema import open_when_set_up
from allot_store.tables import Writer

_TASKS = Counter("allot_worker_tasks", "That the worker has run.", ["task", "result"], registry=heartbeats.REGISTRY)

_log = logging.getLogger(__name__)


def _count_task(task: Any, state: str, **_: object) -> None:
    _TASKS.labels(task.name, state.lower()).inc()


def _keep_showing_health(sender: Any, **_: object) -> None:
    service_settings.show_health()
    sender.timer.call_repeatedly(10, service_settings.show_health)


def _serve(database: Database, redis_url: str, queue: str) -> None:
    heartbeats.start_beating("worker", redis_url)
    alone = {"without_gossip": True, "without_mingle": True, "without_heartbeat": True}
    worker = Worker(create_celery(database, redis_url), pool_cls="solo", queues=[queue], quiet=True, **alone)
    worker.start()
    sys.exit(worker.exitcode)


def _serve_as_child(database: Database, redis_url: str, queue: str, parent: int) -> None:
    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    _serve(database, redis_url, queue)


def _end_with_any(children: Sequence[BaseProcess], is_ending: threading.Event) -> None:
    """Ends the whole worker when one of its processes dies, so that whatever started it starts all of it again."""
    ended = wait([child.sentinel for child in children])
    if not is_ending.is_set():
        _log.error("The process for %s has ended", next(child.name for child in children if child.sentinel in ended))
        os._exit(1)


def main() -> None:
    service_log.start_logging("worker")
    try:
        mail_server.from_the_environment()
    except ValueError as error:
        service_settings.give_up(str(error))
    redis_url, database = service_settings.required("ALLOT_REDIS_URL"), open_when_set_up(Writer.BUDGET)
    database.close()  # No connection may be shared with a fork. Each process opens its own.
    signals.task_postrun.connect(_count_task)
    fork, is_ending = multiprocessing.get_context("fork"), threading.Event()
    children = [
        fork.Process(target=_serve_as_child, args=(database, redis_url, queue, os.getpid()), name=queue)
        for task, queue in QUEUES.items()
        if task != DELIVER
    ]
    for child in children:
        child.start()
    signals.worker_ready.connect(_keep_showing_health)
    signals.worker_shutting_down.connect(lambda **_: is_ending.set(), weak=False)
    threading.Thread(target=_end_with_any, args=(children, is_ending), daemon=True).start()
    try:
        _serve(database, redis_url, QUEUES[DELIVER])
    finally:
        is_ending.set()
        for child in children:
            child.kill()

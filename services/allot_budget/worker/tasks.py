"""Runs the Celery worker, which does only what can safely be done twice.

Each kind of task has a queue and a process of its own, so that a slow one holds up no other kind.
"""

import logging
import multiprocessing
import os
import ssl
import threading
import time
from collections.abc import Sequence
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import Any

from celery import Celery, signals
from prometheus_client import Counter

from allot_budget.accounting import ledger, reports
from allot_budget.forecasting import rounds as forecasts
from allot_budget.notifications import delivery, mail_server
from allot_budget.previews import tasks
from allot_protocol.base import service_log, service_settings, tls, units
from allot_protocol.wire import heartbeats
from allot_store.db import Database
from allot_store.schema import open_when_set_up
from allot_store.tables import Writer

BUILD_REPORT, BUILD_PREVIEW, DELIVER = "allot.build_report", "allot.build_preview", "allot.deliver"
FORECAST = "allot.forecast"
QUEUES = {
    DELIVER: "allot:notifications",
    BUILD_REPORT: "allot:usage-reports",
    BUILD_PREVIEW: "allot:previews",
    FORECAST: "allot:forecasts",
}
"""This maps each task's name to its queue."""

_TASKS = Counter("allot_worker_tasks", "That the worker has run.", ["task", "result"], registry=heartbeats.REGISTRY)

_log = logging.getLogger(__name__)


def create_celery(database: Database, redis_url: str) -> Celery:
    celery, trust = Celery("allot", broker=redis_url, set_as_current=False), tls.redis_options(redis_url)
    celery.conf.update(
        task_routes={task: {"queue": queue} for task, queue in QUEUES.items()},
        task_ignore_result=True,
        task_publish_retry=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_transport_options={"max_retries": 0, "socket_connect_timeout": 2},
        broker_use_ssl=redis_url.startswith("rediss:") and {"ssl_cert_reqs": ssl.CERT_REQUIRED, **trust},
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
    )

    def build_report(report_id: str) -> None:
        ledger.settle(database, units.now())
        reports.build(database, report_id, units.now())

    def build_preview(preview_id: str) -> None:
        tasks.build(database, preview_id)

    def deliver(_: str) -> None:
        delivery.deliver(database)

    rounds = forecasts.ForecastRunner(database)

    def forecast(_: str) -> None:
        rounds.run_round()

    celery.task(forecast, name=FORECAST, shared=False)
    celery.task(deliver, name=DELIVER, shared=False)
    celery.task(build_report, name=BUILD_REPORT, shared=False)
    celery.task(build_preview, name=BUILD_PREVIEW, shared=False)
    return celery


def _count_task(task: Any, state: str, **_: object) -> None:
    _TASKS.labels(task.name, state.lower()).inc()


def _keep_showing_health(sender: Any, **_: object) -> None:
    service_settings.show_health()
    sender.timer.call_repeatedly(10, service_settings.show_health)


def _serve(database: Database, redis_url: str, queue: str) -> None:
    heartbeats.start_beating("worker", redis_url)
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    create_celery(database, redis_url).worker_main(["--quiet", "worker", "--pool=solo", "--queues", queue, *quiet])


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


if __name__ == "__main__":
    main()

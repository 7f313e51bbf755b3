"""Defines the worker's tasks, and the Celery queue of each."""

import ssl

from celery import Celery

from allot_budget.accounting import ledger, reports
from allot_budget.forecasting import rounds as forecasts
from allot_budget.notifications import delivery
from allot_budget.previews import tasks
from allot_protocol.base import tls, units
from allot_store.db import Database

BUILD_REPORT, BUILD_PREVIEW, DELIVER = "allot.build_report", "allot.build_preview", "allot.deliver"
FORECAST = "allot.forecast"
QUEUES = {
    DELIVER: "allot:notifications",
    BUILD_REPORT: "allot:usage-reports",
    BUILD_PREVIEW: "allot:previews",
    FORECAST: "allot:forecasts",
}
"""This maps each task's name to its queue."""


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

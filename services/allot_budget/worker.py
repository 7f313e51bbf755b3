"""The Celery worker. It does only what can safely be done twice."""

import ssl
from typing import Any

from celery import Celery, signals
from prometheus_client import Counter

from allot_budget import delivery, forecasts, ledger, previews, reports
from allot_protocol import environment, heartbeats, logs, tls, units
from allot_store.database import Database
from allot_store.schema import open_when_set_up

BUILD_REPORT, BUILD_PREVIEW, DELIVER = "allot.build_report", "allot.build_preview", "allot.deliver"
FORECAST = "allot.forecast"
QUEUE = "allot:work"

_TASKS = Counter("allot_worker_tasks", "That the worker has run.", ["task", "result"], registry=heartbeats.REGISTRY)


def create_celery(database: Database, redis_url: str) -> Celery:
    celery, trust = Celery("allot", broker=redis_url, set_as_current=False), tls.redis_options(redis_url)
    celery.conf.update(
        task_default_queue=QUEUE,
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
        previews.build(database, preview_id)

    def deliver(_: str) -> None:
        delivery.deliver(database)

    rounds = forecasts.Rounds(database)

    def forecast(_: str) -> None:
        rounds.make_one()

    celery.task(forecast, name=FORECAST, shared=False)
    celery.task(deliver, name=DELIVER, shared=False)
    celery.task(build_report, name=BUILD_REPORT, shared=False)
    celery.task(build_preview, name=BUILD_PREVIEW, shared=False)
    return celery


def _count_task(task: Any, state: str, **_: object) -> None:
    _TASKS.labels(task.name, state.lower()).inc()


def _keep_showing_health(sender: Any, **_: object) -> None:
    environment.show_health()
    sender.timer.call_repeatedly(10, environment.show_health)


def main() -> None:
    logs.start_logging("worker")
    redis_url = environment.required("ALLOT_REDIS_URL")
    heartbeats.start_beating("worker", redis_url)
    signals.task_postrun.connect(_count_task)
    signals.worker_ready.connect(_keep_showing_health)
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    create_celery(open_when_set_up(), redis_url).worker_main(["--quiet", "worker", "--pool=solo", *quiet])


if __name__ == "__main__":
    main()

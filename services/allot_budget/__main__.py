"""Starts the budget service."""

from allot_protocol.base.service_settings import long_lived_objects

with long_lived_objects():
    from allot_budget.app import create_app
    from allot_budget.worker.tasks import create_celery
    from allot_protocol.base import service_log, service_settings
    from allot_protocol.base.sockets import DEFAULT_PORT
    from allot_protocol.wire import heartbeats, serving
    from allot_store.schema import open_when_set_up
    from allot_store.tables import Writer

service_log.start_logging("budget")
token, redis_url = service_settings.secret("ALLOT_SERVICE_TOKEN"), service_settings.required("ALLOT_REDIS_URL")
database = open_when_set_up(Writer.BUDGET)
heartbeats.start_beating("budget", redis_url)
serving.serve(create_app(database, redis_url, create_celery(database, redis_url), token), DEFAULT_PORT + 1)

"""Starts the scheduler service from its environment variables."""

import contextlib
import signal

from allot_protocol.base.service_settings import long_lived_objects

with long_lived_objects():
    from allot_protocol.base import service_log, service_settings
    from allot_protocol.wire import heartbeats, streams
    from allot_scheduler.loop import Loop
    from allot_store.schema import open_when_set_up
    from allot_store.tables import Writer

service_log.start_logging("scheduler")
signal.signal(signal.SIGTERM, signal.default_int_handler)
with contextlib.suppress(KeyboardInterrupt):
    connection = streams.connect(redis_url := service_settings.required("ALLOT_REDIS_URL"), blocking=True)
    heartbeats.start_beating("scheduler", redis_url)
    Loop(open_when_set_up(Writer.SCHEDULER), connection).run()

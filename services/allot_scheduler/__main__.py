import contextlib
import signal

from allot_protocol import environment, heartbeats, logs, streams
from allot_scheduler.loop import Loop
from allot_store.schema import open_when_set_up

logs.start_logging("scheduler")
signal.signal(signal.SIGTERM, signal.default_int_handler)
with contextlib.suppress(KeyboardInterrupt):
    connection = streams.connect(redis_url := environment.required("ALLOT_REDIS_URL"), blocking=True)
    heartbeats.start_beating("scheduler", redis_url)
    Loop(open_when_set_up(), connection).run()

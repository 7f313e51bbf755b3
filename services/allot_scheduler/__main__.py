import contextlib
import signal

from allot_protocol import environment, streams
from allot_scheduler.loop import Loop
from allot_store.schema import open_when_set_up

environment.start_logging()
signal.signal(signal.SIGTERM, signal.default_int_handler)
with contextlib.suppress(KeyboardInterrupt):
    connection = streams.connect(environment.required("ALLOT_REDIS_URL"), blocking=True)
    Loop(open_when_set_up(), connection).run()

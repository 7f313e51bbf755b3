from allot_protocol import environment, streams
from allot_scheduler.leader import ReplacedError
from allot_scheduler.loop import run
from allot_store.schema import open_when_set_up

environment.start_logging()
connection = streams.connect(environment.required("ALLOT_REDIS_URL"), blocking=True)
try:
    run(open_when_set_up(), connection)
except ReplacedError as error:
    environment.give_up(str(error))
except KeyboardInterrupt:
    pass

"""Sleeps on Redis until a message comes or a time that matters does."""

import logging
import time
from typing import NoReturn

import redis
from pydantic import ValidationError
from sqlalchemy.exc import OperationalError

from allot_protocol import environment, streams, units
from allot_protocol.messages import NodeReport, Orders
from allot_scheduler.leader import Lead
from allot_scheduler.scheduler import Scheduler, StaleError
from allot_store.database import Database
from allot_store.schema import describe

_RETRY_SECONDS = 0.5
_LONGEST_DELAY = 2000

_log = logging.getLogger(__name__)


class _Clock:
    """The wall clock, held still if it is set back."""

    def __init__(self) -> None:
        self._latest = 0

    def __call__(self) -> int:
        self._latest = max(self._latest, units.now())
        return self._latest


class _Mailbox:
    def __init__(self, connection: redis.Redis) -> None:
        self._redis = connection
        # Reports hold ages, so older ones are of no use. Nodes report again when they get their orders.
        seconds, microseconds = connection.time()
        self._start = f"{seconds * 1000 + microseconds // 1000 - 1}-0"
        self._read_up_to: dict[str, str] = {}

    def receive(self, nodes: list[str], wait: int) -> tuple[dict[str, NodeReport], bool]:
        """The latest report of each node that has a new one, and whether the outbox has news."""
        names = [streams.INBOX, *map(streams.reports_stream, nodes)]
        block = min(wait, streams.LONGEST_BLOCK_MS) if wait > 0 else None
        answer = self._redis.xread({name: self._read_up_to.get(name, self._start) for name in names}, block=block)
        reports, rung = {}, False
        for stream, entry_id, message in streams.entries(answer):
            self._read_up_to[stream] = entry_id
            if stream == streams.INBOX:
                rung = True
                continue
            try:
                reports[streams.node_of(stream)] = NodeReport.model_validate_json(message)
            except ValidationError as error:
                _log.warning("Ignoring a report on %s that this release cannot read: %s", stream, error)
        return reports, rung

    def send(self, orders: dict[str, Orders]) -> None:
        with self._redis.pipeline(transaction=False) as pipeline:
            for node, message in orders.items():
                pipeline.xadd(streams.orders_stream(node), **streams.latest_only(message))
            pipeline.execute()


def run(database: Database, connection: redis.Redis) -> NoReturn:
    clock, lead = _Clock(), None
    while True:
        try:
            lead = lead or Lead(database)
            scheduler = Scheduler(database, lead, clock())
            _log.info("Rebuilt with %d jobs on %d nodes", len(scheduler.site.jobs), len(scheduler.site.nodes))
            _work(scheduler, connection, clock)
        except StaleError:
            _log.info("The site's settings changed")
        except OperationalError as error:
            _log.warning("The database failed: %s", describe(error))
            time.sleep(_RETRY_SECONDS)


def _work(scheduler: Scheduler, connection: redis.Redis, clock: _Clock) -> NoReturn:
    connected = True
    while True:
        try:
            mailbox = _Mailbox(connection)
            scheduler.reconnected(clock())
            connected = True
            heard_at = clock()
            while True:
                wait = max(0, scheduler.wake_at - clock())
                reports, rung = mailbox.receive(list(scheduler.site.nodes), wait)
                if clock() - heard_at > wait + _LONGEST_DELAY:
                    # This process was paused, or the clock jumped. The nodes are not to blame for the silence.
                    scheduler.reconnected(clock())
                    reports |= mailbox.receive(list(scheduler.site.nodes), 0)[0]
                heard_at = clock()
                mailbox.send(scheduler.step(reports, rung, clock()))
                scheduler.save_waits(clock())
                environment.show_health()
        except redis.RedisError as error:
            if connected:
                _log.warning("Waiting for Redis: %s", error)
            connected = False
            time.sleep(_RETRY_SECONDS)

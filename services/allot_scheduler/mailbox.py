"""Receives the nodes' reports and sends their orders, over Redis streams."""

import logging
import threading
from collections.abc import Collection, Mapping
from itertools import islice

import redis
from pydantic import ValidationError

from allot_protocol.wire import streams
from allot_protocol.wire.messages import NodeReport, Orders

_STREAMS_PER_READER = 64
"""A read names all its streams each time, so with a single reader every event would cost a look at every node."""
_LARGEST_REPORT = 2**22

_log = logging.getLogger(__name__)


class Mailbox:
    """Reads the streams in background threads, and keeps the latest message of each.

    After a `RedisError` it must be closed and replaced.
    """

    def __init__(self, connection: redis.Redis) -> None:
        self._redis = connection
        # Reports hold ages, so older ones are of no use. Nodes report again when they get their orders.
        seconds, microseconds = connection.time()
        self._start = f"{seconds * 1000 + microseconds // 1000 - 1}-0"
        self._read_up_to: dict[str, str] = {}
        self._streams = [streams.INBOX]
        self._readers = 0
        self._changed = threading.Condition()
        self._unread: dict[str, bytes] = {}
        self._failure: redis.RedisError | None = None
        self._is_open = True

    def close(self) -> None:
        self._is_open = False

    def receive(self, nodes: Collection[str], wait: int) -> tuple[dict[str, NodeReport], bool]:
        """Waits for up to `wait` milliseconds.

        Returns the latest report of each node that has a new one, and whether the outbox has new events. `nodes` may
        only grow from call to call.
        """
        if len(nodes) + 1 != len(self._streams) or not self._readers:
            self._listen_to(nodes)
        with self._changed:
            self._changed.wait_for(lambda: self._unread or self._failure, wait / 1000)
            unread, self._unread = self._unread, {}
        if self._failure:
            raise self._failure
        has_events, reports = unread.pop(streams.INBOX, None) is not None, {}
        for stream, message in unread.items():
            try:
                reports[streams.node_of(stream)] = NodeReport.model_validate_json(message[:_LARGEST_REPORT])
            except ValidationError as error:
                _log.warning("Ignoring a report on %s that this release cannot read: %s", stream, error)
        return reports, has_events

    def send(self, orders: Mapping[str, Orders]) -> None:
        if orders:
            with self._redis.pipeline(transaction=False) as pipeline:
                for node, message in orders.items():
                    pipeline.xadd(streams.orders_stream(node), **streams.latest_only(message))
                pipeline.execute()

    def _listen_to(self, nodes: Collection[str]) -> None:
        """Adds the streams of new nodes.

        The inbox stays last, so that the only reader whose streams change is the one that a message to the inbox wakes.
        """
        new = map(streams.reports_stream, islice(nodes, len(self._streams) - 1, None))
        self._streams = [*self._streams[:-1], *new, streams.INBOX]
        self._redis.xadd(streams.INBOX, **streams.latest_only(None))
        while (first := self._readers * _STREAMS_PER_READER) < len(self._streams):
            threading.Thread(target=self._read, args=[first], daemon=True).start()
            self._readers += 1

    def _read(self, first: int) -> None:
        try:
            while self._is_open:
                # In this order: a ring that comes after the cursors were read wakes the read below.
                inbox_read_up_to = self._read_up_to.get(streams.INBOX, self._start)
                names = self._streams[first : first + _STREAMS_PER_READER]
                cursors = {name: self._read_up_to.get(name, self._start) for name in names}
                if streams.INBOX in cursors:
                    cursors[streams.INBOX] = inbox_read_up_to
                entries = streams.entries(self._redis.xread(cursors, block=streams.LONGEST_BLOCK_MS))  # type: ignore[arg-type]
                with self._changed:
                    for stream, entry_id, message in entries:
                        self._read_up_to[stream], self._unread[stream] = entry_id, message
                    self._changed.notify()
        except redis.RedisError as error:
            with self._changed:
                self._failure = error
                self._changed.notify()

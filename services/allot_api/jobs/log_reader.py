"""Reads a job's logs in order, across attempts and replicas, from a cursor that a client can come back with."""

import codecs
from typing import NamedTuple

from sqlmodel import col, select

from allot_api.context import Context
from allot_api.storage.log_store import LogStore
from allot_core.api.model import LIVE_STATES
from allot_core.api.units import SECOND
from allot_protocol.base import units
from allot_store.blobs import StoreUnavailableError
from allot_store.tables import AttemptRow, JobStatusRow

CURSOR = r"^[0-9]{1,9}(-[0-9]{1,18})*$"

_EXPIRED = b"[allot: this log was removed, since its time to be kept was over]\n"
_PAGE = 2**20
_SMALLEST_READ = 2**14
_PATIENCE = 15 * SECOND
"""How long to wait for the rest of a log after its attempt has ended, it last grew, or the API has come back."""


class Chunk(NamedTuple):
    """A piece of one replica's log."""

    attempt: int
    replica: int
    data: bytes


class LogReader:
    """Reads one job's logs piece by piece.

    It waits for the rest of an ended attempt's log, and with `follow` for the rest of the job.
    """

    def __init__(self, services: Context, job_id: int, cursor: str, *, follow: bool) -> None:
        self._services, self._job_id, self._follow = services, job_id, follow
        self._attempt, *self._offsets = map(int, cursor.split("-"))
        self.complete = self._is_expired = False

    @property
    def cursor(self) -> str:
        return "-".join(map(str, (self._attempt, *self._offsets)))

    def skip_to_tail(self, lines: int, attempt: int | None, replica: int | None) -> None:
        """Moves to that many lines before the end of the job's log or one attempt's.

        In a gang it counts each replica's lines.
        """
        with self._services.database.reading() as session:
            wanted = [AttemptRow.job_id == self._job_id, *([AttemptRow.number == attempt] if attempt else [])]
            rows = session.exec(select(AttemptRow).where(*wanted).order_by(col(AttemptRow.number).desc())).all()
            stores = self._services.stores(session)
        for row in rows:
            logs, indices = LogStore(*stores.of(row.cluster)), range(len(row.replicas))
            tails = [logs.tail((str(self._job_id), row.number, index), lines) for index in indices]
            self._attempt, self._offsets = row.number, [offset for offset, _ in tails]
            lines -= max((tails[index][1] for index in indices if replica in (None, index)), default=0)
            if lines <= 0:
                return

    def read(self) -> list[Chunk]:
        """Returns the next pieces, or none if there is nothing new for now."""
        with self._services.database.reading() as session:
            status = session.get(JobStatusRow, self._job_id)
            from_here = select(AttemptRow).where(AttemptRow.job_id == self._job_id, AttemptRow.number >= self._attempt)
            attempts = session.exec(from_here.order_by(col(AttemptRow.number))).all()
            if status and status.ended_at:
                kept = self._services.site_cache.inventory(session).settings.retention.logs
                self._is_expired = kept is not None and status.ended_at < units.now() - units.millis(kept)
            stores = self._services.stores(session)
        for attempt in attempts:
            logs = LogStore(*stores.of(attempt.cluster))
            try:
                if chunks := self._read(logs, attempt, is_whole=False) or self._read_rest(logs, attempt):
                    return chunks
                if not self._is_over(logs, attempt):
                    return []
            except StoreUnavailableError as error:
                if error.region is None:
                    raise
                return self._pass_over(attempt, error)
            self._attempt, self._offsets = attempt.number + 1, []
        self.complete = not self._follow or (status is not None and status.state not in LIVE_STATES)
        return []

    def _pass_over(self, attempt: AttemptRow, error: StoreUnavailableError) -> list[Chunk]:
        """Skips an attempt whose store is down, so that the logs of attempts in other regions can still be read."""
        if self._follow and (attempt.ended_at is None or units.now() <= attempt.ended_at + _PATIENCE):
            return []
        self._attempt, self._offsets = attempt.number + 1, []
        notice = f"[allot: the log of attempt {attempt.number} cannot be read for now. {error.cause}]\n".encode()
        return [Chunk(attempt.number, index, notice) for index in range(len(attempt.replicas))]

    def _read_rest(self, logs: LogStore, attempt: AttemptRow) -> list[Chunk]:
        return self._read(logs, attempt, is_whole=True) if self._is_over(logs, attempt) else []

    def _is_over(self, logs: LogStore, attempt: AttemptRow) -> bool:
        """Returns whether no more of an attempt's logs is to be waited for."""
        if attempt.ended_at is None or self._is_expired:
            return not self._follow or self._is_expired
        now = units.now()
        for index, replica in enumerate(attempt.replicas):
            name, size = (str(self._job_id), attempt.number, index), replica["ending"]["log_size"]
            is_whole = not size or logs.read(name, size - 1, 1)
            if (
                not is_whole
                and now <= max(attempt.ended_at, self._services.started_at, logs.written_at(name)) + _PATIENCE
            ):
                return False
        return True

    def _read(self, logs: LogStore, attempt: AttemptRow, *, is_whole: bool) -> list[Chunk]:
        replicas = len(attempt.replicas)
        self._offsets += [0] * (replicas - len(self._offsets))
        size, chunks = max(_PAGE // replicas, _SMALLEST_READ), []
        for index in range(replicas):
            name, offset = (str(self._job_id), attempt.number, index), self._offsets[index]
            data = logs.read(name, offset, size, may_have_moved=attempt.ended_at is not None)
            if is_whole and not (data or offset) and self._is_expired and attempt.replicas[index]["ending"]["log_size"]:
                data = _EXPIRED
            if not is_whole:
                data = _whole_lines(data, size) if replicas > 1 else _whole_characters(data)
            if data:
                self._offsets[index] += len(data)
                chunks.append(Chunk(attempt.number, index, data))
        return chunks


def _whole_characters(data: bytes) -> bytes:
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    decoder.decode(data[-4:])
    return data[: len(data) - len(decoder.getstate()[0])]


def _whole_lines(data: bytes, longest: int) -> bytes:
    end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
    return data[:end] if end or len(data) < longest else _whole_characters(data)

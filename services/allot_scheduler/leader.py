"""Elects one scheduler as the leader, by a lease in the database that it keeps renewing.

Each takeover raises the epoch, and only the newest epoch can commit. A lease that is judged wrongly therefore costs
time, and never correctness.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sqlalchemy import bindparam
from sqlalchemy.exc import IntegrityError
from sqlmodel import Session, col, update

from allot_core.api.units import SECOND
from allot_protocol.wire.messages import Sequence
from allot_store.db import Database
from allot_store.tables import LeaderRow

LEASE = 3 * SECOND

_ROLE = "scheduler"
_RENEW = update(LeaderRow).where(col(LeaderRow.role) == _ROLE, col(LeaderRow.epoch) == bindparam("ours"))


class ReplacedError(Exception):
    """Another scheduler has become the leader, so this one's transaction was not committed."""


class Leadership:
    """One scheduler's term as the leader. All its writes go through this, so that none commits after a takeover."""

    def __init__(self, database: Database, epoch: int, clock: Callable[[], int]) -> None:
        self._database, self.epoch, self._clock = database, epoch, clock
        self._messages, self._renewed_at = 0, clock()

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """Opens a transaction that commits only if this scheduler still leads, and that renews the lease."""
        with self._database.writing() as session:
            yield session
            # Last, so that the row is locked only for the commit.
            now = self._clock()
            if not session.connection().execute(_RENEW, {"ours": self.epoch, "renewed_at": now}).rowcount:
                raise ReplacedError
        self._renewed_at = now

    def renew_if_older(self, age: int) -> None:
        if not 0 <= self._clock() - self._renewed_at < age:
            with self.writing():
                pass

    def resign(self) -> None:
        with self._database.writing() as session:
            session.connection().execute(_RENEW, {"ours": self.epoch, "holder": ""})

    def next_sequence(self) -> Sequence:
        self._messages += 1
        return self.epoch, self._messages


class Standby:
    """Watches the leader's lease, and takes over when it lapses."""

    def __init__(self, database: Database, clock: Callable[[], int]) -> None:
        self._database, self._clock = database, clock
        self._seen: tuple[int, int] | None = None
        self._seen_since = 0

    def try_to_lead(self) -> Leadership | None:
        with self._database.reading() as session:
            lease = session.get(LeaderRow, _ROLE)
        if lease is None:
            return self._be_first()
        now = self._clock()
        if self._seen != (lease.epoch, lease.renewed_at):
            self._seen, self._seen_since = (lease.epoch, lease.renewed_at), now
        # Watching it stay the same works however far the leader's clock is ahead.
        if lease.holder and now < min(lease.renewed_at, self._seen_since) + LEASE:
            return None
        if lease.holder:
            self._database.cut_off(lease.holder)
        # No less than the time, so that a database which was restored from a backup uses no epoch twice.
        epoch = max(lease.epoch + 1, now)
        unchanged = _RENEW.where(col(LeaderRow.renewed_at) == lease.renewed_at)
        taken = {"ours": lease.epoch, "epoch": epoch, "holder": self._database.client, "renewed_at": now}
        with self._database.writing() as session:
            if not session.connection().execute(unchanged, taken).rowcount:
                return None
        return Leadership(self._database, epoch, self._clock)

    def _be_first(self) -> Leadership | None:
        now = self._clock()
        try:
            with self._database.writing() as session:
                session.add(LeaderRow(role=_ROLE, epoch=now, holder=self._database.client, renewed_at=now))
        except IntegrityError:
            return None
        return Leadership(self._database, now, self._clock)

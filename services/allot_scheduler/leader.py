"""Only the scheduler that started last may commit."""

from sqlmodel import Session

from allot_protocol.messages import Sequence
from allot_store.database import Database
from allot_store.tables.scheduler import LeaderRow

_ROLE = "scheduler"


class ReplacedError(Exception):
    pass


class Lead:
    """Making one takes over from any other scheduler."""

    def __init__(self, database: Database) -> None:
        with database.writing() as session:
            leader = session.get(LeaderRow, _ROLE, with_for_update=True) or LeaderRow(role=_ROLE, epoch=0)
            leader.epoch += 1
            session.add(leader)
        self._epoch, self._messages = leader.epoch, 0

    def check(self, session: Session) -> None:
        if session.get_one(LeaderRow, _ROLE, with_for_update=True).epoch != self._epoch:
            raise ReplacedError("Another scheduler has started on this database, so this one stops. Run only one.")

    def next_sequence(self) -> Sequence:
        self._messages += 1
        return self._epoch, self._messages

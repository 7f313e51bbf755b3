"""Queues dry runs, which read the whole site and have the core decide on it.

They run one at a time in a process of their own, since in a thread they would keep the interpreter from every other
request. Each person has one place in the queue, so nobody waits for more than one of anyone else's.
"""

import functools
import logging
import os
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import anyio.from_thread
import anyio.to_process
from sqlmodel import Session

from allot_api.infra.request_queue import RequestQueues
from allot_protocol.base.problems import ProblemError
from allot_store.db import Database

_Answer = TypeVar("_Answer")

MOST_WAITING, MOST_WAITING_FOR_ADVICE = 16, 6
"""The most that may wait, for all users together. Each holds a thread, which other requests need too."""
_LONGEST_SECONDS = 45
_NICENESS = 5

_log = logging.getLogger(__name__)


class DryRunQueue:
    """Runs functions that read the database one at a time, in a process of its own."""

    def __init__(self, database: Database, queues: RequestQueues, most_waiting: int = MOST_WAITING) -> None:
        self._database, self._queues, self._waiting = database, queues, 0
        self._process, self._most_waiting = anyio.Lock(), most_waiting

    def run(self, person: str, work: Callable[[Session], _Answer]) -> _Answer:
        """Runs `work` and waits for it.

        Call it in a request's thread with no session open. `work` and its answer must be picklable.
        """
        return anyio.from_thread.run(self._in_turn, person, work)

    async def _in_turn(self, person: str, work: Callable[[Session], _Answer]) -> _Answer:
        if self._waiting >= self._most_waiting:
            raise ProblemError(429, f"{self._most_waiting} dry runs are waiting already.", "Ask again in a moment.")
        self._waiting += 1
        try:
            async with self._queues.of(f"place of {person}", at_once=1, may_be_refused=True), self._process:
                with anyio.fail_after(_LONGEST_SECONDS):
                    answer = await anyio.to_process.run_sync(_work_out, self._database.url, work, cancellable=True)
        except TimeoutError:
            raise ProblemError(503, f"The dry run took over {_LONGEST_SECONDS} s.", "Ask again later.") from None
        except anyio.BrokenWorkerProcess as error:
            _log.error("The process for dry runs ended: %r", error.__cause__)
            raise ProblemError(
                503, "The process for dry runs ended, perhaps for lack of memory.", "Ask again."
            ) from None
        finally:
            self._waiting -= 1
        if isinstance(answer, _Refusal):
            raise ProblemError(*answer)
        return answer


class _Refusal(NamedTuple):
    """A `ProblemError` on its way between the processes."""

    status: int
    cause: str
    remedy: str


def _work_out(url: str, work: Callable[[Session], _Answer]) -> _Answer | _Refusal:
    try:
        with _set_up(url).reading() as session:
            return work(session)
    except ProblemError as error:
        return _Refusal(error.problem.status, error.cause, error.problem.remedy or "")


@functools.cache
def _set_up(url: str) -> Database:
    os.nice(_NICENESS)
    return Database(url)

"""Group commit: submissions that arrive while one transaction is being written share the next."""

import asyncio
import queue
import threading
import time
from concurrent.futures import Future

from allot_api.submission import Registrar, Submission
from allot_protocol import units
from allot_protocol.jobs import Job
from allot_protocol.problems import ProblemError
from allot_store.database import Database, DatabaseAwayError
from allot_store.journal import Bell

_LARGEST_BATCH = 200
_PATIENCE_SECONDS = 10

_Waiting = tuple[Submission, Future[Job]]


class Intake:
    def __init__(self, database: Database, registrar: Registrar, bell: Bell) -> None:
        self._database, self._registrar, self._bell = database, registrar, bell
        self._waiting: queue.SimpleQueue[_Waiting] = queue.SimpleQueue()
        threading.Thread(target=self._work, daemon=True).start()

    async def submit(self, submission: Submission) -> Job:
        """Returns once the job is durably stored."""
        self._waiting.put((submission, answer := Future[Job]()))
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                return await asyncio.wrap_future(answer)
        except TimeoutError as error:
            raise DatabaseAwayError(error) from None

    def _work(self) -> None:
        expected, linger = 1, 0.0
        while True:
            batch = [waiting for waiting in self._gather(expected, linger) if waiting[1].set_running_or_notify_cancel()]
            began = time.monotonic()
            self._store(batch)
            # Those who were just answered are about to come again, and waiting for them is cheaper than a commit.
            expected, linger = len(batch) + self._waiting.qsize(), min(time.monotonic() - began, 0.01) / 2

    def _gather(self, expected: int, linger: float) -> list[_Waiting]:
        deadline = time.monotonic() + linger
        batch = [self._waiting.get()]
        try:
            while len(batch) < _LARGEST_BATCH:
                left = deadline - time.monotonic() if len(batch) < expected else 0
                batch.append(self._waiting.get(timeout=max(0, left)))
        except queue.Empty:
            pass
        return batch

    def _store(self, batch: list[_Waiting]) -> None:
        try:
            with self._database.writing() as session:
                answers = self._registrar.record(session, [submission for submission, _ in batch], units.now())
        except Exception as error:
            is_anyones_fault = len(batch) > 1 and not isinstance(error, DatabaseAwayError)
            for waiting in batch:
                self._store([waiting]) if is_anyones_fault else waiting[1].set_exception(error)
            return
        self._bell.ring()
        for (_, future), answer in zip(batch, answers, strict=True):
            future.set_exception(answer) if isinstance(answer, ProblemError) else future.set_result(answer)

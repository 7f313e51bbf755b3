"""Commits submissions in groups: those that arrive while one transaction is being written share the next."""

import asyncio
import contextlib
import logging
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from allot_api.admission.submission import Submission, SubmissionWriter
from allot_protocol.base import units
from allot_protocol.views.jobs import Job
from allot_store.db import Database, DatabaseAwayError
from allot_store.journal import SchedulerBell

_LARGEST_BATCH = 200
_PATIENCE_SECONDS = 10
_LONGEST_LINGER_SECONDS = 0.01
_FLOOD, _FLOOD_SECONDS, _GATHER_SECONDS = 16, 0.2, 0.05
"""A flood of submissions wakes the scheduler in batches, each of which costs it one transaction. Anyone else's wake it
at once."""
_log = logging.getLogger(__name__)


class GroupCommitter:
    """Gathers the submissions of concurrent requests, and stores each batch in one transaction."""

    def __init__(self, database: Database, writer: SubmissionWriter, bell: SchedulerBell) -> None:
        self._database, self._submission_writer, self._bell = database, writer, bell
        self._waiting: list[tuple[Submission, asyncio.Future[Job]]] = []
        self._expected, self._all_are_here = 1, asyncio.Event()
        # A thread of its own, which no flood of other requests can take.
        self._writer = ThreadPoolExecutor(1)
        self._working: asyncio.Task[None] | None = None
        self._period, self._before, self._lately = 0.0, Counter[str](), Counter[str]()

    async def submit(self, submission: Submission) -> Job:
        """Returns the job once it is durably stored."""
        answer: asyncio.Future[Job] = asyncio.get_running_loop().create_future()
        self._waiting.append((submission, answer))
        if len(self._waiting) >= self._expected:
            self._all_are_here.set()
        if self._working is None:
            self._working = asyncio.create_task(self._work())
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                return await answer
        except TimeoutError as error:
            raise DatabaseAwayError(error) from None

    async def _work(self) -> None:
        while waiting := [each for each in self._waiting if not each[1].cancelled()]:
            batch, self._waiting = waiting[:_LARGEST_BATCH], waiting[_LARGEST_BATCH:]
            began, submissions = time.monotonic(), [submission for submission, _ in batch]
            answers = await asyncio.wrap_future(self._writer.submit(self._store, submissions))
            for (_, future), answer in zip(batch, answers, strict=True):
                if not future.cancelled():
                    future.set_exception(answer) if isinstance(answer, Exception) else future.set_result(answer)
            await self._linger(min(len(batch) + len(self._waiting), _LARGEST_BATCH), 2 * (time.monotonic() - began))
        self._waiting, self._working = [], None

    async def _linger(self, expected: int, seconds: float) -> None:
        """Waits briefly for the clients that were just answered, since they are about to come again and waiting is
        cheaper than a commit."""
        if expected > max(1, len(self._waiting)):
            self._expected = expected
            self._all_are_here.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(seconds, _LONGEST_LINGER_SECONDS)):
                    await self._all_are_here.wait()

    def _store(self, batch: list[Submission]) -> list[Job | Exception]:
        try:
            with self._database.writing() as session:
                answers = self._submission_writer.record(session, batch, units.now())
        except DatabaseAwayError as error:
            return [error] * len(batch)
        except Exception as error:
            # One by one, so that only the submission which caused it fails.
            return [error] if len(batch) == 1 else [self._store([submission])[0] for submission in batch]
        self._bell.ring(_GATHER_SECONDS if self._is_only_floods(batch) else 0)
        for job in (answer for answer in answers if isinstance(answer, Job)):
            _log.info("job %s is accepted from %s", job.id, job.owner, extra={"job_id": job.id})
        return [*answers]

    def _is_only_floods(self, batch: list[Submission]) -> bool:
        if (period := time.monotonic() // _FLOOD_SECONDS) != self._period:
            self._period, self._before, self._lately = (
                period,
                self._lately if period == self._period + 1 else Counter(),
                Counter(),
            )
        self._lately.update(submission.token_digest for submission in batch)
        return all(self._before[each.token_digest] + self._lately[each.token_digest] > _FLOOD for each in batch)

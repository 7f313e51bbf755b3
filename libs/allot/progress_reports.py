"""Sends an ensemble's progress to its job's page. A site that is away never holds the ensemble up."""

import contextlib
import os
import threading

from allot.errors import AllotError
from allot_ensemble.api.execution import Host
from allot_protocol.runtime.ensembles import Progress

_BETWEEN_REPORTS = 2
_PATIENCE_AT_THE_END = 5


class ProgressReports:
    """Sends progress from a background thread, at most every two seconds. Outside a job it does nothing."""

    def __init__(self, host: Host) -> None:
        self._token, self._due_at = host.key, 0.0 if host.is_in_a_job else float("inf")
        self._sending: threading.Thread | None = None

    def is_due(self, now: float) -> bool:
        return now >= self._due_at and not (self._sending and self._sending.is_alive())

    def send(self, progress: Progress, now: float) -> None:
        self._due_at = now + _BETWEEN_REPORTS
        self._sending = threading.Thread(target=self._put, args=(progress, self._sending), daemon=True)
        self._sending.start()

    def close(self, progress: Progress) -> None:
        if self._due_at < float("inf"):
            self.send(progress, 0)
            assert self._sending
            self._sending.join(_PATIENCE_AT_THE_END)

    def _put(self, progress: Progress, earlier: threading.Thread | None) -> None:
        from allot.client import Client

        if earlier:
            earlier.join()
        job_id, attempt = os.environ["ALLOT_JOB_ID"], int(os.environ["ALLOT_ATTEMPT"])
        with contextlib.suppress(AllotError), Client(token=self._token, patience=0) as client:
            client.report_ensemble_progress(job_id, attempt, progress)

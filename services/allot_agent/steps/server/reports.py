"""Tells the site of a job's steps, for `sacct` and `squeue`. A site that is away holds no step up."""

import threading
import time
from datetime import UTC, datetime
from typing import Any

from allot.errors import AllotError, RefusedError
from allot_agent.steps.server.step import Step
from allot_agent.steps.settings import Settings
from allot_protocol.slurm.fields import MOST_STEPS_IN_A_REPORT

_BETWEEN_REPORTS, _BETWEEN_TRIES = 0.1, 1
_PATIENCE_AT_THE_END = 5


class Reports:
    """Sends the latest state of each step from a thread. Its times are those of the monotonic clock."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._unsent = settings, dict[int, dict[str, Any]]()
        self._is_due, self._is_closing = threading.Event(), threading.Event()
        self._lock, self._thread = threading.Lock(), threading.Thread(target=self._send_all, daemon=True)
        self.answered_at = self.failed_at = 0.0
        """When the site last answered, and when it last did not."""

    def add(self, step: Step) -> None:
        def date(moment: float) -> str:
            return datetime.fromtimestamp(time.time() - time.monotonic() + moment, UTC).isoformat()

        record = {
            "number": step.number,
            "name": step.request.name,
            "nodes": [share.name for share in step.shares],
            "tasks": sum(len(share.ranks) for share in step.shares),
            "cpus": sum(len(share.cpus) for share in step.shares),
            "gpus": sum(len(share.gpus) for share in step.shares),
            "time_limit_seconds": step.request.time_limit,
            "started_at": date(step.started_at),
            "ended_at": None if step.ended_at is None else date(step.ended_at),
            "state": step.state,
            "exit_code": max(0, step.status),
            "signal": max(0, -step.status),
        }
        with self._lock:
            self._unsent[step.number] = record
        self.send_soon()

    def send_soon(self) -> None:
        """Has a report sent, even an empty one, which shows whether the site answers."""
        self._is_due.set()
        if self._thread.ident is None and self._settings.site_url:
            self._thread.start()

    def close(self) -> None:
        self._is_closing.set()
        self._is_due.set()
        if self._thread.ident is not None:
            self._thread.join(_PATIENCE_AT_THE_END)

    def _send_all(self) -> None:
        from allot.client import Client  # It is slow to import, and the first step need not wait for that.

        env = self._settings.env
        with Client(self._settings.site_url, self._settings.key, patience=0) as client:
            while self._is_due.wait() and (self._unsent or not self._is_closing.is_set()):
                with self._lock:
                    batch = list(self._unsent.values())[:MOST_STEPS_IN_A_REPORT]
                try:
                    client.report_steps(self._settings.job_id, int(env["ALLOT_ATTEMPT"]), batch)
                except RefusedError:
                    pass
                except AllotError:
                    self.failed_at = time.monotonic()
                    time.sleep(_BETWEEN_TRIES)
                    continue
                self.answered_at = time.monotonic()
                with self._lock:
                    for record in batch:
                        if self._unsent[record["number"]] is record:
                            del self._unsent[record["number"]]
                    if not self._unsent:
                        self._is_due.clear()
                if self._is_closing.wait(_BETWEEN_REPORTS):
                    self._is_due.set()
